"""Which methods there are, and which of them suit a model."""

import numpy as np

from fieldwalk.models.model import Model
from fieldwalk.samplers.contract import Kernel
from fieldwalk.samplers.scanline import MOVES, Scanline
from fieldwalk.samplers.tempering import Tempering

SAMPLERS = (*MOVES, "tempering")
SOLVERS = ("trws", "bp", "trbp", "expansion", "swap", "icm", "lazy-flipper")
METHODS = {"minimize": ("auto", *SAMPLERS, "population", *SOLVERS), "sample": ("auto", *SAMPLERS)}


def check_method(model: Model, method: str, call: str) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"{call} takes a model such as Grid(unary, pairwise), not {type(model).__name__}")
    if method not in METHODS[call]:
        raise ValueError(f"{call} has no method {method!r}; choose from {', '.join(METHODS[call])}")
    if model.label_costs is not None and (call == "sample" or method not in ("auto", "expansion")):
        raise ValueError(f'{call} with method {method!r} cannot honour label costs; minimize with "auto" or "expansion"')


def make_sampler(model: Model, method: str, ratios: np.ndarray | None = None) -> Kernel:
    """The kernel of a method. The tempered ones run at `ratios` times the temperature."""
    if method in ("tempering", "population"):
        ladder = 1.25 ** np.arange(6) if ratios is None else ratios
        return Tempering(model, make_sampler(model, "scanline"), ladder, method == "population")
    return Scanline(model, MOVES["scanline" if method == "auto" else method])
