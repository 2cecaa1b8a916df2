"""The public call, which checks the examples and chooses an estimator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.punctuality import punctual, unless_overdue
from fieldwalk.compute.run import Run
from fieldwalk.inference.learning.complete import maximize_likelihood, maximize_pseudo_likelihood
from fieldwalk.inference.learning.examples import Example, check_model
from fieldwalk.inference.learning.family import CostFamily
from fieldwalk.inference.learning.partial import fit_with_hidden_sites
from fieldwalk.models.model import Model


@dataclass(frozen=True)
class Fit:
    """What `fit` returns.

    Attributes
    ----------
    pairwise : Potts, Linear, Quadratic or ndarray
        The learned cost, of the kind that the models had. A table's minimum is 0. If time ran out, it is the latest
        estimate, or the first model's own cost if there was none yet.
    stopped : str
        "converged" or "time_limit". With unknown labels it may also be "max_steps", if the estimate had not settled,
        or "undetermined", if the known labels say too little about the cost or about some entry of a table.
    """

    pairwise: Any
    stopped: str


def fit(
    models: Model | Sequence[Model],
    labellings: ArrayLike | Sequence[ArrayLike],
    method: str = "pseudo-likelihood",
    *,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Fit:
    """Learn the pairwise cost under which each labelling is a likely draw from its model, at temperature 1.

    The models' own pairwise cost says only what kind to learn: the weight of a `Potts`, `Linear` or `Quadratic`
    cost, or every entry of a table. Their unary costs and edge weights are taken as they are.

    Parameters
    ----------
    models : Grid or Graph, or a sequence of them
    labellings : array_like, or one for each model
        The true labels. −1, NaN and a masked array's mask mean "unknown". Unknown sites stay in the model as hidden
        variables. Which sites are unknown must not depend on their labels.
    method : {"pseudo-likelihood", "likelihood"}
        The first [1]_ fits each known label to its neighbours, and samples only the unknown ones. The second [2]_
        maximises the marginal likelihood of the known labels: it starts from the first, is slower, and makes better use
        of few data.
    seed, threads, time_limit, progress
        As in `minimize`.

    Returns
    -------
    Fit
        The cost, and why the search stopped.

    Raises
    ------
    ValueError
        If a labelling has no known label or a forbidden one, or the models differ in their kind of cost.

    References
    ----------
    .. [1] J. Besag, "Statistical analysis of non-lattice data", The Statistician 24, 1975.
    .. [2] L. Younes, "Parametric inference for imperfectly observed Gibbsian fields", Probability Theory and Related
       Fields 82, 1989.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> rng = np.random.default_rng(0)
    >>> unary = rng.uniform(0, 3, (150, 150, 3))
    >>> truth = fw.sample(fw.Grid(unary, fw.Potts(0.7)), "scanline", sweeps=1000, keep=1, seed=0).draws[0, 0]
    >>> points = np.where(rng.random(truth.shape) < 0.2, truth, -1)
    >>> learned = fw.fit(fw.Grid(unary, fw.Potts(1)), points)
    >>> round(learned.pairwise.weight, 1), learned.stopped
    (0.7, 'converged')
    """
    if method not in ("pseudo-likelihood", "likelihood"):
        raise ValueError(f'method must be "pseudo-likelihood" or "likelihood", not {method!r}')
    given: Any = labellings if isinstance(models, Iterable) else [labellings]
    models = list(models) if isinstance(models, Iterable) else [models]
    if not models or len(models) != len(given):
        raise ValueError(f"fit needs one labelling for each model, not {len(given)} for {len(models)}")

    with Run("fitting", time_limit, seed, threads, progress) as run, punctual(run):
        costs = [_own_cost(models[0])]
        try:
            return unless_overdue(run, _fit, models, given, method == "likelihood", run, costs.append)
        except OutOfTime:
            return Fit(costs[-1], "time_limit")


def _own_cost(model: Model) -> Any:
    """The model's pairwise cost, or that of its first offset."""
    check_model(model)
    pairwise = model.arguments()["pairwise"]
    return next(iter(pairwise.values())) if isinstance(pairwise, dict) else pairwise


def _fit(models: list[Model], labellings: Any, use_likelihood: bool, run: Run, publish: Callable[[Any], None]) -> Fit:
    """`fit`, which hands each cost that it reaches to `publish`, in case time runs out during the next step."""
    examples = []
    for model, labelling in zip(models, labellings):
        examples.append(Example(model, labelling))
        if run.overdue():
            raise OutOfTime
    if not any(len(example.edges) for example in examples):
        raise ValueError("the models have no edges to learn from, or only one label")
    family = CostFamily(examples)

    def on_step(parameters: Array) -> None:
        publish(family.cost(parameters))

    if any(example.hidden.any() for example in examples):
        parameters, stopped = fit_with_hidden_sites(examples, family, use_likelihood, run, on_step)
    else:
        parameters = maximize_pseudo_likelihood(examples, family, run, on_step)
        if use_likelihood:
            parameters = maximize_likelihood(examples, family, parameters, run, on_step)
        stopped = "converged"
    return Fit(family.cost(parameters), stopped)
