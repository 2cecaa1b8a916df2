"""Grids that wrap round, reach further or have shifts, against a list of their edges."""

import numpy as np
import pytest
from naive import Plain, table_of

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.methods import make_sampler
from fieldwalk.mcmc.contract import State

SIZE = 3


def torus(rng, shape, offsets, periodic, shifted=False, masked=True):
    """A grid and its `Plain` twin."""
    mask = np.ones(shape, bool)
    mask.flat[1] = not masked
    unary = rng.uniform(0, 2, (*shape, SIZE))
    table = rng.uniform(0, 1, (SIZE, SIZE))
    numbers = np.cumsum(mask).reshape(shape) - 1
    factors = [((number,), row) for number, row in enumerate(unary[mask])]
    weights, shifts = {}, {}
    for offset in offsets:
        edge_shape = np.where(periodic, shape, np.maximum(shape - np.abs(offset), 0))
        weights[offset], shifts[offset] = rng.uniform(0.2, 1, (2, *edge_shape))
        for edge in np.ndindex(*edge_shape):
            first = tuple((edge + np.maximum(np.negative(offset), 0)) % shape)
            second = tuple(np.add(first, offset) % shape)
            if not (mask[first] and mask[second]) or first == second:
                shifts[offset][edge] = np.nan
                continue
            differences = np.subtract.outer(range(SIZE), range(SIZE))
            cost = (differences - shifts[offset][edge]) ** 2 if shifted else table
            factors.append(((numbers[first], numbers[second]), cost * weights[offset][edge] / np.linalg.norm(offset)))
    pairwise = fw.Convex(1, shifts, power=2) if shifted else table
    model = fw.Grid(unary, pairwise, weights=weights, offsets=offsets, periodic=periodic, mask=mask)
    return model, Plain([SIZE] * int(mask.sum()), factors)


LAYOUTS = [
    ((7,), [(1,), (3,)], (True,)),
    ((3, 3), [(0, 1), (1, 0), (1, -1)], (True, True)),
    ((2, 4), [(1, 0), (1, -2), (0, 3)], (False, True)),
    ((3, 3), [(0, 2), (2, -1), (5, 0)], (False, False)),
    ((1, 2, 4), [(1, 0, 0), (0, 1, 0), (0, 0, 1)], (True, True, False)),
]


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_energies_marginals_and_files(layout, shifted, tmp_path):
    model, plain = torus(np.random.default_rng(0), *layout, shifted)
    model.save(tmp_path / "model.npz")
    loaded = fw.load(tmp_path / "model.npz")
    assert (type(loaded), loaded.shape) == (fw.Grid, layout[0])
    labels = np.full(model.shape, -1)
    for state in plain.states()[::97]:
        labels[model.live] = state
        assert loaded.energy(labels) == model.energy(labels) == pytest.approx(plain.energy(state))
    np.testing.assert_allclose(fw.sample(model, "exact").marginals[model.live], plain.marginals(), atol=1e-6)
    best = fw.minimize(model)
    assert best.energy == pytest.approx(plain.optimum())
    assert np.array_equal(best.labels < 0, ~model.live)


def test_the_scanline_sampler():
    """One plain chain, as `sample` would compile its search for modes too."""
    model, plain = torus(np.random.default_rng(1), *LAYOUTS[1])
    sampler = make_sampler(model, "scanline")
    state = State(model.site_mask.copy(), key=np.uint64(1))
    pool = WorkerPool(1)
    draws = np.empty((16_000, *model.shape), int)
    for draw in draws:
        sampler.advance(state, np.ones(1), pool)
        draw[...] = model.unpack(state.labels)
    marginals = (draws[:, model.live, None] == np.arange(SIZE)).mean(axis=0)
    np.testing.assert_allclose(marginals, plain.marginals(), atol=0.02)


def test_contrast_and_diagonals_wrap_round():
    rng = np.random.default_rng(2)
    image = rng.random((5, 6))
    labels = rng.integers(SIZE, size=(5, 6))
    offsets = [(0, 1), (1, 0), (1, 1), (1, -1)]
    squares = np.array([(image - np.roll(image, offset, (0, 1))) ** 2 for offset in offsets])
    costs = np.array([table_of(fw.Linear(1), SIZE)[labels, np.roll(labels, offset, (0, 1))] for offset in offsets])
    expected = (np.exp(-squares / (2 * squares.mean())) * costs).sum(axis=(1, 2)) @ [1, 1, 0.5**0.5, 0.5**0.5]
    model = fw.Grid(np.zeros((5, 6, SIZE)), fw.Linear(1), weights=fw.contrast(image), connectivity=2, periodic=True)
    assert model.energy(labels) == pytest.approx(expected)


def test_a_large_torus_is_not_taken_for_a_lattice():
    """An odd ring of sites that would all differ from their neighbours must have one pair alike."""
    model = fw.Grid(np.zeros((90, 101, 2)), np.eye(2), periodic=(False, True))
    best = fw.minimize(model, "trws", max_sweeps=20)
    assert best.lower_bound <= 90 <= best.energy
    assert model.energy(np.add.outer(range(90), range(101)) % 2) == 90


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"periodic": 1}, "periodic must be"),
        ({"periodic": [True]}, "periodic must be"),
        ({"periodic": True, "weights": [np.ones((2, 4)), 1]}, r"shape \(3, 4\)"),
        ({"offsets": []}, "one or more"),
        ({"offsets": [(0, 0)]}, "not all 0"),
        ({"offsets": [(0, 1.5)]}, "whole numbers"),
        ({"offsets": [(0, 2), (0, -2)]}, "twice"),
        ({"offsets": [(0, 2)], "connectivity": 2}, "not both"),
        ({"offsets": [(0, 1), (1, 0)], "weights": [1, 2]}, "not as a list"),
        ({"offsets": [(0, 1), (1, 0), (2, 2)], "weights": [1, 2, 3]}, "not as a list"),
        ({"periodic": True, "weights": {}}, "one or more offsets"),
        ({"offsets": [(0, 2)], "weights": {(0, 3): 1}}, "the grid's offsets"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        fw.Grid(np.zeros((3, 4, SIZE)), fw.Potts(1), **options)
