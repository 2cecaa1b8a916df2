"""Print the hardware, and then each comparison as Markdown. Name some to run only those.

python run.py benchmark [sweeps graph_cuts ...]
"""

import importlib
import os
import platform
import sys
from importlib.metadata import version

from common import DATA
from llvmlite import binding

SECTIONS = [
    "sweeps",
    "graph_cuts",
    "min_cuts",
    "qubos",
    "hard_models",
    "convex",
    "multicuts",
    "threads",
    "paper",
    "large",
    "uai",
    "proofs",
    "mixing",
    "modes",
    "stereo",
    "smoothing",
    "dense",
    "cutouts",
    "everyday",
    "tissues",
    "regions",
    "raster_regions",
    "objects",
    "faces_and_words",
    "shape",
    "depth",
    "photograph_limits",
    "timings",
    "scaling",
    "limits",
    "gpu",
]

if __name__ == "__main__":
    width = next((name for name in ("avx512f", "avx2", "neon") if binding.get_host_cpu_features().get(name)), "no SIMD")
    print(f"{binding.get_host_cpu_name()} ({width}), {os.cpu_count()} cores, {platform.system()}")
    print(f"Python {platform.python_version()},", ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy")))
    for name in sys.argv[1:] or SECTIONS:
        section = importlib.import_module(name)
        print(f"\n## {name}\n\n{section.__doc__}")
        try:
            section.main()
        except FileNotFoundError as error:
            print(f"The rest is skipped: {error.filename} is absent. docs/benchmarks.md says what {DATA} should hold.")
