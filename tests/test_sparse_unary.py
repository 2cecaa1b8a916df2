"""`SparseUnary` against the array that it stands for."""

import json

import numpy as np
import pytest

import fieldwalk as fw


def sparse_and_dense(rng, shape, size, share_listed, most=3):
    """Each listed site allows up to `most` labels, with gaps between them."""
    allowed = np.zeros((*shape, size), bool)
    np.put_along_axis(allowed, rng.integers(size, size=(*shape, most)), True, axis=-1)
    allowed &= rng.random((*shape, 1)) < share_listed
    entries = rng.permutation(np.argwhere(allowed))
    costs = rng.uniform(1, 9, len(entries))
    dense = np.where(allowed.any(axis=-1, keepdims=True), np.inf, np.zeros(size))
    dense[tuple(entries.T)] = costs
    return fw.SparseUnary(dense.shape, entries, costs), dense


def test_it_is_the_same_model(tmp_path):
    rng = np.random.default_rng(0)
    mask = rng.random((3, 4)) < 0.8
    listed, array = sparse_and_dense(rng, (3, 4), 4, share_listed=0.6)
    sparse, dense = (fw.Grid(unary, fw.Linear(0.5, 2), mask=mask) for unary in (listed, array))
    held = np.where(rng.random((3, 4)) < 0.4, array.argmin(axis=-1), -1)
    sparse.save(tmp_path / "model.npz")
    pairs = [
        (sparse.clamp(held), dense.clamp(held)),
        (fw.load(tmp_path / "model.npz"), dense),
        (dense.with_unary(listed), sparse.with_unary(array)),
    ]
    for one, other in pairs:
        for labels in (other.unary.argmin(axis=-1), *rng.integers(4, size=(5, 3, 4))):
            assert one.energy(labels) == pytest.approx(other.energy(labels))
        assert (one.offset, one.floor) == pytest.approx((other.offset, other.floor))
        assert np.array_equal(one.unary, other.unary)
        assert fw.minimize(one).energy == pytest.approx(fw.minimize(other).energy)


def test_a_site_cannot_be_held_at_a_label_that_it_leaves_out():
    model = fw.Grid(fw.SparseUnary((2, 2, 9), [[1, 0, 3], [1, 0, 4]]), fw.Potts(1))
    with pytest.raises(ValueError, match=r"site \(1, 0\) has no allowed label: it is held at 7"):
        model.clamp([[5, -1], [7, -1]])


def test_short_lists_are_never_filled_in():
    rng = np.random.default_rng(1)
    mask = rng.random((3, 90)) < 0.9
    listed, array = sparse_and_dense(rng, (3, 90), 40, share_listed=1)
    model = fw.Grid(listed, fw.Linear(0.3, 20), mask=mask)
    best = fw.minimize(model)
    assert "field" not in vars(model)
    exact = fw.minimize(fw.Grid(array, fw.Linear(0.3, 20), mask=mask), "exact")
    assert best.lower_bound <= exact.energy + 1e-9
    assert best.energy == pytest.approx(exact.energy)
    assert fw.minimize(model, init=best.labels, max_sweeps=0).energy == best.energy


def test_only_new_kinds_of_model_need_a_new_format(tmp_path):
    for unary, version in ((np.zeros((2, 3)), 1), (fw.SparseUnary((2, 3)), 2)):
        fw.Grid(unary, fw.Potts(1)).save(tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as archive:
            assert json.loads(archive["fieldwalk"].item())["version"] == version


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5,), "shape must be"),
        (((2, 40_000),), "at most 32,767 labels"),
        (((2, 3), [[0, 1, 2]]), r"shape \(M, 2\)"),
        (((2, 3), [[0, 3]]), r"entry 0 is \[0, 3\]"),
        (((2, 3), [[1, 1], [1, 1]]), r"\[1, 1\] is listed twice"),
        (((2, 3), [[1, 1]], np.nan), "NaN"),
        (((2, 3), [[1, 1]], np.inf), "no allowed label"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        fw.SparseUnary(*arguments)
