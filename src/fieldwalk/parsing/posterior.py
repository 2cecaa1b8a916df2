"""A photograph's posterior, from its cues to its solutions."""

from collections.abc import Callable

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import at_most
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.likelihoods.regions import FAMILIES
from fieldwalk.parsing.objects.model import JointModel
from fieldwalk.parsing.objects.scene import Scene
from fieldwalk.parsing.proposals.cues import USUAL, Cues
from fieldwalk.parsing.regions.borders import Borders
from fieldwalk.parsing.regions.consensus import consensus
from fieldwalk.parsing.regions.model import RegionModel, measure
from fieldwalk.parsing.regions.pixel_partition import PixelPartition, pyramid, to_pixels
from fieldwalk.parsing.sampling import draw_parses
from fieldwalk.parsing.solutions import Sampled, Solution

_MAX_PIXELS = 1.15 * USUAL  # A picture that is only a little larger than usual is not worth resampling.


class ParsePosterior(Sampled):
    """The posterior of an RGB picture's regions, and of the objects that `propose` finds, if it is given.

    `propose` is shown a map of the regions that the cues alone suggest.
    """

    def __init__(
        self,
        rgb: Array,
        scale: float,
        learned: bool,
        run: Run,
        coverage: Coverage | None = None,
        propose: Callable[[Array], Scene] | None = None,
    ) -> None:
        self._run = run
        run.report("finding cues", 0.0)
        coverage = coverage or Coverage.whole(rgb.shape)
        self.cues = Cues(at_most(rgb, _MAX_PIXELS), learned, run.pool, coverage=coverage)
        self._levels = pyramid(rgb, coverage, self.cues)
        atoms = self.cues.atoms
        self.areas = atoms.areas
        self.pairs = atoms.pairs
        measured = measure(self.cues)
        self.regions = RegionModel.of(self.cues, measured, scale)

        self._joint = None
        if propose:
            self.scene = propose(self.regions.suggested[atoms.map])
            self.object_areas = self.scene.areas
            if len(self.object_areas):
                self._joint = JointModel(self.regions, self.cues, measured, self.scene)
        run.report("sampling", 0.5)
        self.draws = draw_parses(self._joint or self.regions, run)
        self.borders = Borders(atoms, self.samples, self.best)
        run.report("placing borders", 0.8)

    def consensus(self, samples: Array) -> Array:
        return consensus(self.cues.atoms, samples)

    def agreed_objects(self, exists: Array) -> Array:
        return self.scene.agreed(exists) if self._joint else super().agreed_objects(exists)

    def to_pixels(self, solution: Solution) -> PixelPartition:
        """A solution's regions in the whole picture, with their models of what its objects leave in view."""
        families = self.draws.families[solution.samples]
        family_shares = (families[..., None] == np.arange(len(FAMILIES))).mean(axis=0)
        levels = self._levels
        if self._joint and solution.exists.any():
            hidden = (solution.exists @ self._joint.cover.edges).reshape(self.cues.boundary.shape)
            levels = [level.without(hidden) for level in levels]
        return to_pixels(
            levels, self.cues, solution.labels, family_shares, self.regions.variogram.trust, self._run.overdue
        )
