"""A photograph's bottom-up maps, and its atoms."""

from pathlib import Path

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.pictures import opponent
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals.atoms import find_atoms
from fieldwalk.parsing.proposals.edges import classic_cues
from fieldwalk.parsing.proposals.network import WEIGHTS, learned_cues
from fieldwalk.parsing.proposals.palette import Palette

USUAL = 481 * 321
"""The pixels in a picture of the size that the cues and the prior are made for."""


class Cues:
    """The bottom-up maps of an RGB picture of about the usual size."""

    def __init__(
        self, rgb: Array, learned: bool, pool: WorkerPool, network: Path = WEIGHTS, coverage: Coverage | None = None
    ) -> None:
        """`coverage` may be that of a larger copy of the picture."""
        self.learned = learned
        self.coverage = coverage.at(rgb.shape) if coverage else Coverage.whole(rgb.shape)
        rgb = self.coverage.mirrored(rgb)
        self.colours = opponent(rgb)
        if learned:
            self.boundary, self.embedding = learned_cues(rgb, pool, network)
        else:
            self.boundary, self.embedding = classic_cues(self.colours, Palette(self.coverage.listed(self.colours)))
        self.atoms = find_atoms(self.boundary, self.coverage)
