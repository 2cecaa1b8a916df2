"""The prior on curves: what a fragment gains, and what links between fragments are worth."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.profiles import Marks
from fieldwalk.parsing.proposals.ridges import LENGTH

JOIN, BRANCH, PARALLEL, EXCLUSION = range(4)
CURVE = 9.0
"""What a curve pays to exist, in nats. Each fragment pays it, and each join gives it back."""
# Of a fragment's gain, against the logarithm of its strength
_STEEPNESS = 5.0
_EVEN_ODDS = 2.2
_MOST = 7.0
_BROADEST = 5.0  # In blurs. What is broader is a plateau, and the filter that found it saw no flanks.
_KINSHIP = 3.0  # The most that a fragment pays for having the rarer sign
# What a join pays
_BEND = 4.0
_GAP = 2.0
_TAPER = 1.8
_JOINT = 1.5
_POINT = 5.0  # The strength at which a blob is as likely a point as not


class Links(NamedTuple):
    """Each fragment has four ports: its two ends, and then its two sides. A branch takes only its own end."""

    pairs: Array
    kinds: Array
    rewards: Array
    ports: Array


def fragment_gains(marks: Marks) -> Array:
    """The log odds of each fragment as part of a curve, against the region: with each of its two strengths."""
    gains = np.minimum(_STEEPNESS * np.log(marks.ridges.strengths / _EVEN_ODDS), _MOST)
    gains -= 4 * (marks.widths / marks.ridges.blurs - _BROADEST).clip(0)[:, None]
    sizes = np.sqrt(marks.ridges.lengths[:, None] / LENGTH)
    # A picture's curves tend to share a sign, which its clearest fragments tell.
    light = (marks.ridges.signs > 0).astype(int)
    votes = np.bincount(light, ((gains * sizes)[:, 0] - 2).clip(0), 2) + 10
    return sizes * (gains + _KINSHIP * np.log(votes / votes.max()).clip(-1)[light, None])


def point_gains(marks: Marks) -> Array:
    return np.minimum(8 * np.log(marks.ridges.strengths[:, [0, 0]] / _POINT), 12)


def _best(links: Links, most: int) -> Links:
    """The links with a positive reward that are among the `most` best for their first port."""
    order = np.lexsort((-links.rewards, links.ports[:, 0]))
    order = order[links.rewards[order] > 0]
    ports = links.ports[order, 0]
    return Links(*(values[order[np.arange(len(order)) - ports.searchsorted(ports) < most]] for values in links))


def find_links(marks: Marks) -> Links:
    """The joins, branches and parallels that are worth anything."""
    ridges = marks.ridges
    count = len(marks.widths)
    # A third coordinate keeps light and dark fragments apart.
    places = np.column_stack([ridges.centres, 1e6 * ridges.signs])
    strong = fragment_gains(marks)[:, 0] > 1
    near = KDTree(places).query(places, range(2, 26))[1] if count else np.zeros((0, 24), int)
    first = np.arange(count).repeat(24)
    second = near.ravel()
    first = first[second < count]
    second = second[second < count]
    alike = ridges.signs[first] == ridges.signs[second]
    first = first[alike]
    second = second[alike]
    directions = ridges.directions @ [1, 1j]
    chord = (ridges.centres[second] - ridges.centres[first]) @ [1, 1j]
    # Each seen from the other's frame, where the real axis runs along it.
    ahead = chord * directions[first].conj()
    behind = -chord * directions[second].conj()
    aim, back = (np.arctan2(abs(seen.imag), abs(seen.real)) for seen in (ahead, behind))
    turn = np.arccos(abs((directions[first] * directions[second].conj()).real).clip(0, 1))
    own = ridges.lengths[first]
    other = ridges.lengths[second]
    taper = abs(np.log(marks.widths[first] / marks.widths[second]))
    gap = (abs(chord) - (own + other) / 2).clip(0) / np.sqrt(own * other)
    ends = np.column_stack([4 * first + (ahead.real > 0), 4 * second + (behind.real > 0)])
    sides = np.column_stack([4 * first + 2 + (ahead.imag > 0), 4 * second + 2 + (behind.imag > 0)])

    joins = CURVE - _JOINT - _BEND * (aim**2 + back**2 + turn**2 / 2) - _GAP * gap * (1 + gap / 2) - _TAPER * taper
    joins[np.maximum(aim, back) > 1] = 0
    # Where the first fragment, carried on, would cross the line of the second.
    slope = directions[first] * directions[second].conj()
    travel = -behind.imag / np.where(abs(slope.imag) > 0.2, slope.imag, np.nan)
    miss = (abs(behind.real + travel * slope.real) - other / 2).clip(0) / other
    short = (
        abs(travel) - marks.reaches[first, (travel > 0) * 1] - marks.widths[second] / abs(slope.imag).clip(0.3)
    ).clip(0) / own
    branches = np.nan_to_num(CURVE / 3 - 1.5 * short - 1.5 * miss - 3 * (abs(travel) < own / 4) - (other > own) / 2)
    tips = 4 * first + (travel > 0)
    parallels = 1.5 - 10 * turn**2 - 2 * taper - abs(ahead.real) / own / 2 - abs(ahead.imag) / own / 20
    parallels *= strong[first] & strong[second] & (abs(ahead.imag) > marks.widths[first] + 1)

    found = []
    pairs = np.column_stack([first, second])
    for kind, rewards, ports, most in (
        (JOIN, joins, ends, 3),
        (BRANCH, branches, np.column_stack([tips, tips]), 3),
        (PARALLEL, parallels, sides, 2),
    ):
        links = _best(Links(pairs, np.full(len(pairs), kind), rewards, ports), most)
        once = np.unique(
            np.sort(links.ports) @ [4 * count, 1] * count + (kind == BRANCH) * links.pairs[:, 1], return_index=True
        )[1]
        found.append([values[once] for values in links])
    return Links(*map(np.concatenate, zip(*found)))


def promise(gains: Array, links: Links) -> Array:
    """The log odds of the best curve through each fragment, looking up to twelve fragments each way."""
    ports = np.vstack([links.ports, links.ports[:, ::-1]])
    rewards = np.tile(links.rewards, 2)
    kinds = np.tile(links.kinds, 2)
    offers = np.zeros(4 * len(gains))
    np.maximum.at(offers, ports[kinds != JOIN, 0], rewards[kinds != JOIN])
    own = gains - CURVE + offers.reshape(-1, 4)[:, 2:].sum(axis=1)
    (here, there) = ports[kinds == JOIN].T
    rewards = rewards[kinds == JOIN]
    for _ in range(12):
        np.maximum.at(offers, here, rewards + own[there // 4] + offers[there ^ 1])
    return own + offers.reshape(-1, 4)[:, :2].sum(axis=1)
