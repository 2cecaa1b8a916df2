"""The local step of mean field: each pixel's distribution Q = softmax(log P + Σₘ gainsₘ messagesₘ).

Messages are float32 (kernels, pixels, channels), and gains and scales are float32 (kernels, pixels).
"""

from math import e, log2

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer
from fieldwalk.compute.functions import exp2
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH, lane_max, lane_numbers, lane_sum32, maximum, minimum, where
from fieldwalk.compute.memory import aligned_zeros, buffer, load_where, prefetch, store_where
from fieldwalk.compute.workers import WorkerPool, pieces

BINARY_PIXELS_PER_TASK = 2**16  # NumPy's temporaries stay in the second-level cache.
BATCH = 64  # Pixels updated at a time, so that their logits stay in the first-level cache.
ROWS_PER_TASK = 2**14  # Of sixteen classes: enough to be worth waking a thread for.
LOG2_E = log2(e)
MAX_LOGIT = float(np.finfo(np.float32).max)


@inline
def _sum_logits(
    log_probabilities: Array, messages: Array, gains: Array, first: int, count: int, logits: Buffer
) -> None:
    """Set row `group * BATCH + pixel` of `logits` to log P + Σₘ gainsₘ messagesₘ for a group of sixteen classes."""
    pixels, classes = log_probabilities.shape
    for label in range(0, classes, WIDTH):
        in_use = lane_numbers() < classes - label
        rows = logits + label // WIDTH * BATCH
        for pixel in range(count):
            unary = load_where(log_probabilities, (first + pixel) * classes + label, in_use)
            prefetch(buffer(log_probabilities, (first + BATCH + pixel) * classes + label))
            # Finite logits cannot make NaN: a pixel that forbids every class gets equal probabilities.
            rows[pixel] = where(in_use, minimum(maximum(unary, -MAX_LOGIT), MAX_LOGIT), -np.inf)
        for term in range(len(messages)):
            start = term * pixels + first
            term_gains = gains[term, first:]
            for pixel in range(count):
                prefetch(buffer(messages, (start + BATCH + pixel) * classes + label))
                rows[pixel] += load_where(messages, (start + pixel) * classes + label, in_use) * term_gains[pixel]


@inline
def _exponentiate(logits: Buffer, groups: int, count: int, reciprocals: Array) -> None:
    """Replace logits by exp(logit − the pixel's largest), and set `reciprocals` to one over each pixel's sum."""
    for pixel in range(count):
        largest = logits[pixel]
        for group in range(1, groups):
            largest = maximum(largest, logits[group * BATCH + pixel])
        reciprocals[pixel] = lane_max(largest)
    for group in range(groups):
        rows = logits + group * BATCH
        for pixel in range(count):
            rows[pixel] = exp2((rows[pixel] - reciprocals[pixel]) * LOG2_E)
    for pixel in range(count):
        total = logits[pixel]
        for group in range(1, groups):
            total += logits[group * BATCH + pixel]
        reciprocals[pixel] = lane_sum32(total)
    for pixel in range(0, count, WIDTH):
        buffer(reciprocals, pixel)[0] = 1.0 / buffer(reciprocals, pixel)[0]


@kernel
def _update_pixels(
    log_probabilities: Array,
    messages: Array,
    gains: Array,
    scales: Array,
    out: Array,
    start: int,
    stop: int,
    workspace: Array,
    reciprocals: Array,
) -> None:
    pixels, classes = log_probabilities.shape
    logits = buffer(workspace, 0)
    for first in range(start, stop, BATCH):
        count = min(BATCH, stop - first)
        _sum_logits(log_probabilities, messages, gains, first, count, logits)
        _exponentiate(logits, len(workspace), count, reciprocals)
        for term in range(len(out)):
            term_scales = scales[term, first:]
            for label in range(0, classes, WIDTH):
                in_use = lane_numbers() < classes - label
                rows = logits + label // WIDTH * BATCH
                for pixel in range(count):
                    scaled = rows[pixel] * (reciprocals[pixel] * term_scales[pixel])
                    store_where(out, (term * pixels + first + pixel) * classes + label, in_use, scaled)


class Marginals:
    """Marginals over any number of classes. A message has a channel for each."""

    def __init__(self, log_probabilities: Array, pool: WorkerPool) -> None:
        self._log_probabilities = log_probabilities
        self._pool = pool
        self.channels = log_probabilities.shape[1]

    def update(self, messages: Array, gains: Array, scales: Array, out: Array) -> None:
        """Set each outₘ to scalesₘ Q. `out` may be `messages`."""
        unary = self._log_probabilities
        groups = -(-self.channels // WIDTH)

        def update(task: slice) -> None:
            workspace = aligned_zeros((groups, BATCH, WIDTH))
            reciprocals = np.ones(BATCH, np.float32)
            _update_pixels(unary, messages, gains, scales, out, task.start, task.stop, workspace, reciprocals)

        self._pool.map(update, pieces(len(unary), max(BATCH, ROWS_PER_TASK // groups)))

    def probabilities(self, messages: Array, gains: Array, valid: Array) -> Array:
        """Q (pixels, classes), and 0 where not `valid`."""
        out = np.empty((1, *self._log_probabilities.shape), np.float32)
        self.update(messages, gains, valid.astype(np.float32).reshape(1, -1), out)
        return out[0]


class BinaryMarginals:
    """Marginals over two classes. Only the log odds matter, so a message has one channel: Q(1) − Q(0)."""

    channels = 1

    def __init__(self, log_probabilities: Array, pool: WorkerPool) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            self._log_odds = log_probabilities[:, 1] - log_probabilities[:, 0]
        self._log_odds[np.isnan(self._log_odds)] = 0
        self._pool = pool
        self._tasks = pieces(len(log_probabilities), BINARY_PIXELS_PER_TASK)

    def update(self, messages: Array, gains: Array, scales: Array, out: Array) -> None:
        """Set each outₘ to scalesₘ (Q(1) − Q(0)). `out` may be `messages`."""

        def update(task: slice) -> None:
            difference = np.tanh(self._sum_log_odds(messages, gains, task) / 2)
            np.multiply(scales[:, task], difference, out=out[:, task, 0])

        self._pool.map(update, self._tasks)

    def probabilities(self, messages: Array, gains: Array, valid: Array) -> Array:
        """Q (pixels, 2), and 0 where not `valid`."""
        out = np.empty((len(valid), 2), np.float32)

        def fill(task: slice) -> None:
            log_odds = self._sum_log_odds(messages, gains, task)
            with np.errstate(over="ignore"):
                out[task, 0] = valid[task] / (1 + np.exp(log_odds))
                out[task, 1] = valid[task] / (1 + np.exp(-log_odds))

        self._pool.map(fill, self._tasks)
        return out

    def _sum_log_odds(self, messages: Array, gains: Array, task: slice) -> Array:
        log_odds = self._log_odds[task]
        for message, gain in zip(messages, gains):
            log_odds = log_odds + gain[task] * message[task, 0]
        return log_odds
