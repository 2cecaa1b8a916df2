"""Proofs of optimality by "ilp": on full-size pictures, and on the UAI models beside toulbar2."""

import json
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from common import DATA, table, timed
from problems import BUILT, HELD_OUT, PUBLISHED
from uai import SECONDS, load, references

import fieldwalk as fw

PEER_CACHE = Path(tempfile.gettempdir()) / "fieldwalk-toulbar2.json"
"""toulbar2's results. Delete it to measure them again."""


def run_toulbar2(instance, vac):
    """Print its seconds, reading apart, its labels, and whether it finished. It keeps global state, so it runs alone."""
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
    print(json.dumps({"seconds": seconds, "labels": result and result[0], "proved": network.Limit is None}))


def toulbar2(instance):
    """The quicker of its default, and its default after virtual arc consistency."""
    cache = json.loads(PEER_CACHE.read_text()) if PEER_CACHE.exists() else {}
    key = f"{version('pytoulbar2')} {instance}"
    if key not in cache:
        commands = ([sys.executable, __file__, instance, str(vac)] for vac in (0, 1))
        cache[key] = [json.loads(subprocess.check_output(command).splitlines()[-1]) for command in commands]
        PEER_CACHE.write_text(json.dumps(cache))
    return min(cache[key], key=lambda result: (not result["proved"], result["seconds"]))


if __name__ == "__main__":
    run_toulbar2(sys.argv[1], int(sys.argv[2]))
