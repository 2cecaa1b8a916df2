"""The one chain over regions and objects, against enumeration with an energy that is worked out pixel by pixel."""

import itertools
from collections import Counter
from functools import cache

import numpy as np
import pytest
from numpy.polynomial import legendre
from scipy import sparse
from scipy.special import expit, logsumexp

from fieldwalk.models.edges import incidence
from fieldwalk.parsing.chain import Chain, JointChain
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.energy import EXCLUDED, Footprints, Objects, Partitions
from fieldwalk.parsing.likelihoods import measurements as columns
from fieldwalk.parsing.likelihoods.regions import Prices
from fieldwalk.parsing.likelihoods.statistics import statistics
from fieldwalk.parsing.objects.footprints import into_cells
from fieldwalk.parsing.proposals.atoms import Atoms, border_pixels, components
from fieldwalk.parsing.sampling import probability_error

RANDOM = np.random.default_rng(0)
Y, X = np.indices((12, 20))
ATOM_MAP = np.select([X >= 15, (Y < 6) & (X < 8), Y < 6, X < 6], [4, 0, 1, 2], 3)
BOUNDARY = RANDOM.uniform(0, 0.2, X.shape).astype(np.float32)
COVERAGE = Coverage.whole(X.shape)
ATOMS = Atoms.of(ATOM_MAP, BOUNDARY, COVERAGE)
THRESHOLD = 0.15
COLOURS = (0.04 * RANDOM.normal(size=(*X.shape, 3)) + 0.05 * RANDOM.normal(size=(5, 3))[ATOM_MAP]).astype(np.float32)
PIXELS = np.zeros((X.size, columns.MEASUREMENTS))
PIXELS[:, : columns.EMBEDDING] = columns.pixel_measurements(COLOURS, RANDOM.uniform(0.5, 1, X.shape))
PIXELS[:, columns.EMBEDDING : columns.TEXTONS] = RANDOM.normal(size=(X.size, columns.EMBEDDING_AXES))
PIXELS[[103, 112], columns.TEXTONS :] = [[1, 1.5, 0.1, 40], [1, 1.0, 0.2, 60]]  # Under the two fragments
PRICES = Prices(
    region=0.8,
    area=0.02,
    scatter=0.03,
    texton=0.05,
    independence=0.9,
    colours=3,
    priors=RANDOM.uniform(0.5, 2, (4, 8)) * np.repeat([2e-3, 0.03], [3, 5]) * [[1], [1], [300], [2]],
    overall=np.repeat([3e-3, 0.04], [3, 5]),
    noise=np.full(8, 1e-4),
)

# Two fragments of a curve along the middle border, which overlap, and a face that excludes the second
FOOTPRINTS = np.array([(abs(Y - 5.5) < 2) & (X < 10), (abs(Y - 5.5) < 2) & (X >= 7) & (X < 16), (X >= 9) & (Y < 9)])
EXPLAINS_EDGES = FOOTPRINTS & [[[True]], [[True]], [[False]]]
GAINS = np.array([-0.6, -0.8, 0.2])
PIXEL_COSTS = np.array([0.3, 0.6, 1.0])
JOIN = 2.0


def naive_gaussian(values, samples, design, prior, overall, noise):
    """One feature's cost, with its surface by least squares."""
    degrees = np.array([0, 1, 1, 2, 2, 2, 3, 3, 3, 3])[: design.shape[1]]
    precisions = np.where(degrees, 0.1 * 2.0**degrees, 0)
    gram = design.T @ (samples[:, None] * design) + np.diag(precisions)
    products = design.T @ (samples * values)
    squares = samples @ values**2 - products @ np.linalg.solve(gram, products)
    n = samples.sum()
    variance = (4 * prior + squares) / (4 + n) + noise
    occam = np.linalg.slogdet(gram)[1] - np.log(n * precisions[1:].prod())
    occam += np.log((1 + n * overall / variance) * (1 + n / 4))
    return (n * np.log(variance / overall) + 4 * np.log(variance / (prior + noise)) + occam) / 2


def naive_energies(atoms):
    """A region's energy under each family, from the measurements of its atoms."""
    textons = atoms[:, columns.TEXTONS :].sum(axis=0)
    atoms = atoms[atoms[:, columns.AREA] > 0]
    areas, weights = atoms[:, :2].T
    x, y, *colour, fine, coarse, cosine, sine, chroma = atoms[:, 2 : columns.EMBEDDING].T / weights
    fine, coarse, chroma = fine + 0.008, coarse / 0.143 + 0.008, chroma + 0.008
    texture = [
        np.log(fine),
        np.log(coarse / fine),
        cosine / 0.143 / coarse,
        sine / 0.143 / coarse,
        np.log(chroma / fine),
    ]
    samples = PRICES.independence * weights / (weights + 70)
    along_x, along_y = (legendre.legvander(values, 3) for values in (x, y))
    design = np.column_stack(
        [along_x[:, i] * along_y[:, total - i] for total in range(4) for i in range(total, -1, -1)]
    )

    def cost(features, first, terms, priors):
        constants = zip(priors[first:], PRICES.overall[first:], PRICES.noise[first:])
        return sum(naive_gaussian(own, samples, design[:, :terms], *rest) for own, rest in zip(features, constants))

    means = np.array(texture) @ samples / samples.sum()
    contrast = np.exp(means[0] + means[1])
    correlated = expit((np.linalg.norm(means[1:4]) * contrast / (contrast + 0.02) - 0.25) / 0.025)
    area = areas.sum()
    count, gain, density, tiles = textons
    saving = max(gain - PRICES.texton * max(area, tiles) * density / count, 0) if count else 0
    families = [
        cost(colour, 0, 1, PRICES.priors[0]) - np.log(1 - correlated),
        cost(colour, 0, 10, PRICES.priors[1]) - np.log(1 - correlated),
        cost(colour, 0, 10, PRICES.priors[2] * contrast**2) - np.log(correlated) - saving,
        cost(colour, 0, 10, PRICES.priors[3]) - np.log(correlated) + 1,
    ]
    embedding = atoms[:, columns.EMBEDDING : columns.TEXTONS] / areas[:, None]
    scatter = areas @ np.square(embedding - areas @ embedding / area).sum(axis=1)
    shared = PRICES.region + PRICES.area * area**0.9 + PRICES.scatter * scatter
    return shared + PRICES.independence * cost(texture, 3, 1, PRICES.priors[0]) + np.array(families)


def measured(seen):
    return np.array([PIXELS[(seen & (atom == ATOM_MAP)).ravel()].sum(axis=0) for atom in range(5)])


def naive_energy(labels, exists, linked):
    """For each family of the first atom's region, with the others' summed over."""
    atoms = measured(~FOOTPRINTS[exists].any(axis=0))
    own = [naive_energies(atoms[labels == region]) for region in range(labels.max() + 1)]
    energy = own[labels[0]] - sum(logsumexp(-values) for region, values in enumerate(own) if region != labels[0])
    explained = EXPLAINS_EDGES[exists].any(axis=0)
    for here, there in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        is_cut = labels[ATOM_MAP[here]] != labels[ATOM_MAP[there]]
        energy += (THRESHOLD - np.maximum(BOUNDARY[here], BOUNDARY[there]) * ~explained[here])[is_cut].sum()
    return energy + (PIXEL_COSTS - GAINS)[exists].sum() - JOIN * linked


def cuts(labels):
    return tuple(np.diff(labels[ATOMS.pairs])[:, 0] != 0)


@cache
def enumerated(with_objects):
    """The energies of each connected partition, set of objects and link, by the first family."""
    kept_borders = itertools.product([False, True], repeat=len(ATOMS.pairs))
    partitions = {tuple(components(5, ATOMS.pairs[list(kept)])) for kept in kept_borders}
    states = itertools.product([False, True], repeat=4) if with_objects else [(False,) * 4]
    possible = [(a, b, face, link) for a, b, face, link in states if not (b and face) and link <= (a and b)]
    return {
        (cuts(np.array(labels)), state): naive_energy(np.array(labels), np.array(state[:3]), state[3])
        for labels in partitions
        for state in possible
    }


def partitions():
    costs = ATOMS.lengths * (THRESHOLD - ATOMS.strengths)
    sums = statistics(measured(COVERAGE.valid), PRICES.independence)
    bonds = np.linspace(0.3, 2, len(costs))
    return Partitions(PRICES, sums, incidence(ATOMS.pairs, 5), costs, bonds, usual_cluster=2.0)


def footprints(pixels=FOOTPRINTS, edges=EXPLAINS_EDGES, costs=PIXEL_COSTS):
    everywhere = np.ones(X.size, bool)
    pixel_cells, contents = into_cells(sparse.csr_array(pixels.reshape(-1, X.size)), ATOM_MAP.ravel(), everywhere)
    pixel_cells = pixel_cells._replace(values=contents @ PIXELS)
    borders, places, strengths = border_pixels(ATOMS, BOUNDARY, COVERAGE)
    edge_cells, contents = into_cells(
        sparse.csr_array(edges.reshape(-1, X.size)[:, places]), borders, everywhere[places]
    )
    edge_cells = edge_cells._replace(values=-(contents @ strengths.astype(float)))
    return Footprints(costs, measured(COVERAGE.valid), pixel_cells, edge_cells)


def joint_chain(**options):
    graph = incidence(np.array([[0, 1], [1, 2]]), 3)
    objects = Objects(GAINS, graph, np.array([JOIN, EXCLUDED]), np.array([[1, 4], [0, 0]]))
    start = np.array([True, False, True])
    return JointChain(partitions(), np.zeros(5, int), objects, footprints(**options), start, np.uint64(1))


def total_variation(visits, weights):
    draws = sum(visits.values())
    total = sum(weights.values())
    return sum(abs(visits[key] / draws - weights.get(key, 0) / total) for key in {*weights, *visits}) / 2


def parse_of(chain):
    return cuts(chain.labels), (*chain.exists, chain.linked[0])


def distance_of_the_joint_chain(chain, draws):
    visits = Counter()
    for _ in range(draws):
        chain.advance(np.ones(12))
        visits[parse_of(chain)] += 1
    return total_variation(visits, {key: np.exp(-own).sum() for key, own in enumerated(True).items()})


def test_the_energy_is_the_naive_one_wherever_the_chain_goes():
    chain = joint_chain()
    seen = set()
    for _ in range(300):
        chain.advance(np.ones(5))
        seen.add(parse_of(chain)[1])
        assert chain.energy == pytest.approx(-logsumexp(-enumerated(True)[parse_of(chain)]), abs=1e-4)
    assert len(seen) == 7


def test_regions_a_curve_and_a_face_match_enumeration():
    weights = np.array([np.exp(-own).sum() for own in enumerated(True).values()])
    assert weights.max() < 0.2 * weights.sum()
    assert distance_of_the_joint_chain(joint_chain(), 30_000) < 0.03


@pytest.mark.parametrize("scored_twice", ["pixels", "edges"])
def test_that_check_fails_if_what_an_object_hides_is_scored_by_the_regions_too(scored_twice):
    assert distance_of_the_joint_chain(joint_chain(**{scored_twice: np.zeros_like(FOOTPRINTS)}), 8000) > 0.1


@pytest.mark.parametrize("has_cut_ratio", [True, False])
def test_regions_and_their_families_match_enumeration_unless_the_cut_ratio_is_missing(has_cut_ratio):
    weights = {
        (key[0], family): np.exp(-energy) for key, own in enumerated(False).items() for family, energy in enumerate(own)
    }
    assert max(weights.values()) < 0.3 * sum(weights.values())
    chain = Chain(partitions(), np.zeros(5, int), np.uint64(1))
    if not has_cut_ratio:
        chain.target = chain.target._replace(bonds=0 * chain.target.bonds)  # It still grows clusters with the old.
    visits = Counter()
    for _ in range(30_000 if has_cut_ratio else 8000):
        chain.advance(np.ones(12))
        visits[cuts(chain.labels), chain.families[0]] += 1
    distance = total_variation(visits, weights)
    assert distance < 0.03 if has_cut_ratio else distance > 0.1


# Each has gains, and links as (first, second, reward, first port, second port).
SPACES = {
    "birth and death": ([0.5, -1, 1.2], []),
    "exchange across exclusions": (
        [0.5, 1.5, 1.2, 0.3],
        [(0, 1, EXCLUDED, 0, 0), (1, 2, EXCLUDED, 0, 0), (0, 2, EXCLUDED, 0, 0), (2, 3, 2, 9, 12)],
    ),
    "split and merge": ([-1.5, -2, -1, -1.5], [(0, 1, 3, 1, 4), (1, 2, 2.5, 5, 8), (1, 3, 3, 5, 12), (2, 3, 1, 9, 13)]),
    "a long curve": ([-2.5] * 6, [(i, i + 1, 3, 4 * i + 1, 4 * i + 4) for i in range(5)]),
    "attach and detach": ([0, -1, -0.5], [(1, 0, 1.5, 4, 4), (2, 0, 1, 8, 8), (1, 2, 2, 4, 8)]),
    "group and ungroup": ([0, -0.5, 0.2], [(0, 1, 1, 3, 6), (1, 2, 0, 7, 10), (0, 2, 0.7, 3, 10)]),
}


def distance_of_the_objects(gains, links, kernel_ports=None):
    """Of objects that hide nothing, from enumeration."""
    table = np.array(links, float).reshape(-1, 5)
    pairs, rewards, ports = table[:, :2].astype(int), table[:, 2].copy(), table[:, 3:].astype(int)
    weights = {}
    for state in itertools.product([False, True], repeat=len(gains) + len(links)):
        exists, linked = np.split(np.array(state), [len(gains)])
        both = exists[pairs].all(axis=1)
        taken = [port for pair in ports[linked] for port in set(pair)]
        if not (linked & ~both).any() and not (both & (rewards == EXCLUDED)).any() and len(taken) == len(set(taken)):
            weights[state] = np.exp(exists @ gains + rewards[linked].sum())

    graph = incidence(pairs, len(gains))
    objects = Objects(np.array(gains, float), graph, rewards, ports if kernel_ports is None else kernel_ports)
    nothing = np.zeros((len(gains), *X.shape), bool)
    hidden = footprints(nothing, nothing, np.zeros(len(gains)))
    chain = JointChain(partitions(), np.zeros(5, int), objects, hidden, np.zeros(len(gains), bool), np.uint64(0))
    visits = Counter()
    for _ in range(20_000):
        chain.sweep_objects()
        visits[(*chain.exists, *chain.linked)] += 1
    return total_variation(visits, weights)


@pytest.mark.parametrize("jumps", SPACES)
def test_each_jump_pair_matches_enumeration(jumps):
    assert distance_of_the_objects(*SPACES[jumps]) < (0.05 if jumps == "a long curve" else 0.025)


def test_that_check_fails_if_links_may_share_a_port():
    assert distance_of_the_objects(*SPACES["split and merge"], np.arange(8).reshape(4, 2)) > 0.1


def test_the_error_of_probabilities_tells_chains_that_mix_from_those_that_stay_apart():
    mixing = np.random.default_rng(0).random((72, 500)) < 0.5
    assert probability_error(mixing) == pytest.approx(0.5 / 72**0.5, rel=0.1)
    by_replica = np.arange(72) // 6 % 2 == 0
    assert probability_error(np.tile(by_replica[:, None], 500)) == pytest.approx(0.5, rel=0.02)
