"""The result of `cutout`, and its update from other strokes."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.display.panels import Panel, confidence_panel, displayable
from fieldwalk.display.result import Displayed
from fieldwalk.inference.minimising.search import Search, Solution
from fieldwalk.models.contrast import contrast
from fieldwalk.models.grid import Grid
from fieldwalk.models.pairwise import Potts
from fieldwalk.tasks.cutout import confidence
from fieldwalk.tasks.cutout.marks import BACKGROUND, OBJECT, read_scribbles
from fieldwalk.tasks.cutout.problem import Answer, Problem
from fieldwalk.tasks.deadline import reduced_answer

TITLE = "cutting out"

_MODEL_SMOOTHNESS = 1  # In nats
_MIN_PROBABILITY = 1e-6
_MIN_SUPPORT = 0.3
_MAX_NAMED_CLASSES = 8  # In a warning


@dataclass(frozen=True, repr=False)
class Cutout(Displayed):
    """What `cutout` returns.

    Attributes
    ----------
    labels : ndarray
        The class of each pixel, in the scribbles' own numbers, or −1 at no data. From a box, 1 is the object and 0
        the rest. If the strokes are on objects only, 0 is the background.
    stopped : str
        "converged", or "time_limit" if time ran short.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.repeat([[0.2, 0.2, 0.2, 0.8, 0.8, 0.8]], 4, axis=0)
    >>> scribbles = np.repeat([[5, 0, 0, 0, 0, 9]], 4, axis=0)
    >>> result = fw.cutout(image, scribbles)
    >>> result.labels[0].tolist()
    [5, 5, 5, 9, 9, 9]
    >>> bool((result.confidence[result.marked] == 1).all())
    True
    """

    labels: Array
    stopped: str
    _problem: Problem
    _answer: Answer

    def update(
        self,
        scribbles: ArrayLike | None,
        *,
        threads: int | None = None,
        time_limit: float | None = None,
        progress: bool = False,
    ) -> Cutout:
        """Cut the same picture from other strokes, with the same box, mask and spacing. This result stays as it is.

        The picture is not prepared again, and small objects with no changed stroke near them are not cut again.

        Parameters
        ----------
        scribbles : array_like of whole numbers
            All the strokes, as in `cutout`. Any may have been added, changed or erased.
        threads, time_limit, progress
            As in `cutout`.

        Returns
        -------
        Cutout
            The new labels and their confidence.

        Examples
        --------
        >>> import numpy as np
        >>> import fieldwalk as fw
        >>> image = np.repeat([[0, 0, 0, 5, 5, 5, 9, 9, 9]], 4, axis=0)
        >>> scribbles = np.repeat([[1, 0, 0, 0, 0, 0, 0, 0, 2]], 4, axis=0)
        >>> first = fw.cutout(image, scribbles)
        >>> scribbles[:, 4] = 3
        >>> first.update(scribbles).labels[0].tolist()
        [1, 1, 1, 3, 3, 3, 2, 2, 2]
        """
        with Run(TITLE, time_limit, 0, threads, progress) as run:
            problem = self._problem
            marks, valid = read_scribbles(scribbles, problem.has_data)
            if valid is self.valid or np.array_equal(valid, self.valid):
                answer = problem.solve(marks, run, self._answer)
            else:
                problem = replace(problem, valid=valid)
                answer = problem.solve(marks, run)
            stopped = run.warn_if_cut_short(reduced_answer(answer.reduction))
            return finished(problem, answer, stopped)

    @property
    def picture(self) -> Array:
        """The image in float32, with channels last, and NaN at no data."""
        return self._problem.picture.values

    @property
    def valid(self) -> Array:
        """False where there is no data."""
        return self._problem.valid

    @property
    def codes(self) -> Array:
        """The classes' numbers, in rising order."""
        return self._answer.patch.codes

    @property
    def block_shape(self) -> tuple[int, ...]:
        """All ones, unless a time limit left the answer in blocks of pixels of this shape."""
        answer = self._answer
        return tuple(answer.patch.coarsening.block_shape) if answer.reduction > 1 else (1,) * self.labels.ndim

    @cached_property
    def marked(self) -> Array:
        """The pixels whose class was given: those under a stroke, or outside the box."""
        box = self._problem.box
        marked = np.zeros(self.labels.shape, bool)
        if box is not None:
            marked |= self.valid
            marked[box] = False
        marked[tuple(self._answer.marks.places)] = True
        return marked

    @cached_property
    def confidence(self) -> Array:
        """The probability that each label is right, worked out on first use. It is 0 at no data."""
        probabilities = np.ones(self.labels.shape, np.float32)
        probabilities[self._answer.window] = confidence.of_patch(self._answer.patch)
        probabilities[self.marked] = 1
        probabilities *= self.valid
        return probabilities

    @cached_property
    def model(self) -> Grid:
        """A contrast-sensitive Potts field whose costs are those of the `confidence`, built on first use.

        It is for work that starts from this answer. Its labels number the `codes` from 0.
        """
        right = self.confidence[..., None]
        wrong = np.maximum((1 - right) / max(len(self.codes) - 1, 1), _MIN_PROBABILITY)
        is_label = self.labels[..., None] == self.codes
        costs = -np.log(np.where(is_label, np.maximum(right, wrong), wrong))
        costs[self.marked[..., None] & ~is_label] = np.inf
        weights = contrast(self.picture, channel_axis=-1)
        return Grid(costs, Potts(_MODEL_SMOOTHNESS), weights=weights, mask=self.valid, spacing=self._problem.spacing)

    @cached_property
    def solution(self) -> Solution:
        """The labels in `model`, and their energy."""
        search = Search(self.model, Run(TITLE, None, 0, 1, progress=False), None)
        search.offer(self.model.pack(self._indices()))
        return search.solution(self.stopped)

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        return {"classes": len(self.codes), "shape": self.labels.shape, "stopped": self.stopped}

    def panels(self) -> list[Panel]:
        from fieldwalk.display.colours import label_colours

        labels = self._indices()
        shown = displayable(self.picture)
        paint = label_colours().take(labels[self.marked], axis=0, mode="wrap") / 255
        opacity = 0.7
        shown[self.marked] = (1 - opacity) * shown[self.marked] + opacity * paint
        return [
            Panel("Picture and marks", shown, "picture"),
            Panel("Labels", labels, "labels"),
            confidence_panel(self.confidence),
        ]

    def _indices(self) -> Array:
        return np.where(self.valid, self.codes.searchsorted(self.labels), -1)


def finished(problem: Problem, answer: Answer, stopped: str) -> Cutout:
    """The result, with a warning if it is empty. Call it from the public function."""
    result = Cutout(problem.labels(answer), stopped, problem, answer)
    if problem.box is not None:
        n_marked = np.count_nonzero(answer.marks.within(problem.box).numbers == OBJECT)
        if (
            np.count_nonzero(result.labels[problem.box] == OBJECT) == n_marked
            or not answer.patch.groups.support > _MIN_SUPPORT
        ):
            warnings.warn("cutout found no object in the box; draw it closer, or add a stroke of 1", stacklevel=3)
    elif empty := _empty_classes(answer):
        named = ", ".join(f"{code:g}" for code in empty[:_MAX_NAMED_CLASSES]) + " ..." * (
            len(empty) > _MAX_NAMED_CLASSES
        )
        warnings.warn(f"cutout found nothing beyond the strokes of class {named}", stacklevel=3)
    return result


def _empty_classes(answer: Answer) -> list[Any]:
    """The classes that have no unmarked pixel, if there is any."""
    patch = answer.patch
    marks = answer.marks.within(answer.window)
    if len(marks.numbers) == np.count_nonzero(answer.scene.valid):
        return []
    # A class with many more blocks than strokes needs no count of its pixels.
    n_blocks = np.bincount(patch.labels.ravel(), minlength=len(patch.codes))
    n_marked = np.bincount(patch.codes.searchsorted(marks.numbers), minlength=len(patch.codes))
    if (n_blocks > n_marked).all() and not patch.zooms:
        return []
    pixels = patch.pixels
    n_pixels = -np.bincount(pixels[tuple(marks.places)], minlength=len(patch.codes))
    for part in np.array_split(pixels.ravel(), pixels.size // 2**16 + 1):
        n_pixels += np.bincount(part, minlength=len(patch.codes))
    return patch.codes[(n_pixels == 0) & (patch.codes != BACKGROUND)].tolist()
