"""The default minimiser for pairwise costs that are convex in the difference of labels.

For such costs, E(y) + E(x) ≥ E(max(x, y)) + E(min(x, y)), whatever the unary costs are. So no y gains more on x than
the best labelling above x and the best below it do together, and the flows of the last moves up and down bound those.
If the unary costs are convex too, the bounds fall to zero once no move of ±1 gains. A proof rests on the bounds alone,
so costs that are taken for convex and are not can cost time, but cannot give a false proof.
"""

from math import inf, sqrt

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.minimising.budget import CLOSED_GAP
from fieldwalk.inference.minimising.row_tiles import tile_row_limits
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.minimising.short_lists import has_short_lists
from fieldwalk.models.costs import LinearCost
from fieldwalk.models.footprint import check_room
from fieldwalk.solvers.convex.edge_slopes import EdgeSlopes, convex_slopes, hull_slack
from fieldwalk.solvers.convex.growth import grow_labels
from fieldwalk.solvers.convex.jumps import Jumps, jump_bytes
from fieldwalk.solvers.convex.layered_cut import labels_of_cut, layered_network
from fieldwalk.solvers.convex.unary_rows import (
    CONVEX,
    NO_PREFERENCE,
    NOT_CONVEX,
    UnaryRows,
    lists_have_holes,
    unary_rows,
)
from fieldwalk.solvers.maxflow import min_cut
from fieldwalk.solvers.rounding import SUM_ROUNDING

UP, DOWN = 1, -1

_MAX_PROVING_GAP = 1e-9  # Rounding excuses no wider gap than this share of the energy above the terms' minima.
_MOVES_BEFORE_LONGER_STEPS = 16  # So many moves of 1 show that some labels have far to go.
_STEP_GROWTH = 8
_MAX_LAYERED_CUTS = 2  # A second is more precise, if the labelling before the first paid a penalty.
_MAX_MOVES_PER_LABEL = 4  # Two are enough in exact arithmetic.


def run_convex(search: Search, warm: bool) -> str | None:
    """Minimise a convex model, and say why it stopped. None leaves the model, and any progress, to other methods."""
    model = search.model
    if not model.is_pairwise or model.label_costs is not None or model.n_labels <= 2 or search.stop_reason():
        return None
    if "convex slopes" not in model.shared:
        model.shared["convex slopes"] = search.in_time(convex_slopes, model.joint_field.cost)
    slopes = model.shared["convex slopes"]
    if slopes is None:
        return None
    # With no shifts, messages and expansions do well on unary costs that are not convex.
    has_shifts = bool(slopes.nearest.any())
    if lists_have_holes(model) and (not has_shifts or has_short_lists(model)):
        return None
    rows, convexity = search.in_time(unary_rows, model, search.pool, not has_shifts)
    if convexity == NOT_CONVEX and not has_shifts:
        return None

    try:
        check_room(model, jump_bytes(model), "minimising this convex model")
    except MemoryError:
        if tile_row_limits(model):  # Tiles take less.
            return None
        raise
    _descend(search, slopes, rows, convexity, warm)
    for _ in range(_MAX_LAYERED_CUTS):
        if convexity == NOT_CONVEX and not search.stop_reason():
            _cut_layers(search, slopes)
    return search.stop_reason() or ("gap" if search.gap <= CLOSED_GAP * _excess(search) < inf else None)


def _excess(search: Search) -> float:
    """The energy above the terms' minima."""
    energy = search.model.packed_energy(search.labels) - search.model.offset
    return max(energy - search.model.floor, 0.0)


def _descend(search: Search, slopes: EdgeSlopes, rows: UnaryRows, convexity: int, warm: bool) -> None:
    """Find a start near the optimum, move from it by ±1, and then bound the gap."""
    model = search.model
    jumps = search.in_time(Jumps, model, slopes, rows, search.pool)
    step = _approach(search, jumps, slopes, rows, warm)
    gap = _move_finely(search, jumps, convexity, _MOVES_BEFORE_LONGER_STEPS)
    while gap is None and (step := step * _STEP_GROWTH) < model.n_labels:
        _move_coarsely(search, jumps, step)
        gap = _move_finely(search, jumps, convexity, _MOVES_BEFORE_LONGER_STEPS)

    max_moves = _MAX_MOVES_PER_LABEL * model.n_labels
    if gap is None:
        gap = _move_finely(search, jumps, convexity, max_moves)
    _record_gap(search, jumps.labels, slopes, gap, jumps.flow_magnitude)
    if convexity == CONVEX and not search.stop_reason():
        # Penalties that were paid on the way may have left large flows, whose rounding hides small gains.
        jumps.forget_flow()
        gap = _move_finely(search, jumps, convexity, max_moves)
        _record_gap(search, jumps.labels, slopes, gap, jumps.flow_magnitude)


def _approach(search: Search, jumps: Jumps, slopes: EdgeSlopes, rows: UnaryRows, warm: bool) -> int:
    """Give `jumps` a labelling near the optimum. Return the longest step that it took."""
    model = search.model
    has_preference = rows.cheapest != NO_PREFERENCE
    preferred = rows.cheapest[has_preference].astype(float)
    if slopes.nearest.any():
        ideal, misfit = _grow(search, jumps, slopes, rows)
        distances = preferred - ideal[has_preference]
        distance = max(misfit, sqrt(np.square(distances).sum() / max(len(distances), 1)))
    elif warm:
        jumps.labels = search.labels
        return 1
    elif isinstance(model.joint_field.cost, LinearCost) and not rows.lowest.any():
        return _bisect(search, jumps)
    else:
        mean = round(preferred.sum() / max(len(preferred), 1))
        _start_near(search, jumps, rows, np.full(len(model.site_mask), mean))
        distance = abs(preferred - mean).max(initial=0)
    step = _power_of_two_within(min(distance, slopes.max_difference))
    _move_coarsely(search, jumps, step)
    return step


def _grow(search: Search, jumps: Jumps, slopes: EdgeSlopes, rows: UnaryRows) -> tuple[Array, int]:
    """Start from `grow_labels`, and return what it does. Under a time limit, a rough labelling comes first."""
    for roughly in (True, False) if search.run.time_limit < inf else (False,):
        jumps.forget_flow()
        ideal, misfit = grow_labels(search.model, slopes, rows, jumps.flows, search.pool, roughly)
        _start_near(search, jumps, rows, ideal)
        if not misfit:
            break
    return ideal, misfit


def _start_near(search: Search, jumps: Jumps, rows: UnaryRows, ideal: Array) -> None:
    """Start from labels that are allowed, and near `ideal`."""
    model = search.model
    labels = np.where(model.site_mask < 0, model.site_mask, np.clip(ideal, rows.lowest, rows.highest).astype(np.int16))
    jumps.labels = np.where(model.forbids(labels), rows.cheapest, labels)
    search.offer(jumps.labels)


def _power_of_two_within(distance: float) -> int:
    return 1 << max(int(distance).bit_length() - 1, 0)


def _bisect(search: Search, jumps: Jumps) -> int:
    """For the cost |a − b|, one cut for each binary digit of the labels gives the optimum (Hochbaum, JACM 2001)."""
    jumps.labels = search.model.site_mask
    search.offer(jumps.labels)
    step = longest_step = _power_of_two_within(search.model.n_labels - 1)
    while step and not search.stop_reason():
        _move(search, jumps, step, at_threshold=True)
        step //= 2
    return longest_step


def _move(search: Search, jumps: Jumps, jump: int, at_threshold: bool = False) -> bool:
    has_moved = jumps.move(jump, at_threshold)
    if has_moved:
        search.offer(jumps.labels, sweeps=1)
    return has_moved


def _move_coarsely(search: Search, jumps: Jumps, step: int) -> None:
    """Move up and down by `step`, and by its halves down to 2."""
    while step > 1:
        for direction in (UP, DOWN):
            if not search.stop_reason():
                _move(search, jumps, direction * step)
        step //= 2


def _move_finely(search: Search, jumps: Jumps, convexity: int, max_moves: int) -> float | None:
    """Move by ±1 until neither gains, and return the most that any labelling can gain. None if a limit comes first."""
    gains: dict[int, float] = {}  # For the directions in which the present labelling cannot move
    open_directions = [UP, DOWN]
    while len(gains) < 2:
        if search.stop_reason() or max_moves < 0:
            return None
        direction = open_directions.pop(0) if open_directions else (DOWN if UP in gains else UP)
        if _move(search, jumps, direction):
            open_directions.append(direction)
            gains.clear()
            max_moves -= 1
        else:
            gains[direction] = jumps.max_gain(direction, is_convex=convexity == CONVEX)
    return sum(gains.values())


def _record_gap(search: Search, labels: Array, slopes: EdgeSlopes, gap: float | None, flow_magnitude: float) -> None:
    """Record that `labels` are within `gap` of the optimum under `slopes`. A gap of mere rounding is a proof."""
    model = search.model
    energy = model.packed_energy(labels) - model.offset
    if gap is None or energy == inf:
        return
    excess = max(energy - model.floor, 0.0)
    gap = min(gap + hull_slack(model.joint_field, slopes, labels), excess)
    # The rounding of a site's net flow counts once for each label that it could move by, in each direction.
    rounding = SUM_ROUNDING * (2 * model.n_labels * flow_magnitude + excess + abs(model.floor))
    search.bound = max(search.bound, energy - gap - rounding)
    if gap <= min(rounding, _MAX_PROVING_GAP * excess):
        search.proved_optimal = True
        search.accept(labels, sweeps=0)
    else:
        search.offer(labels)


def _cut_layers(search: Search, slopes: EdgeSlopes) -> None:
    """Find the optimum by one cut, if its network fits. Its rounding depends on the best energy so far."""
    run = search.run
    layered = search.in_time(layered_network, search.model, slopes, _excess(search))
    if layered is None:
        return
    network, ceiling = layered
    cut = min_cut(*network, time_limit=max(run.time_limit - run.spent, 0), threads=search.pool.threads)
    if cut.stopped == "optimal":
        search.sweeps += 1
        labels = labels_of_cut(search.model, cut.side)
        _record_gap(search, labels, slopes, gap=SUM_ROUNDING * ceiling, flow_magnitude=ceiling)
