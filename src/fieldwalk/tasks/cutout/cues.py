"""What strokes and a box share: how a change of colour slows a walk and lengthens a path."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.cutout.lattice import Lattice
from fieldwalk.tasks.cutout.scene import Blocks, relative_squares, sampled_steps
from fieldwalk.tasks.cutout.walker import Walk

FIRST_BLUR = 0.7  # Of the histograms, in units of the noise. Strokes are a small sample of a class.
CLASS_SIGMA = 0.7  # In blocks: the blur of the classes' likelihoods, against noise

# Of a step on which nothing changes, by the number of axes. A typical change of colour adds 1.
_FLAT_LENGTH = {2: 0.35, 3: 0.75}
_CLASS_CONTRAST_WEIGHT = 0.5  # Of a change in the likely class, beside one in colour
_MIN_CONDUCTANCE = 3e-3  # What is left across the sharpest border
_LEAK = 6  # From the frame to the world outside, in mean conductances over the picture's length


class Prior(NamedTuple):
    """What is believed of the blocks before their colours are refitted."""

    log_odds: Array
    """(classes, *shape), up to a constant at each block."""
    outlier_shares: Array
    """The share of each class that may have any colour."""
    background: int
    """The class that may have pieces which no stroke reaches."""


def path_lengths(blocks: Blocks) -> Lattice:
    """A step's length grows as the square of its change in colour, so one border outweighs much texture."""
    flat = _FLAT_LENGTH[len(blocks.shape)]
    lengths = [flat * length + contrast for length, contrast in zip(blocks.spacing, blocks.soft_contrasts)]
    return Lattice.of(lengths, absent=np.inf)


def class_probabilities(log_likelihoods: Array) -> Array:
    likelihoods = np.exp(log_likelihoods)
    return likelihoods / likelihoods.sum(axis=0)


def colour_separation(probabilities: Array, members: Array) -> float:
    """How well colour alone tells the classes' `members` apart: 0 at chance, and 1 if it is certain."""
    chance = 1 / len(members)
    rights = [own_probabilities[own].mean() for own_probabilities, own in zip(probabilities, members) if own.any()]
    return max(float(np.mean(rights) - chance) / (1 - chance), 0) if len(rights) > 1 else 0.0


def walk_on(
    blocks: Blocks, probabilities: Array, absorbing: Array, inner_leaks: Array | float = 0
) -> tuple[Walk, Array]:
    """A walk that seldom crosses a change of colour or of the classes' `probabilities`, and its leaks at the frame.

    The conductance falls as a power and not exponentially, so faint borders count beside those of bone or air. The
    `inner_leaks` are in mean conductances.
    """
    class_squares = blocks.squared_steps(blocks.blurred(probabilities, CLASS_SIGMA))
    steps = sampled_steps(class_squares)
    class_contrasts = relative_squares(class_squares, unit=float(steps.mean()) if steps.any() else 1.0)
    conductances = [
        (1 / np.square(1 + colour + _CLASS_CONTRAST_WEIGHT * change) + _MIN_CONDUCTANCE) / length**2
        for colour, change, length in zip(blocks.sharp_contrasts, class_contrasts, blocks.spacing)
    ]
    longest = int(np.argmax(np.multiply(blocks.shape, blocks.spacing)))
    mean_conductance = float(conductances[longest].mean()) if conductances[longest].size else 1.0
    leaks = blocks.frame * (_LEAK * mean_conductance / blocks.shape[longest])
    return Walk(conductances, absorbing, leaks + inner_leaks * mean_conductance), leaks
