"""The result of a task whose answer is that of one field."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.display.result import Displayed
from fieldwalk.inference.minimising.search import Solution
from fieldwalk.models.model import Model
from fieldwalk.tasks.pictures import on_pixels


class Sampling(NamedTuple):
    """How to draw the samples behind a result's `confidence`, which is worked out after the call has returned."""

    seed: Any
    threads: int | None

    @classmethod
    def after(cls, run: Run, threads: int | None) -> Sampling:
        """Take the seed from the run's generator, so that the call's seed fixes the confidence too."""
        return cls(seed=run.random.integers(2**63), threads=threads)


def with_reason(solution: Solution, stopped: str) -> Solution:
    """`solution`, which says "time_limit" if its task does."""
    return replace(solution, stopped=stopped) if stopped == "time_limit" else solution


@dataclass(frozen=True, repr=False)
class Result(Displayed):
    """A task's result. Each kind also has `confidence`, the probability that each pixel's answer is right.

    Attributes
    ----------
    model : Grid
        The field that was minimised last.
    solution : Solution
        That minimisation.
    valid : ndarray of bool
        False at the pixels that have no data.
    stopped : str
        "converged", or "time_limit" if time ran short.
    block_shape : tuple of int
        The pixels that each site of `model` stands for, along each axis. Only a time limit makes that more than 1.
    """

    model: Model
    solution: Solution
    sampling: Sampling
    valid: Array
    stopped: str
    block_shape: tuple[int, ...]

    def _on_pixels(self, values: Array, no_data: float) -> Array:
        """`values`, which has one for each site of the model, at each pixel."""
        return on_pixels(values, self.block_shape, self.valid, no_data)

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        return {
            "shape": self.valid.shape,
            "energy": self.solution.energy,
            "lower_bound": self.solution.lower_bound,
            "stopped": self.stopped,
        }
