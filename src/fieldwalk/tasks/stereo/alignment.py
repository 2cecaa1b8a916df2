"""What one level's matches say about the next: how the views' exposures differ, and how far their rows are offset.

The offset is a + b·x + c·y rows, which allows for a camera that is slightly tilted, rolled or zoomed. It is fitted to
Lucas and Kanade's estimates in small windows.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.tasks.stereo.agreement import CLOSE
from fieldwalk.tasks.stereo.features import Features
from fieldwalk.tasks.stereo.filling import Side
from fieldwalk.tasks.stereo.layout import PAD

_SAMPLED_PIXELS = 2500
_MAX_WINDOWS = 400
_REACH = 3  # Of a window
_MIN_WINDOWS = 20  # With fewer, no offset is measured.
_MIN_VARIANCE = 0.01  # Of a window's estimate, in squared rows, however clear its texture
_OUTLIER_DEVIATIONS = 2.0
_REWEIGHTINGS = 3
_TILT_DEVIATION = 0.5  # In rows: the prior on how much the offset changes from the picture's middle to its side


def sampled_matches(left: Side) -> Array:
    """(3, matches): the rows, left columns and right columns of some evenly scattered matched pixels."""
    agreed = np.flatnonzero(left.states <= CLOSE)
    agreed = agreed[:: len(agreed) // _SAMPLED_PIXELS + 1]
    rows, columns = np.divmod(agreed, left.states.shape[1])
    return np.array([rows, columns - PAD, columns - PAD - left.disparity.ravel()[agreed]])


def remaining_offset(matches: Array, left: Features, right: Features, width: int) -> Array:
    """(a, b, c): how many rows lower the matches lie in the right view, at its pixel (y, x)."""
    matches = np.ascontiguousarray(matches[:, :: matches.shape[1] // _MAX_WINDOWS + 1])
    estimates = np.zeros((2, matches.shape[1]))
    _estimate_offsets(left, right, width, matches, estimates)
    offsets, precisions = estimates
    if np.count_nonzero(precisions) < _MIN_WINDOWS:
        return np.zeros(3)

    # Places are measured from the middle in half widths, so that one prior suits both slopes.
    middle = np.array([width, len(left.census)]) / 2
    design = np.vstack([np.ones(len(offsets)), (matches[[2, 0]] - middle[:, None]) / middle[0]])
    prior = np.diag([0, _TILT_DEVIATION**-2, _TILT_DEVIATION**-2])
    weights = precisions
    for _ in range(_REWEIGHTINGS):
        fitted = np.linalg.solve((design * weights) @ design.T + prior, design @ (weights * offsets))
        weights = precisions / (1 + precisions * (offsets - fitted @ design) ** 2 / _OUTLIER_DEVIATIONS**2)
    slopes = fitted[1:] / middle[0]
    return np.array([fitted[0] - slopes @ middle, *slopes])


def largest_offset(offset: Array, shape: tuple[int, ...]) -> float:
    """In rows, anywhere in a picture."""
    height, width = shape
    return max(abs(offset[0] + offset[1] * x + offset[2] * y) for x in (0, width) for y in (0, height))


def at_twice_the_size(offset: Array) -> Array:
    """The same offset at the next finer level, where a pixel at x was at (x − ½) / 2."""
    constant, per_column, per_row = offset
    return np.array([2 * constant - (per_column + per_row) / 2, per_column, per_row])


@inline
def _grey(tones: Array, y: int, x: int) -> float:
    word = tones[y, PAD + x]
    return ((word & 255) + ((word >> 8) & 255) + ((word >> 16) & 255)) / 3


@kernel
def _estimate_offsets(left: Features, right: Features, width: int, matches: Array, estimates: Array) -> None:
    """Regress each window's difference r on its slopes p along the row and q down the column, and on a constant."""
    height = len(left.census)
    count = (2 * _REACH + 1) ** 2
    for match in range(matches.shape[1]):
        y, x, other_x = matches[0, match], matches[1, match], matches[2, match]
        if min(y, x, other_x) <= _REACH or max(y - height, x - width, other_x - width) >= -_REACH - 1:
            continue
        p_sum = q_sum = r_sum = pp = pq = qq = pr = qr = rr = 0.0
        has_data = True
        for row in range(y - _REACH, y + _REACH + 1):
            for across in range(-_REACH, _REACH + 1):
                here, there = x + across, other_x + across
                has_data &= (left.census[row, PAD + here] | right.census[row, PAD + there]) >= 0
                p = _grey(left.tones, row, here + 1) - _grey(left.tones, row, here - 1)
                p = (p + _grey(right.tones, row, there + 1) - _grey(right.tones, row, there - 1)) / 4
                q = _grey(left.tones, row + 1, here) - _grey(left.tones, row - 1, here)
                q = (q + _grey(right.tones, row + 1, there) - _grey(right.tones, row - 1, there)) / 4
                r = _grey(left.tones, row, here) - _grey(right.tones, row, there)
                p_sum, q_sum, r_sum = p_sum + p, q_sum + q, r_sum + r
                pp, pq, qq = pp + p * p, pq + p * q, qq + q * q
                pr, qr, rr = pr + p * r, qr + q * r, rr + r * r
        # Take out the constant, and then p. The 1s stand for the rounding of tones, and keep blank windows finite.
        pp, pq, qq = pp - p_sum * p_sum / count + 1, pq - p_sum * q_sum / count, qq - q_sum * q_sum / count
        pr, qr, rr = pr - p_sum * r_sum / count, qr - q_sum * r_sum / count, rr - r_sum * r_sum / count
        qq, qr, rr = qq - pq * pq / pp + 1, qr - pq * pr / pp, rr - pr * pr / pp
        if has_data:
            noise = max(rr - qr * qr / qq, 0) / count + 1
            estimates[0, match] = qr / qq
            estimates[1, match] = 1 / (noise / qq + _MIN_VARIANCE)
