"""Proofs of optimality by "ilp": on full-size pictures, and on the UAI models beside toulbar2."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

from common import DATA, table, timed
from problems import BUILT, HELD_OUT, PUBLISHED
from uai import SECONDS, load, references

import fieldwalk as fw

PICTURE_SECONDS = 30
PICTURES = [
    "tsukuba",
    "coffee-4",
    "cat-6-strong",
    "astronaut-8-weak",
    "rocket-12",
    "venus",
    "snail",
    "retina-5",
    "galaxies-3",
    "tissue-7",
    "pines-16",
    "street-11",
]
"""Those from "snail" on had no part in choosing any constant."""
PEER_CACHE = Path(tempfile.gettempdir()) / "fieldwalk-toulbar2.json"
"""toulbar2's results. Delete it to measure them again."""


def run_toulbar2(instance, vac):
    """Print its labels and seconds, reading apart. It keeps global state, so it runs in its own process."""
    import pytoulbar2

    network = pytoulbar2.CFN(resolution=7, vac=vac)
    network.Read(str(DATA / instance))
    evidence = DATA / f"{instance}.evid"
    words = [int(word) for word in evidence.read_text().split()[1:]] if evidence.exists() else []
    start = time.process_time()
    for variable, label in zip(words[::2], words[1::2]):
        network.Assign(variable, label)
    result = network.Solve(timeLimit=SECONDS)
    seconds = time.process_time() - start
    # It does not say whether it met its limit, which also counts the reading.
    print(json.dumps({"seconds": seconds, "labels": result and result[0], "proved": seconds < 0.95 * SECONDS}))


def toulbar2(instance):
    """The quicker of its default, and its default after virtual arc consistency."""
    cache = json.loads(PEER_CACHE.read_text()) if PEER_CACHE.exists() else {}
    key = f"{version('pytoulbar2')} {instance}"
    if key not in cache:
        commands = ([sys.executable, __file__, instance, str(vac)] for vac in (0, 1))
        cache[key] = [json.loads(subprocess.check_output(command).splitlines()[-1]) for command in commands]
        PEER_CACHE.write_text(json.dumps(cache))
    return min(cache[key], key=lambda result: (not result["proved"], result["seconds"]))


def pictures():
    builders = PUBLISHED | BUILT | HELD_OUT
    for name in PICTURES:
        model = builders[name]().model()
        fw.minimize(model, "ilp", time_limit=1)  # Compile the kernels for its kind of cost.
        seconds, best = timed(partial(fw.minimize, model, "ilp", time_limit=PICTURE_SECONDS))
        size = " × ".join(map(str, (*model.shape, model.n_labels)))
        gap = f"{best.energy - best.lower_bound:.0f}"
        yield name, size, f"{best.energy:,.0f}", gap, f"{seconds:.1f}", best.stopped


def competition():
    for row in references(""):
        model = load(row)
        reference = float(row["best_energy"])
        with suppress(ValueError):  # It may have found nothing feasible yet.
            fw.minimize(model, "ilp", time_limit=0.5)
        seconds, best = timed(partial(fw.minimize, model, "ilp", time_limit=SECONDS, threads=1))
        peer = toulbar2(row["instance"])
        yield (
            Path(row["instance"]).stem,
            describe(best.stopped == "optimal", seconds, best.energy - reference),
            describe(peer["proved"], peer["seconds"], model.energy(peer["labels"]) - reference),
        )


def describe(proved, seconds, excess):
    return f"{seconds:.3f}" if proved and abs(excess) < 1e-3 else f"no proof, {round(excess, 1) + 0:+}"


def main():
    table(["Model", "Size", "Energy", "Gap", "Seconds", "Stopped"], pictures())
    table(["Seconds to a proof, or energy over the best known", "`ilp`", "toulbar2"], competition())


if __name__ == "__main__":
    run_toulbar2(sys.argv[1], int(sys.argv[2]))
