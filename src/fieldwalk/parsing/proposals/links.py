"""The prior on curves: the links that fragments may have, and what each is worth, in nats."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.profiles import Marks

JOIN, BRANCH, PARALLEL, EXCLUSION = range(4)
CURVE = 9.0
"""What a curve pays to exist. Each fragment pays it, and each join gives it back."""
PORTS = 4
"""Of each fragment: its two ends, and then its two sides. A branch takes only its own end."""

_NEIGHBOURS = 24  # Of each fragment, among those of its sign
_FAR = 1e6  # Pixels

# What a join pays
_JOINT = 1.5
_BEND = 4.0
_GAP = 2.0
_TAPER = 1.8
_MAX_AIM = 1.0  # Radians

_BRANCH = 3.0  # Its reward, before it pays
_SHORTFALL = 1.5  # for each length by which the branch or its parent stops short of their crossing,
_CROSSING = 3.0  # if the crossing is in the middle half of the branch,
_LONGER_PARENT = 0.5  # or if the parent's fragment is the longer.
_MIN_BRANCH_SINE = 0.2  # Of the angle between them

_PARALLEL = 1.5  # Its reward, before it pays for each of the following
_PARALLEL_TURN = 10.0
_PARALLEL_TAPER = 2.0
_PARALLEL_ALONG = 0.5
_PARALLEL_ACROSS = 0.05
_MIN_PARALLEL_GAIN = 1.0  # Of both fragments

_LOOK_AHEAD = 12  # Fragments


class Links(NamedTuple):
    pairs: Array
    kinds: Array
    rewards: Array
    ports: Array

    def take(self, which: Array) -> "Links":
        return Links(*(values[which] for values in self))

    @staticmethod
    def joined(*parts: "Links") -> "Links":
        return Links(*map(np.concatenate, zip(*parts)))


class Neighbours(NamedTuple):
    """Ordered pairs of nearby fragments of one sign. In a fragment's frame, the real axis runs along it."""

    first: Array
    second: Array
    ahead: Array
    """Where the second is in the frame of the first."""
    behind: Array
    """The converse."""
    slope: Array
    """The direction of the first in the frame of the second."""
    turn: Array
    """The angle between them."""
    taper: Array
    """The absolute log ratio of their widths."""

    @classmethod
    def of(cls, marks: Marks) -> "Neighbours":
        ridges = marks.ridges
        count = len(marks.widths)
        places = np.column_stack([ridges.centres, _FAR * ridges.signs])
        nearest = KDTree(places).query(places, range(2, 2 + _NEIGHBOURS), distance_upper_bound=_FAR)[1]
        first, rank = np.nonzero(nearest < count)
        second = nearest[first, rank]

        directions = ridges.directions @ [1, 1j]
        chord = (ridges.centres[second] - ridges.centres[first]) @ [1, 1j]
        slope = directions[first] * directions[second].conj()
        return cls(
            first,
            second,
            ahead=chord * directions[first].conj(),
            behind=-chord * directions[second].conj(),
            slope=slope,
            turn=np.arccos(abs(slope.real).clip(0, 1)),
            taper=abs(np.log(marks.widths[first] / marks.widths[second])),
        )

    def ports(self, first_port: Array, second_port: Array) -> Array:
        return np.column_stack([PORTS * self.first + first_port, PORTS * self.second + second_port])


def _joins(marks: Marks, near: Neighbours) -> tuple[Array, Array]:
    """The rewards and ports of joining each pair end to end."""
    own = marks.ridges.lengths[near.first]
    other = marks.ridges.lengths[near.second]
    aim, back = (np.arctan2(abs(seen.imag), abs(seen.real)) for seen in (near.ahead, near.behind))
    bend = aim**2 + back**2 + near.turn**2 / 2
    gap = (abs(near.ahead) - (own + other) / 2).clip(0) / np.sqrt(own * other)
    rewards = CURVE - _JOINT - _BEND * bend - _GAP * gap * (1 + gap / 2) - _TAPER * near.taper
    rewards[np.maximum(aim, back) > _MAX_AIM] = 0
    return rewards, near.ports(near.ahead.real > 0, near.behind.real > 0)


def _branches(marks: Marks, near: Neighbours) -> tuple[Array, Array]:
    """Those of the first as a branch of the second."""
    own = marks.ridges.lengths[near.first]
    other = marks.ridges.lengths[near.second]
    sine = near.slope.imag
    # How far the first must be carried on, forwards or backwards, to cross the line of the second
    travel = -near.behind.imag / np.where(abs(sine) > _MIN_BRANCH_SINE, sine, np.nan)
    end = (travel > 0).astype(int)
    reach = marks.reaches[near.first, end] + marks.widths[near.second] / abs(sine).clip(0.3)
    own_shortfall = (abs(travel) - reach).clip(0) / own
    other_shortfall = (abs(near.behind.real + travel * near.slope.real) - other / 2).clip(0) / other
    rewards = _BRANCH - _SHORTFALL * (own_shortfall + other_shortfall)
    rewards -= _CROSSING * (abs(travel) < own / 4) + _LONGER_PARENT * (other > own)
    tips = PORTS * near.first + end
    return np.nan_to_num(rewards), np.column_stack([tips, tips])


def _parallels(marks: Marks, near: Neighbours, gains: Array) -> tuple[Array, Array]:
    """Those of each pair side by side."""
    own = marks.ridges.lengths[near.first]
    across = abs(near.ahead.imag)
    offsets = (_PARALLEL_ALONG * abs(near.ahead.real) + _PARALLEL_ACROSS * across) / own
    rewards = _PARALLEL - _PARALLEL_TURN * near.turn**2 - _PARALLEL_TAPER * near.taper - offsets
    are_clear = np.minimum(gains[near.first], gains[near.second]) > _MIN_PARALLEL_GAIN
    are_apart = across > marks.widths[near.first] + 1
    return rewards * (are_clear & are_apart), near.ports(2 + (near.ahead.imag > 0), 2 + (near.behind.imag > 0))


def _best(links: Links, most: int) -> Links:
    """The links with a positive reward that are among the `most` best for their first port, once each."""
    links = links.take(links.rewards > 0)
    order = np.lexsort((-links.rewards, links.ports[:, 0]))
    ports = links.ports[order, 0]
    links = links.take(order[np.arange(len(order)) - ports.searchsorted(ports) < most])
    identities = np.column_stack([np.sort(links.ports), links.pairs.sum(axis=1)])
    return links.take(np.unique(identities, axis=0, return_index=True)[1])


def find_links(marks: Marks, near: Neighbours, gains: Array) -> Links:
    """The joins, branches and parallels that are worth anything."""
    pairs = np.column_stack([near.first, near.second])
    return Links.joined(
        _best(Links(pairs, np.full(len(pairs), JOIN), *_joins(marks, near)), 3),
        _best(Links(pairs, np.full(len(pairs), BRANCH), *_branches(marks, near)), 3),
        _best(Links(pairs, np.full(len(pairs), PARALLEL), *_parallels(marks, near, gains)), 2),
    )


def promise(gains: Array, links: Links) -> Array:
    """The log odds of the best curve through each fragment, by max-product messages along the joins."""
    ports = np.vstack([links.ports, links.ports[:, ::-1]])
    rewards = np.tile(links.rewards, 2)
    is_join = np.tile(links.kinds, 2) == JOIN
    offers = np.zeros(PORTS * len(gains))  # The most that can be gained through each port
    np.maximum.at(offers, ports[~is_join, 0], rewards[~is_join])
    own = gains - CURVE + offers.reshape(-1, PORTS)[:, 2:].sum(axis=1)
    here, there = ports[is_join].T
    far_ends = there ^ 1
    for _ in range(_LOOK_AHEAD):
        np.maximum.at(offers, here, rewards[is_join] + own[there // PORTS] + offers[far_ends])
    return own + offers.reshape(-1, PORTS)[:, :2].sum(axis=1)
