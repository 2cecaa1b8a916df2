"""Metropolis-Hastings jumps that carry a whole patch from one of its two sides to the other, under any energy.

Write q_s for the law of one Gibbs scan over the patch that starts from side s: it gives that side with typical noise.
A jump from x, which is nearest to side s, to side t goes through the unit cube, as a shifted draw does:

1. Replay the scan from side s that would have given x. At each site, draw a uniform u in the interval that x's label
   has in the cumulative conditional.
2. Scan from side t, inverting each cumulative conditional at that site's u. This gives y.
3. Refuse y unless it is nearest to side t. Otherwise accept it with probability min(1, π(y) q_s(x) / (π(x) q_t(y))).

On the cube, side s has the density π(x) / q_s(x), and the jump only exchanges s and t, so it keeps π exactly. Side 1
lists the labels with the two sides' own exchanged, or for ordered labels sometimes with all reflected about the middle
of those two. So if the modes are mirror images, y is the mirror image of x, noise included, and the jump is accepted
however large the patch is.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.mcmc.jumps import accepts
from fieldwalk.mcmc.kernels.jump_layout import JumpLayout
from fieldwalk.mcmc.patches import NEITHER, local_odds, side_of
from fieldwalk.models.factors import NO_CHANGE, relabel
from fieldwalk.models.field import Field
from fieldwalk.models.model import Model

# If every jump were tried, an exact tie would alternate, and draws at even intervals would all be on one side.
_TRY_PROBABILITY = 0.8
# A halo helps where the outline is rough, and hinders where it reaches into a patch that has itself changed side.
_HALO_PROBABILITY = 0.5

# A patch's random stream has these draws first, and then one for each entry.
_N_CHOICES = 4
_TRY_DRAW, _HALO_DRAW, _REFLECT_DRAW, _ACCEPT_DRAW = range(_N_CHOICES)

_EFFORT_PER_ENTRY = 40
_EFFORT_PER_TERM = 3  # For each entry, label and arc
_FACTOR_SLOWDOWN = 4


class _Workspace(NamedTuple):
    odds: Array
    quantiles: Array
    old_labels: Array
    new_labels: Array


def _workspace(model: Model, layout: JumpLayout) -> _Workspace:
    n_entries = len(layout.swaps)
    labels = np.empty((2, n_entries), np.int16)
    return _Workspace(np.empty(model.n_labels), np.empty(n_entries), labels[0], labels[1])


class _Scan(NamedTuple):
    """One pass over a patch's entries from `first` to `stop`."""

    first: int
    stop: int
    side: int
    is_reflected: bool
    beta: float


@inline
def _listed(layout: JumpLayout, scan: _Scan, entry: int, place: int, n_labels: int) -> int:
    """The label at a place in a scan's list for one entry. The same function gives the place of a label."""
    a = layout.swaps[entry, 0]
    b = layout.swaps[entry, 1]
    if scan.side == 0 or a == b:
        return place
    image = a + b - place
    if scan.is_reflected:
        return image if 0 <= image < n_labels else place
    return image if place in (a, b) else place


@inline
def _to_quantiles(
    field: Field, layout: JumpLayout, scan: _Scan, labels: Array, key: np.uint64, workspace: _Workspace
) -> float:
    """Step 1. Return log q_side(x). `labels` end as they began."""
    sites = layout.patches.sites
    odds = workspace.odds
    entries = range(scan.first, scan.stop)
    for entry in entries:
        workspace.old_labels[entry] = labels[sites[entry]]
        labels[sites[entry]] = layout.patches.labels[entry, scan.side]
    log_probability = 0.0
    for entry in entries:
        total = local_odds(field, labels, sites[entry], scan.beta, odds)
        label = workspace.old_labels[entry]
        below = 0.0
        for place in range(_listed(layout, scan, entry, label, len(odds))):
            below += odds[_listed(layout, scan, entry, place, len(odds))]
        workspace.quantiles[entry] = (below + scalar_uniform(key, _N_CHOICES + entry) * odds[label]) / total
        log_probability += np.log(odds[label] / total)
        labels[sites[entry]] = label
    return log_probability


@inline
def _from_quantiles(field: Field, layout: JumpLayout, scan: _Scan, labels: Array, workspace: _Workspace) -> float:
    """Step 2, which leaves y in `labels`. Return log q_side(y)."""
    sites = layout.patches.sites
    odds = workspace.odds
    entries = range(scan.first, scan.stop)
    for entry in entries:
        labels[sites[entry]] = layout.patches.labels[entry, scan.side]
    log_probability = 0.0
    for entry in entries:
        total = local_odds(field, labels, sites[entry], scan.beta, odds)
        # Take the last possible label that starts at or before the quantile, so rounding cannot pick a forbidden one.
        remaining = workspace.quantiles[entry] * total
        chosen = 0
        for place in range(len(odds)):
            label = _listed(layout, scan, entry, place, len(odds))
            chosen = label if remaining >= 0 and odds[label] > 0 else chosen
            remaining -= odds[label]
        log_probability += np.log(odds[chosen] / total)
        labels[sites[entry]] = chosen
        workspace.new_labels[entry] = chosen
    return log_probability


@inline
def _propose(
    field: Field,
    layout: JumpLayout,
    patch: int,
    side: int,
    labels: Array,
    beta: float,
    key: np.uint64,
    workspace: _Workspace,
) -> tuple[range, float]:
    """Put a jump from `side` in `workspace.new_labels`. Return its entries, and the log of its acceptance ratio."""
    patches = layout.patches
    first = patches.starts[patch]
    core_stop = layout.core_stops[patch]
    with_halo = scalar_uniform(key, _HALO_DRAW) < _HALO_PROBABILITY
    stop = patches.starts[patch + 1] if with_halo else core_stop
    entries = range(first, stop)
    is_reflected = scalar_uniform(key, _REFLECT_DRAW) < layout.reflection_probability

    log_back = _to_quantiles(field, layout, _Scan(first, stop, side, is_reflected, beta), labels, key, workspace)
    log_forth = _from_quantiles(field, layout, _Scan(first, stop, 1 - side, is_reflected, beta), labels, workspace)
    is_reversible = side_of(patches, first, core_stop, labels) == 1 - side

    fall = NO_CHANGE  # E(x) − E(y), found on the way back to x
    for entry in entries:
        if workspace.new_labels[entry] != workspace.old_labels[entry]:
            fall += relabel(field, labels, patches.sites[entry], workspace.old_labels[entry])
    if not is_reversible:
        return entries, -np.inf
    if fall.imag != 0:
        return entries, fall.imag * np.inf
    return entries, beta * fall.real + log_back - log_forth


@kernel
def _jump_round(
    field: Field,
    layout: JumpLayout,
    labels: Array,
    beta: float,
    key: np.uint64,
    chances: Array,
    handicap: float,
    workspace: _Workspace,
) -> None:
    """Try each patch's jump, with its chance. The log ratio is lowered by `handicap`, which is 0 for exactness."""
    patches = layout.patches
    for patch in range(len(layout.core_stops)):
        patch_key = scramble(key, patch)
        if scalar_uniform(patch_key, _TRY_DRAW) >= chances[patch]:
            continue
        side = side_of(patches, patches.starts[patch], layout.core_stops[patch], labels)
        if side == NEITHER:
            continue
        entries, log_ratio = _propose(field, layout, patch, side, labels, beta, patch_key, workspace)
        if accepts(log_ratio - handicap, scalar_uniform(patch_key, _ACCEPT_DRAW)):
            for entry in entries:
                labels[patches.sites[entry]] = workspace.new_labels[entry]


def jump(model: Model, layout: JumpLayout, active: Array, labels: Array, temperature: float, key: np.uint64) -> None:
    """A round of jumps on the `active` patches, which keeps the model's distribution."""
    chances = _TRY_PROBABILITY * active
    _jump_round(model.field, layout, labels, 1 / temperature, key, chances, 0.0, _workspace(model, layout))


def escape(model: Model, layout: JumpLayout, labels: Array, temperature: float, key: np.uint64, margin: float) -> None:
    """Make only the jumps whose log ratio is about `margin` or more. That is a way to warm up, and not a sampler."""
    chances = np.ones(layout.patches.n_patches)
    _jump_round(model.field, layout, labels, 1 / temperature, key, chances, margin, _workspace(model, layout))


def entry_effort(model: Model) -> float:
    """The work of a round of jumps for each entry of their layout, in the units of `Model.effort`."""
    terms = model.n_labels * model.degree * (1 if model.is_pairwise else _FACTOR_SLOWDOWN)
    return _EFFORT_PER_ENTRY + _EFFORT_PER_TERM * terms
