"""Learning a pairwise cost from labelled examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from fieldwalk.compute.memory import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.inference.methods import is_potts, make_sampler
from fieldwalk.inference.run import Run
from fieldwalk.models.factor_graph import FactorGraph
from fieldwalk.models.factors import edges_of
from fieldwalk.models.model import Model
from fieldwalk.models.pairwise import Linear, Potts, Quadratic
from fieldwalk.samplers.contract import State

_PRIOR = 0.01  # The precision of a Gaussian prior on each parameter, which keeps unseen pairs' costs finite
_MOST_TABLE_LABELS = 64
_STEPS, _DRAWS = 40, 16


@dataclass(frozen=True)
class Fit:
    """What `fit` returns.

    Attributes
    ----------
    pairwise : Potts, Linear, Quadratic or ndarray
        The learned cost, of the kind that the models had. A table's minimum is 0.
    stopped : str
        "converged", or "time_limit".
    """

    pairwise: Any
    stopped: str


class _Example:
    """A model, without its pairwise cost, and its true labelling."""

    def __init__(self, model: Model, labels: ArrayLike) -> None:
        if not isinstance(model, Model) or isinstance(model, FactorGraph) or model.label_costs is not None:
            raise ValueError("fit takes a Grid or a Graph, with no label costs")
        self._kind, self._arguments = type(model), model.arguments()
        costs = self._arguments["pairwise"]
        self.costs = list(costs.values()) if isinstance(costs, dict) else [costs]
        unit = self.model(Potts(1))
        self.labels, live = unit.pack(labels, "a labelling"), unit.blank == 0
        self.pairs, self.weights, _ = edges_of(unit.field, unit.blank)
        size, first, second = model.n_labels, *self.pairs.T
        self.unary, self.truth = unit.field.unary[live].astype(float), self.labels[live]
        if np.isinf(self.unary[range(len(self.truth)), self.truth]).any():
            raise ValueError("a labelling has a label that its model forbids")
        # For each site, the weight of its edges to each label: where it is the first site, and where the second.
        self.ahead, self.behind = (
            np.bincount(site * size + self.labels[other], self.weights, len(live) * size).reshape(-1, size)[live]
            for site, other in ((first, second), (second, first))
        )

    def model(self, pairwise: Any) -> Model:
        return self._kind(**{**self._arguments, "pairwise": pairwise})

    def counts(self, labels: Array) -> Array:
        """The weight of the edges with each pair of labels, flattened. The pairwise energy is linear in this."""
        size, ends = self.unary.shape[1], labels[self.pairs].astype(np.int64)
        return np.bincount(ends[:, 0] * size + ends[:, 1], self.weights, size * size)

    def pseudo_loss(self, table: Array) -> tuple[float, Array]:
        """Minus the logarithm of the pseudo-likelihood, and its gradient in the table."""
        logs = special.log_softmax(-(self.unary + self.ahead @ table.T + self.behind @ table), axis=1)
        surprise, own = -np.exp(logs), (range(len(logs)), self.truth)
        surprise[own] += 1
        return -float(logs[own].sum()), surprise.T @ self.ahead + self.behind.T @ surprise


class _Family:
    """The costs that are linear in some parameters: one weight, or every entry of a table."""

    def __init__(self, examples: list[_Example]) -> None:
        costs, self.size = [cost for example in examples for cost in example.costs], examples[0].unary.shape[1]
        kinds = {(type(cost), getattr(cost, "cap", np.shape(cost))) for cost in costs}
        if len(kinds) > 1 or np.ndim(costs[0]) == 3 or any(example.unary.shape[1] != self.size for example in examples):
            raise ValueError(
                "the models must have the same number of labels and one kind of pairwise cost, with one cap"
            )
        self.named = costs[0] if isinstance(costs[0], Potts | Linear | Quadratic) else None
        if not self.named and self.size > _MOST_TABLE_LABELS:
            raise ValueError(f"a table can be learned for at most {_MOST_TABLE_LABELS} labels; use a named cost")
        self.count = 1 if self.named else self.size**2
        self.basis = self.cost(np.ones(1)).table(self.size).ravel() if self.named else None

    def cost(self, parameters: Array) -> Any:
        if not self.named:
            return parameters.reshape(self.size, self.size) - parameters.min()
        weight = float(parameters[0])
        return Potts(weight) if isinstance(self.named, Potts) else type(self.named)(weight, self.named.cap)

    def table(self, parameters: Array) -> Array:
        return (parameters if self.basis is None else parameters * self.basis).reshape(self.size, self.size)

    def project(self, flat: Array) -> Array:
        """From the entries of a table, on the last axis, to the parameters."""
        return flat if self.basis is None else flat @ self.basis[:, None]


def _pseudo_likelihood(examples: list[_Example], family: _Family, run: Run) -> Array:
    # The optimiser works in units in which a typical edge's cost changes by about 1.
    unit = (
        np.mean(abs(np.concatenate([example.weights for example in examples])))
        * family.table(np.ones(family.count)).max()
    )
    sites = sum(len(example.truth) for example in examples)

    def loss(scaled: Array) -> tuple[float, Array]:
        losses, gradients = zip(*(example.pseudo_loss(family.table(scaled / unit)) for example in examples))
        gradient = family.project(np.sum(gradients, axis=0).ravel()) / unit
        return float(sum(losses) + _PRIOR * scaled @ scaled / 2) / sites, (gradient + _PRIOR * scaled) / sites

    def watch(_: Array) -> None:
        run.report("pseudo-likelihood")
        if run.overdue():
            raise StopIteration

    options = {"gtol": 1e-7, "ftol": 1e-13}
    return (
        optimize.minimize(loss, np.zeros(family.count), jac=True, method="L-BFGS-B", callback=watch, options=options).x
        / unit
    )


def _likelihood(examples: list[_Example], family: _Family, parameters: Array, run: Run) -> Array:
    """Newton's method on the gap between the data's counts and those of chains that persist from step to step."""
    observed = family.project(sum(example.counts(example.labels) for example in examples))  # type: ignore[arg-type]
    weight = np.mean(abs(np.concatenate([example.weights for example in examples])))
    states, path = [State(example.labels.copy(), draw_key(run.random)) for example in examples], [parameters]
    spread = np.zeros((family.count, family.count))
    while len(path) <= _STEPS and not run.overdue():
        counts = np.zeros((_DRAWS, family.size**2))
        for example, state in zip(examples, states):
            model = example.model(family.cost(path[-1]))
            samplers = [make_sampler(model, name) for name in ["scanline"] + ["swendsen-wang"] * is_potts(model)]
            for draw in range(-2, _DRAWS):
                for sampler in samplers:
                    sampler.advance(state, np.ones(2), run.crew)
                counts[draw] += example.counts(state.labels) * (draw >= 0)
        drawn = family.project(counts)
        spread += (np.atleast_2d(np.cov(drawn.T)) - spread) / min(len(path), 8)
        # Few draws miss some of the variance, so that of independent edges is added.
        floor = family.project(np.maximum(counts.mean(axis=0), weight) * (1 if family.basis is None else family.basis))
        step = np.linalg.solve(spread + np.diag(weight * floor / 2), drawn.mean(axis=0) - observed)
        path.append(
            path[-1]
            + step / max(1, 4 * weight * abs(family.table(step)).max() / family.table(np.ones(family.count)).max())
        )
        run.report("likelihood", len(path) / _STEPS)
    return np.mean(path[len(path) // 2 :], axis=0)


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
    labellings : a labelling, or one for each model
    method : "pseudo-likelihood" or "likelihood"
        The second starts from the first and samples, so it is slower, and makes better use of few data.
    seed, threads, time_limit, progress
        As in `minimize`.
    """
    if method not in ("pseudo-likelihood", "likelihood"):
        raise ValueError(f'method must be "pseudo-likelihood" or "likelihood", not {method!r}')
    given: Any = [labellings] if isinstance(models, Model) else labellings
    models = [models] if isinstance(models, Model) else list(models)
    if not models or len(models) != len(given):
        raise ValueError(f"fit needs one labelling for each model, not {len(given)} for {len(models)}")
    with Run("fitting", time_limit, seed, threads, progress) as run:
        examples = [_Example(model, labels) for model, labels in zip(models, given)]
        if not any(len(example.pairs) for example in examples):
            raise ValueError("the models have no edges to learn from, or only one label")
        family = _Family(examples)
        parameters = _pseudo_likelihood(examples, family, run)
        if method == "likelihood":
            parameters = _likelihood(examples, family, parameters, run)
        return Fit(family.cost(parameters), "time_limit" if run.overdue() else "converged")
