"""Which methods there are, and which of them suit a model."""

from fieldwalk.models.model import Model
from fieldwalk.samplers.contract import Kernel
from fieldwalk.samplers.scanline import MOVES, Scanline

METHODS = {"minimize": ("auto", *MOVES), "sample": ("auto", *MOVES)}


def check_method(model: Model, method: str, call: str) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"{call} takes a model such as Grid(unary, pairwise), not {type(model).__name__}")
    if method not in METHODS[call]:
        raise ValueError(f"{call} has no method {method!r}; choose from {', '.join(METHODS[call])}")


def make_sampler(model: Model, method: str) -> Kernel:
    return Scanline(model, MOVES["scanline" if method == "auto" else method])
