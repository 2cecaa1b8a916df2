"""Which matches to believe: those on which both views agree, in patches that are large or well textured.

A patch is a connected set of agreed pixels whose disparities change by at most 1 between neighbours. Its *evidence* is
the sum over them of (2ab − θ(a² + b²)) / (a² + b² + c), where a and b are the two views' gradients. That is 1 − θ where
strong gradients are equal, −θ on average between unrelated ones, and 0 where the picture is blank.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.solvers.union_find import find_root
from fieldwalk.tasks.stereo.exposure import MID_TONE
from fieldwalk.tasks.stereo.features import Features
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, PAD, unpadded

EXACT, CLOSE, STRAY, UNMATCHED = range(4)
"""How a pixel fared: the other view leads back to it, or to within 1 px; or does, but in a small patch; or does not."""

MIN_CORRELATION = 0.5  # θ
BLANK_GRADIENT = 32.0  # c, in squared tones
_SAMPLED_ROWS = 24


class PatchRules(NamedTuple):
    min_pixels: int
    small_evidence: float
    """A smaller patch is kept if it has this much evidence, and `per_small_pixel` more for each of its pixels."""
    per_small_pixel: float
    trusted_evidence: float
    """A patch with this much shows that the pair matches, and at which disparities."""


PATCHES = PatchRules(min_pixels=60, small_evidence=3.0, per_small_pixel=0.1, trusted_evidence=12.0)


class Agreement(NamedTuple):
    states: Array
    """A uint8 map of `EXACT` to `UNMATCHED`."""
    trusted: Array
    """A uint8 map that is 1 in the patches whose evidence is more than chance."""
    evidence: Array
    """That of the trusted patches, at each disparity from the least that was allowed."""
    best_patch: float
    """The greatest of those patches' evidence over the root of its size."""


def check_agreement(
    disparity: Array,
    other_disparity: Array,
    view: Features,
    other: Features,
    sign: int,
    limits: tuple[int, int],
    width: int,
) -> Agreement:
    """Of the int16 map of a view whose pixel x matches x − `sign` · d."""
    low, high = limits
    states = np.full(disparity.shape, UNMATCHED, np.uint8)
    most = len(disparity) * width  # Only as many entries are touched as there are runs.
    runs = _Runs(*np.empty((5, most), np.int32), *np.empty((2, most), np.float32))
    evidence = np.zeros(high - low + 1)
    count = _find_runs(disparity, other_disparity, view.tones, other.tones, sign, width, states, runs)
    trusted = np.zeros_like(states)
    best_patch = _judge_patches(runs, count, states.ravel(), trusted.ravel(), low, evidence, PATCHES)
    return Agreement(states, trusted, evidence, best_patch)


def textured_pixels(view: Features, width: int) -> float:
    """Σ 2a² / (2a² + c) over the pixels that have data, from a sample of rows."""
    stride = len(view.tones) // _SAMPLED_ROWS + 1
    census, tones = (unpadded(part[::stride], width) for part in view)
    power = 2 * np.square(((tones >> 24) & 255).astype(np.float32) - MID_TONE)
    return stride * float((power / (power + BLANK_GRADIENT))[census >= 0].sum())


class _Runs(NamedTuple):
    """Stretches of a row that are agreed and have one disparity, joined into patches by a union-find forest."""

    starts: Array
    """Flat indices."""
    stops: Array
    disparities: Array
    parents: Array
    sizes: Array
    """Of the patch, at its root."""
    evidence: Array
    totals: Array
    """The patch's evidence, at its root."""


@inline
def _join_if_close(runs: _Runs, run: int, earlier: int) -> None:
    if abs(runs.disparities[run] - runs.disparities[earlier]) <= 1:
        root, other_root = find_root(runs.parents, run), find_root(runs.parents, earlier)
        runs.parents[max(root, other_root)] = min(root, other_root)


@kernel
def _find_runs(
    disparity: Array,
    other_disparity: Array,
    tones: Array,
    other_tones: Array,
    sign: int,
    width: int,
    states: Array,
    runs: _Runs,
) -> int:
    """Make the left-right check, and return the number of runs."""
    height, length = disparity.shape
    theta, blank = np.float32(MIN_CORRELATION), np.float32(BLANK_GRADIENT)
    count = 0
    row_first = 0
    for y in range(height):
        above, above_stop = row_first, count
        row_first = count
        values, other_values = disparity[y], other_disparity[y]
        row_tones, other_row_tones, row_states = tones[y], other_tones[y], states[y]
        x = PAD
        while x < PAD + width:
            value = values[x]
            start = x
            total = np.float32(0)
            while values[x] == value and value != NO_DISPARITY and PAD <= x - sign * value < PAD + width:
                here, there = np.uint64(x), np.uint64(x - sign * value)
                mismatch = abs(other_values[there] - value)
                if mismatch > 1:
                    break
                row_states[here] = mismatch
                a = np.float32(((row_tones[here] >> 24) & 255) - MID_TONE)
                b = np.float32(((other_row_tones[there] >> 24) & 255) - MID_TONE)
                power = a * a + b * b
                total += (a * b + a * b - theta * power) / (power + blank)
                x += 1
            if x == start:
                x += 1
                continue
            runs.starts[count], runs.stops[count] = y * length + start, y * length + x
            runs.disparities[count], runs.evidence[count], runs.parents[count] = value, total, count
            if count > row_first and runs.stops[count - 1] == runs.starts[count]:
                _join_if_close(runs, count, count - 1)
            while above < above_stop and runs.stops[above] + length <= runs.starts[count]:
                above += 1
            touching = above
            while touching < above_stop and runs.starts[touching] + length < runs.stops[count]:
                _join_if_close(runs, count, touching)
                touching += 1
            count += 1
    return count


@kernel
def _judge_patches(
    runs: _Runs, count: int, states: Array, trusted: Array, low: int, evidence: Array, rules: PatchRules
) -> float:
    """Mark the stray and trusted patches, sum the latter's evidence, and return `Agreement.best_patch`."""
    for run in range(count):  # A parent comes before its children.
        root = runs.parents[run] = runs.parents[runs.parents[run]]
        if root == run:
            runs.sizes[root] = 0
            runs.totals[root] = 0
        runs.sizes[root] += runs.stops[run] - runs.starts[run]
        runs.totals[root] += runs.evidence[run]
    best_patch = 0.0
    for run in range(count):
        root = runs.parents[run]
        if runs.totals[root] >= rules.trusted_evidence:
            evidence[runs.disparities[run] - low] += runs.evidence[run]
            trusted[runs.starts[run] : runs.stops[run]] = 1
            if root == run:
                best_patch = max(best_patch, runs.totals[root] / runs.sizes[root] ** 0.5)
            continue
        size = runs.sizes[root]
        if size < rules.min_pixels and runs.totals[root] < rules.small_evidence + rules.per_small_pixel * size:
            states[runs.starts[run] : runs.stops[run]] = STRAY
    return best_patch
