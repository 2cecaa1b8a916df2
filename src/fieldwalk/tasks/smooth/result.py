"""What `smooth` returns for arrays in memory."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.display.panels import Panel
from fieldwalk.display.result import Displayed
from fieldwalk.imaging.tiling import whole
from fieldwalk.inference.minimising.search import Solution, Trace
from fieldwalk.models.grid import Grid
from fieldwalk.tasks.smooth.answer import Answer
from fieldwalk.tasks.smooth.in_memory import InMemory, MeanFieldTiles
from fieldwalk.tasks.smooth.plan import Plan
from fieldwalk.tasks.smooth.review import Review, combine, review
from fieldwalk.tasks.smooth.scene import Scene


def plan_facts(plans: list[Plan]) -> dict[str, Any]:
    """What was chosen, as the mean over a batch."""
    facts = {"classes": len(plans[0].reader.codes), "weight": float(np.mean([plan.weight for plan in plans]))}
    errors = [plan.errors for plan in plans if plan.errors is not None and not plan.options.minimises]
    if errors:
        facts["speckle"] = float(np.mean([each.speckle for each in errors]))
        facts["window"] = float(np.mean([each.window * (each.speckle > 0) for each in errors]))
        facts["blur"] = float(np.mean([each.blur for each in errors]))
    return facts | {"shape": plans[0].reader.shape}


class Smoothed(Displayed):
    """What `smooth` returns. Its maps are xarray's if the scores were.

    Attributes
    ----------
    labels : ndarray
        The class of each pixel. For scores that is its index, and −1 where there is no data. For a label map it is
        the caller's own code, and pixels with no data keep theirs.
    classes : ndarray
        The code of each class, in the order of `probabilities`.
    weight : float
        The weight that was given, or the one that would smooth about as much as the default did. For a batch, it is
        the mean.
    stopped : str
        "converged", or "time_limit" if the work was cut short.
    """

    def __init__(self, scene: Scene, plans: list[Plan], answers: list[Answer], stopped: str, threads: int) -> None:
        self._scene = scene
        self._plans = plans
        self._answers = answers
        self._threads = threads
        self.classes = plans[0].reader.codes
        self.weight = plan_facts(plans)["weight"]
        self.stopped = stopped
        self.labels = scene.as_pixels([self._coded(*pair) for pair in zip(plans, answers)], "labels")

    def _backend(self, scene: Scene | None = None) -> InMemory:
        return InMemory((scene or self._scene).arrays, WorkerPool(self._threads))

    def _coded(self, plan: Plan, answer: Answer) -> Array:
        original = self._backend().parts(plan.reader, whole(plan.reader.shape)).scores
        labels = plan.reader.coded(answer.labels, original)
        masked = plan.reader.kind == "labels" and np.ma.isMaskedArray(self._scene.arrays.scores)
        return np.ma.array(labels, mask=answer.labels < 0) if masked else labels

    @cached_property
    def _with_probabilities(self) -> list[Answer]:
        """Neither the minimiser nor a dropped step gives any, so those answers take the default model's."""
        answers = []
        for plan, answer in zip(self._plans, self._answers):
            if answer.probabilities is None:
                backend = self._backend()
                posterior = MeanFieldTiles(plan.with_errors(backend, backend.pool), backend).solve()
                answer = answer._replace(probabilities=posterior.probabilities)
            answers.append(answer)
        return answers

    @cached_property
    def probabilities(self) -> Any:
        """The calibrated probability of every class, laid out as the scores were, or last for a label map.

        They are 0 where there is no data. One class's scores give that class's alone, with NaN for no data.
        """
        return self._scene.as_scores([answer.probabilities for answer in self._with_probabilities], self.classes)

    @cached_property
    def confidence(self) -> Any:
        """The probability of each pixel's label, and 0 where there is no data."""
        return self._scene.as_pixels([answer.confidence() for answer in self._with_probabilities], "confidence")

    @property
    def valid(self) -> Any:
        """False where there is no data."""
        return self._scene.as_pixels([answer.before >= 0 for answer in self._answers], "valid")

    @cached_property
    def model(self) -> Grid:
        """The nearest-neighbour field at `weight`, which the default does not minimise. A batch has none."""
        if len(self._plans) > 1:
            raise AttributeError("a batch has no one model; smooth its pictures one at a time")
        plan = self._plans[0].with_potts(self._backend())
        assert plan.potts is not None
        return plan.potts.model(self._backend().patch(plan.reader), self._answers[0].before, plan.keep)

    @cached_property
    def solution(self) -> Solution:
        """The minimisation of `model`. If there was none, it holds the labels and their energy, with no bound."""
        model = self.model
        answer = self._answers[0]
        if answer.solution is not None:
            return answer.solution
        energy = model.energy(answer.labels)
        trace = Trace(np.zeros(1), np.zeros(1, int), np.array([energy]), np.array([-np.inf]))
        return Solution(answer.labels.astype(np.int32), energy, None, trace, self.stopped)

    def review(self, truth: ArrayLike | None = None) -> Review:
        """Compare the map before and after smoothing.

        Parameters
        ----------
        truth : array_like of class codes, optional
            −1 where unknown.

        Returns
        -------
        Review
            Each class's area, and with a truth the accuracy and each class's intersection over union.

        Examples
        --------
        >>> import numpy as np
        >>> import fieldwalk as fw
        >>> speck = np.zeros((9, 9), int)
        >>> speck[4, 4] = 1
        >>> fw.smooth(labels=speck).review().areas.tolist()
        [[80, 1], [81, 0]]
        """
        scene = self._scene.with_map("truth", truth)
        reviews = []
        for plan, answer in zip(self._plans, self._with_probabilities):
            reader = plan.reader.with_inputs_of(scene.reader)
            parts = self._backend(scene).parts(reader, whole(reader.shape))
            true_classes = reader.true_classes(parts, answer.before >= 0)
            reviews.append(review(self.classes, answer, reader.guide_planes(parts), true_classes))
        return combine(reviews, reviews[0].maps, self.summary())

    def summary(self) -> dict[str, Any]:
        changed = sum(np.count_nonzero(answer.labels != answer.before) for answer in self._answers)
        valid = sum(np.count_nonzero(answer.before >= 0) for answer in self._answers)
        facts = plan_facts(self._plans) | {"changed": float(changed / max(valid, 1))}
        solutions = [answer.solution for answer in self._answers if answer.solution is not None]
        if len(solutions) == 1:
            facts |= {"energy": solutions[0].energy, "lower_bound": solutions[0].lower_bound}
        return facts | {"stopped": self.stopped}

    def panels(self) -> list[Panel]:
        return self.review().panels()
