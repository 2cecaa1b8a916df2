"""Energies against their definitions, the forms that input may take, and the errors for bad input."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pytest
from naive import KINDS, plain_grid, random_model, table_of
from scipy import sparse

import fieldwalk as fw
from fieldwalk.models.costs import LinearCost, PottsCost, QuadraticCost, TableCost

RNG = np.random.default_rng(0)
UNARY = RNG.integers(0, 50, (5, 6, 4))
LABELS = RNG.integers(0, 4, (5, 6))
POTTS = fw.Potts(3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hard", [0, 0.1])
def test_energy(kind, hard):
    rng = np.random.default_rng(1)
    for _ in range(10):
        model, plain = random_model(kind, rng, hard=hard)
        for labels in rng.permutation(plain.states())[:10]:
            assert model.energy(labels.reshape(model.shape)) == pytest.approx(plain.energy(labels), rel=1e-13)


def squared_differences(image, connectivity):
    """For each forward offset of a connectivity, d² across its edges in a volume with channels last."""
    shape = image.shape[:-1]
    squares = {}
    for offset in itertools.product((-1, 0, 1), repeat=3):
        if offset > (0, 0, 0) and np.count_nonzero(offset) <= connectivity:
            first = tuple(slice(max(-step, 0), size - max(step, 0)) for step, size in zip(offset, shape))
            second = tuple(slice(max(step, 0), size - max(-step, 0)) for step, size in zip(offset, shape))
            squares[offset] = ((image[first] - image[second]) ** 2).sum(axis=-1)
    return squares


@pytest.mark.parametrize("connectivity", [1, 2, 3])
def test_diagonals_spacing_masks_and_contrast(connectivity):
    rng = np.random.default_rng(2)
    shape = (3, 4, 5)
    spacing = np.array([3.0, 1.5, 2.0])
    unary = rng.random((*shape, 3))
    table = rng.random((3, 3))
    image = rng.random((*shape, 2))
    mask = rng.random(shape) < 0.8
    image[~mask] = np.nan
    unary[~mask] = np.nan

    squares = squared_differences(image, connectivity)
    mean_square = np.nanmean(np.concatenate([square.ravel() for square in squares.values()]))
    weights = {}
    for offset, square in squares.items():
        length = np.linalg.norm(offset * spacing) / spacing.min()
        weights[offset] = np.exp(-square / (2 * mean_square)) / length
    plain = plain_grid(unary, table, weights, mask)

    model = fw.Grid(unary, table, weights=fw.contrast(image), connectivity=connectivity, spacing=spacing, mask=mask)
    labels = rng.integers(0, 3, shape)
    assert model.energy(labels) == pytest.approx(plain.energy(labels[mask]), rel=1e-12)
    assert np.array_equal(fw.minimize(model).labels == -1, ~mask)


def test_a_cost_for_each_offset():
    pairwise = {(0, 1): fw.Linear(2, cap=2), (1, 0): RNG.random((4, 4))}
    expected = plain_grid(UNARY, pairwise).energy(LABELS.ravel())
    assert fw.Grid(UNARY, pairwise).energy(LABELS) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        (7 + table_of(fw.Potts(0.3), 5), PottsCost),
        (table_of(fw.Linear(0.1, cap=2.5), 5).astype(np.float32), LinearCost),
        (table_of(fw.Quadratic(3, cap=7), 5).astype(np.uint8), QuadraticCost),
        (table_of(fw.Potts(-1), 5), TableCost),
        (table_of(fw.Linear(1), 5) ** 0.5, TableCost),
    ],
)
def test_a_table_of_a_named_kind_gets_that_kernel_and_keeps_its_energy(table, kind):
    unary = RNG.random((4, 4, 5))
    labels = RNG.integers(0, 5, (4, 4))
    model = fw.Grid(unary, table)
    assert isinstance(model.field.cost, kind)
    assert model.energy(labels) == pytest.approx(plain_grid(unary, table).energy(labels.ravel()), rel=1e-14)


def read_only(array):
    array = array.astype(float)
    array.flags.writeable = False
    return array


def big_endian(array):
    return array.astype(">f4")


@pytest.mark.parametrize(
    "convert", [np.uint8, np.float16, np.float64, np.asfortranarray, read_only, big_endian, np.ndarray.tolist]
)
@pytest.mark.parametrize("method", ["auto", "scanline"])
def test_any_dtype_and_order_gives_the_same_result(convert, method):
    expected = fw.minimize(fw.Grid(UNARY, POTTS), method)
    found = fw.minimize(fw.Grid(convert(UNARY), POTTS), method)
    assert found.energy == expected.energy
    assert np.array_equal(found.labels, expected.labels)


def test_models_own_their_costs_and_derived_ones_leave_them_alone():
    unary = UNARY.astype(np.float32)
    model = fw.Grid(np.moveaxis(unary, -1, 0), POTTS, label_axis=0)
    energy = model.energy(LABELS)
    unary[:] = 0

    is_held = RNG.random(LABELS.shape) < 0.5
    clamped = model.clamp(np.where(is_held, LABELS, -1))
    assert np.array_equal(fw.minimize(clamped).labels[is_held], LABELS[is_held])

    raised = model.with_unary(np.moveaxis(UNARY + 1, -1, 0))
    assert raised.energy(LABELS) == energy + LABELS.size

    first_two_labels = LABELS % 2
    with_label_costs = model.with_label_costs([1, 2, 4, 8])
    assert with_label_costs.energy(first_two_labels) == model.energy(first_two_labels) + 1 + 2

    assert model.energy(LABELS) == energy
    assert pickle.loads(pickle.dumps(model)).energy(LABELS) == energy


def test_the_forms_of_a_graph_agree():
    unary = RNG.random((4, 3))
    table = RNG.random((3, 3))
    labels = [0, 2, 1, 1]
    edges = np.array([[0, 1], [0, 3], [1, 2]])
    weights = np.array([1.0, 2.0, 0.5])
    energy = fw.Graph(unary, edges, table, weights=weights).energy(labels)

    upper = sparse.coo_array((weights, edges.T), shape=(4, 4))
    symmetric = upper + upper.T
    with_diagonal = sparse.csr_matrix(symmetric + sparse.eye(4))
    named = nx.Graph()
    named.add_nodes_from("dcba")
    named.add_weighted_edges_from([("d", "c", 1), ("d", "a", 2), ("c", "b", 0.5)])
    for form in (upper, symmetric, with_diagonal, named):
        assert fw.Graph(unary, form, table).energy(labels) == pytest.approx(energy)

    table_per_edge = weights[:, None, None] * table + 1
    assert fw.Graph(unary, edges, table_per_edge).energy(labels) == pytest.approx(energy + len(edges))


def test_a_graph_from_superpixels():
    segments = np.array([[5, 5, 9], [7, 7, 9], [7, 7, 9]])
    unary = RNG.random((3, 3, 2))
    labels = np.array([0, 1, 0])
    model = fw.Graph.from_superpixels(unary, segments, POTTS)
    assert model.energy(labels) == pytest.approx(fw.Grid(unary, POTTS).energy(labels[model.superpixels]))
    assert np.array_equal(model.superpixels, [[0, 0, 2], [1, 1, 2], [1, 1, 2]])


def unary_with(value, label=slice(None)):
    """`UNARY` with `value` at site (2, 3), for one label or for all."""
    unary = UNARY.astype(float)
    unary[2, 3, label] = value
    return unary


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fw.Grid(unary_with(np.nan, label=1), POTTS), r"NaN at site \(2, 3\), label 1"),
        (lambda: fw.Grid(unary_with(-np.inf, label=0), POTTS), r"-inf at site \(2, 3\)"),
        (lambda: fw.Grid(unary_with(np.inf), POTTS), r"site \(2, 3\) has no allowed label"),
        (lambda: fw.Grid(np.zeros(4), POTTS), "1 to 3 spatial axes"),
        (lambda: fw.Grid(UNARY + 0j, POTTS), "real numbers"),
        (lambda: fw.Grid(UNARY, np.zeros((3, 3))), r"shape \(4, 4\)"),
        (lambda: fw.Grid(UNARY, np.full((4, 4), np.nan)), "pairwise is nan"),
        (lambda: fw.Grid(UNARY, POTTS, weights=[np.ones((5, 6))] * 2), r"shape \(4, 6\)"),
        (lambda: fw.Grid(UNARY, POTTS, weights=[np.nan, 1]), "must be finite"),
        (lambda: fw.Grid(UNARY, POTTS, weights=[1, 1], connectivity=2), "diagonals"),
        (lambda: fw.Grid(UNARY, POTTS, weights={(0, 2): 1}), "offset"),
        (lambda: fw.Grid(UNARY, POTTS, weights=fw.contrast(np.zeros((6, 5)))), "image of shape"),
        (lambda: fw.Grid(UNARY, fw.Potts(np.inf), weights=-1), "negative weight"),
        (lambda: fw.Grid(UNARY, POTTS, mask=np.ones((5, 5), bool)), "mask must have shape"),
        (lambda: fw.Grid(UNARY, POTTS, spacing=[1, 0]), "spacing"),
        (lambda: fw.Grid(np.broadcast_to(0, (2, 40_000)), POTTS), "at most 32,767 labels"),
        (lambda: fw.Grid(UNARY, POTTS).energy(LABELS + 1), "from 0 to 3, but site"),
        (lambda: fw.Graph(UNARY[0], [[0, 6]], POTTS), r"edge 0 is \[0, 6\]"),
        (lambda: fw.Graph(UNARY[0], [[0, 1], [-1, 2]], POTTS), "edge 1"),
        (lambda: fw.Graph(UNARY[0], [[2, 2]], POTTS), "to itself"),
        (lambda: fw.Graph(UNARY[0, :2], sparse.csr_array([[0, 1], [2, 0]]), POTTS), "symmetric"),
        (lambda: fw.FactorGraph([2, 3], [((0, 1), np.zeros((3, 2)))]), r"shape \(2, 3\)"),
        (lambda: fw.FactorGraph([2, 3], [((0, 2), np.zeros((2, 2)))]), "from 0 to 1"),
        (lambda: fw.FactorGraph([2, 3], []).energy([2, 0]), "variable 0 has 2 labels"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_model_too_large_for_the_machine_is_refused_before_it_is_copied():
    with pytest.raises(MemoryError, match="GB"):
        fw.Grid(np.broadcast_to(np.float32(0), (40_000, 40_000, 1000)), POTTS)
