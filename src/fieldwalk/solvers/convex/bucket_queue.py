"""A queue of sites by rough priority: the highest bucket first, and first in, first out within a bucket."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline

# A priority's bucket is the exponent of its float32, so there is one for each octave.
_BUCKET_SHIFT = 23
_N_BUCKETS = 2**8
_NONE = -1


class BucketQueue(NamedTuple):
    firsts: Array
    lasts: Array
    """The two ends of each bucket's list."""
    nexts: Array
    """The site after each in its list. A site is in the queue at most once."""
    top: Array
    """One entry: a bucket above which all are empty."""


def bucket_queue(n_sites: int) -> BucketQueue:
    firsts, lasts = np.full((2, _N_BUCKETS), _NONE, np.int32)
    return BucketQueue(firsts, lasts, nexts=np.empty(n_sites, np.int32), top=np.zeros(1, np.int64))


@inline
def enqueue(queue: BucketQueue, site: int, priority: float) -> None:
    """`priority` must be positive."""
    bucket = np.float32(priority).view(np.int32) >> _BUCKET_SHIFT
    queue.nexts[site] = _NONE
    if queue.firsts[bucket] == _NONE:
        queue.firsts[bucket] = site
    else:
        queue.nexts[queue.lasts[bucket]] = site
    queue.lasts[bucket] = site
    queue.top[0] = max(queue.top[0], bucket)


@inline
def dequeue(queue: BucketQueue) -> int:
    """The queue must not be empty."""
    while queue.firsts[queue.top[0]] == _NONE:
        queue.top[0] -= 1
    site = np.int64(queue.firsts[queue.top[0]])
    queue.firsts[queue.top[0]] = queue.nexts[site]
    return site  # type: ignore[return-value]


#
#
