"""Kim and Lee's Figure 3 and Table 1, and what the shift and the sampler add."""

from functools import partial

import numpy as np
from common import DATA, PICTURES, table, timed
from matplotlib.figure import Figure
from problems import BUILT, PUBLISHED, Problem

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.inference.methods import METHODS
from fieldwalk.inference.minimising.hybrid import Hybrid
from fieldwalk.inference.minimising.search import Search
from fieldwalk.mcmc.kernels.scanline import MOVES

ILP_SECONDS = 10


def figure_3():
    model, figure = PUBLISHED["tsukuba"]().model(), Figure(figsize=(10, 3.6), layout="constrained")
    schedules = {f"α = 0.1, c = {decay}": fw.Geometric(0.1, decay) for decay in (0.9, 0.99)}
    schedules["T₁ = 23, c = 0.99"] = 23 * 0.99 ** np.arange(200)
    traces = {
        (name, method): fw.minimize(model, method, init="random", schedule=schedule, max_sweeps=200).trace
        for name, schedule in schedules.items()
        for method in MOVES
    }
    for axes, name in zip(figure.subplots(1, 2), schedules):
        for method in MOVES:
            axes.plot(traces[name, method].energy[:101], label=method)
        axes.set(title=name, xlabel="sweep", ylabel="energy", ylim=(3e5, 2.5e6))
    axes.legend()
    figure.savefig(PICTURES / "figure-3.png", dpi=90)
    for name in schedules:
        below = [traces[name, method].energy < 1e6 for method in MOVES]
        yield name, *(int(there.argmax()) if there.any() else "over 200" for there in below)


def table_1():
    models = [fw.load(DATA / "opengm" / f"triplepoint4-plain-ring{name}.h5") for name in ("", "-inverse")]
    for method in (name for name in METHODS["minimize"] if name not in ("exact", "blocks")):
        yield table_1_row(models, method)


def table_1_row(models, method):
    """The slow methods run once, after a short run that compiles them. Only "ilp" needs a limit."""
    repeats = 1 if method in ("subgradient", "bundle", "ilp") else 2
    options = {"time_limit": ILP_SECONDS} if method == "ilp" else {}
    fw.minimize(models[-1], method, time_limit=0.5)
    seconds, results = zip(*(timed(partial(fw.minimize, model, method, **options), repeats) for model in models))
    bounds = [best.lower_bound for best in results]
    return (
        f"`{method}`",
        f"{np.mean(seconds):.3f}",
        f"{np.mean([best.energy for best in results]):.2f}",
        "" if None in bounds else f"{np.mean(bounds):.2f}",
        ", ".join(best.stopped for best in results),
    )


def frustrated():
    """Potts edges of both signs, where bounds are loose and cuts must approximate."""
    rng = np.random.default_rng(0)
    return Problem(
        rng.integers(0, 10, (150, 150, 4)),
        fw.Potts(1),
        [rng.integers(-20, 21, shape) for shape in ((149, 150), (150, 149))],
    )


def ablation():
    builders = {
        name: (PUBLISHED | BUILT)[name] for name in ("tsukuba", "venus", "moon-256-quadratic", "motorcycle-32-potts")
    }
    for name, build in {**builders, "frustrated": frustrated}.items():
        model, energies = build().model(), []
        for limit in (None, 3):
            for sampling in (True, False):
                search = Search(model, Run("", limit, 0, None, False), None)
                hybrid = Hybrid(search, False, sampling)
                stopped = hybrid.solve()
                if limit and not search.stop_reason():
                    stopped = hybrid.use_remaining_time()
                energies.append(search.solution(stopped).energy)
        schedule = fw.Geometric(0.5, 0.95)
        for method in ("scanline", "scanline-gibbs"):
            runs = (fw.minimize(model, method, schedule=schedule, max_sweeps=100, seed=seed) for seed in range(2))
            energies.append(np.mean([best.energy for best in runs]))
        yield name, *(f"{100 * (a - b) / abs(b):+.3f}%" for a, b in zip(energies[::2], energies[1::2]))


def main():
    table(["Sweeps to get Tsukuba under 10⁶", *MOVES], figure_3())
    table(["inpainting-n4", "Mean seconds", "Mean energy", "Mean bound", "Stopped"], table_1())
    table(
        ["Change in energy", "From the sampler in `auto`", "The same in 3 s", "From the shift, in 100 sweeps"],
        ablation(),
    )
