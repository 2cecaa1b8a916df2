"""The UAI competition models: optima and marginals in a fixed time, and whether `converged` can be believed."""

import csv
import warnings

import numpy as np
from common import DATA, table

import fieldwalk as fw

SECONDS = 10


def references(prefix):
    with (DATA / "references.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["instance"].startswith(prefix) and ".uai" in row["instance"]]


def load(row):
    evidence = DATA / f"{row['instance']}.evid"
    return fw.load(DATA / row["instance"], evidence if evidence.exists() else None)


def marginal_error(post, model, row):
    """The mean over free variables of the total variation distance from the exact marginals."""
    words, errors = iter((DATA / f"{row['instance']}.MAR").read_text().split()[2:]), []
    for ours, costs in zip(post.marginals, model.unary):
        exact = np.array([float(next(words)) for _ in range(int(next(words)))])
        errors += [abs(ours[: len(exact)] - exact).sum() / 2] * bool(np.isfinite(costs).sum() > 1)
    return np.mean(errors)


def optima():
    for row in references(""):
        best = fw.minimize(load(row), time_limit=SECONDS)
        reached = best.trace.seconds[np.argmax(best.trace.energy <= best.energy + 1e-6)]
        excess = round(best.energy - float(row["best_energy"]), 4) + 0
        yield row["instance"], row["proved"], excess, f"{reached:.2f}", best.stopped


def marginals(methods, seconds):
    for row in references("uai/mar"):
        model, cells = load(row), []
        for method in methods:
            with warnings.catch_warnings(action="ignore", category=fw.ConvergenceWarning):
                post = fw.sample(model, method, time_limit=seconds)
            error = marginal_error(post, model, row)
            verdict = (
                "exact"
                if post.stopped == "exact"
                else "no"
                if not post.converged
                else "yes"
                if error <= 0.03
                else "WRONGLY"
            )
            cells.append(f"{error:.4f} {verdict}")
        yield row["instance"].split("/")[-1], *cells


def main():
    table(["Model", "Reference proved", "Energy over reference", "Seconds to reach it", "Stopped"], optima())
    methods = ["auto", "blocks", "tempering"]
    table(["Mean error, converged", *methods], marginals(methods, SECONDS))
    methods = ["gibbs", "suwa-todo", "scanline-gibbs", "scanline", "sw-cuts"]
    table(["The same in 2 s", *methods], marginals(methods, 2))
