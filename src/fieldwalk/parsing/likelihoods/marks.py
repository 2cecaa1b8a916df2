"""What a fragment of a curve, or a point, gains over a plain region.

A region's filter responses have a tail that falls as a power, p(ρ) ∝ ρ^−(ν + 1), where ρ is a response over its usual
size. A mark may have any contrast, so its p(ρ) ∝ 1 / ρ. The log of their ratio is ν log ρ, plus a constant.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.profiles import Marks
from fieldwalk.parsing.proposals.ridges import LENGTH

_RIDGE_TAIL = 5.0  # ν
_RIDGE_EVEN_ODDS = 2.15  # The ρ at which the two densities are equal
_MAX_RIDGE_GAIN = 7.0  # A region has outliers too, such as the edges of things.
_BLOB_TAIL = 8.0
_BLOB_EVEN_ODDS = 5.0
_MAX_BLOB_GAIN = 12.0

_BROADEST = 5.0  # In blurs. What is broader is a plateau, and the filter that found it saw no flanks.
_PLATEAU_COST = 4.0  # For each blur beyond that

# A picture's curves tend to share a sign. Fragments vote for theirs with what they gain above the first.
_CLEAR_GAIN = 2.0
_PRIOR_VOTES = 10.0
_RARE_SIGN_COST = 3.0  # At most

# A region's surface can swell as gently as this, so a mark that is less sharp has that much less to explain.
_SHARP = 0.06
_MIN_SHARPNESS = 1e-3


def _strengths(marks: Marks) -> Array:
    """ρ, less the part that the region's surface explains."""
    return marks.ridges.strengths * (marks.sharpness / _SHARP).clip(_MIN_SHARPNESS, 1)


def _sizes(fragments: Marks) -> Array:
    """How much each fragment's evidence counts. A longer one has more pixels, but they are more alike."""
    return np.sqrt(fragments.ridges.lengths / LENGTH)


def ridge_surprises(fragments: Marks) -> Array:
    """The log likelihood ratio of each fragment's response, with no allowance for outliers."""
    return _sizes(fragments) * _RIDGE_TAIL * np.log(_strengths(fragments) / _RIDGE_EVEN_ODDS)


def fragment_gains(fragments: Marks) -> Array:
    """The log likelihood ratio of each fragment, as part of a curve."""
    sizes = _sizes(fragments)
    excess_widths = (fragments.widths / fragments.ridges.blurs - _BROADEST).clip(0)
    gains = np.minimum(ridge_surprises(fragments), sizes * _MAX_RIDGE_GAIN) - sizes * _PLATEAU_COST * excess_widths

    is_light = (fragments.ridges.signs > 0).astype(int)
    votes = np.bincount(is_light, (gains - _CLEAR_GAIN).clip(0), 2) + _PRIOR_VOTES
    sign_costs = _RARE_SIGN_COST * np.log(votes.max() / votes).clip(max=1)
    return gains - sizes * sign_costs[is_light]


def point_gains(points: Marks) -> Array:
    """The log odds of each blob as a point."""
    return np.minimum(_BLOB_TAIL * np.log(_strengths(points) / _BLOB_EVEN_ODDS), _MAX_BLOB_GAIN)
