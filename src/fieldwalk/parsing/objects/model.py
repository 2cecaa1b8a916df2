"""The posterior of a photograph's regions and objects together, and where its chains start."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import totals
from fieldwalk.parsing.chain import Chain, JointChain, costs_beneath
from fieldwalk.parsing.energy import Cells, Footprints, Objects
from fieldwalk.parsing.likelihoods.marks import ridge_surprises
from fieldwalk.parsing.likelihoods.measurements import TEXTONS, Measured
from fieldwalk.parsing.likelihoods.textons import own_savings, texton_measurements
from fieldwalk.parsing.objects.footprints import cover_of, into_cells
from fieldwalk.parsing.objects.scene import Scene, without_weaker
from fieldwalk.parsing.proposals.atoms import border_pixels
from fieldwalk.parsing.proposals.cues import Cues
from fieldwalk.parsing.regions.model import RegionModel
from fieldwalk.parsing.sampling import Start

# What a texture pays for its textons is uncertain: the median of k, and the standard deviation of its logarithm
_TEXTON_PRICE = 0.083
_TEXTON_SPREAD = 0.35
_PATCH_COST = 10.0  # About what a patch of texture pays to be a region of its own

# The short chain that weighs the marks under faces and words
_PILOT_SWEEPS = 40
_MAX_PENALTY = 8.0  # Few marks are born against more.
_NEVER = -1e6  # A gain


class JointModel:
    """The objects of a `scene` in front of the regions."""

    def __init__(self, regions: RegionModel, cues: Cues, measured: Measured, scene: Scene) -> None:
        self._scene = scene
        self.cover = cover_of(scene, cues.boundary.shape)
        self._textons, texton_atoms = self._measure_textons(cues)
        # A texton is hidden by its own fragment, and by whatever excludes that.
        itself = sparse.eye_array(len(scene.areas), dtype=bool, format="csr")
        self._over_textons = (itself + scene.excludes)[:, scene.rows.fragments]

        measurements = regions.measurements.copy()
        measurements[:, TEXTONS:] = totals(texton_atoms, self._textons, len(measurements))
        self._regions = replace(regions, measurements=measurements)
        footprints = Footprints(
            np.zeros(len(scene.areas)),
            measurements,
            self._pixel_cells(cues, measured, texton_atoms),
            self._edge_cells(cues),
        )
        self._footprints = footprints._replace(pixel_costs=self._pixel_costs(footprints))
        self._objects = self._credited_objects()

    def _measure_textons(self, cues: Cues) -> tuple[Array, Array]:
        """The measurements of each ridge in a row, and its atom."""
        scene = self._scene
        rows = scene.rows
        zoom = np.divide(cues.boundary.shape, scene.marks.coverage.valid.shape)[::-1]
        centres = (scene.fragments.ridges.centres[rows.fragments] + 0.5) * zoom - 0.5
        gains = scene.fragment_gains[rows.fragments]
        surprises = ridge_surprises(scene.fragments)[rows.fragments]
        measurements = texton_measurements(gains, surprises, zoom.prod() * rows.areas, zoom.prod() * rows.tiles)
        return measurements, cues.atoms.map[cues.coverage.pixels_under(centres)]

    def _pixel_cells(self, cues: Cues, measured: Measured, texton_atoms: Array) -> Cells:
        """Their items are the pixels, and then the textons."""
        cover = sparse.hstack([self.cover.pixels, self._over_textons], "csr")
        counted = np.append(cues.coverage.valid, np.ones(len(texton_atoms), bool))
        cells, contents = into_cells(cover, np.append(cues.atoms.map, texton_atoms), counted)
        values = measured.of(contents[:, : cues.boundary.size])
        values[:, TEXTONS:] = contents[:, cues.boundary.size :] @ self._textons
        return cells._replace(values=values)

    def _edge_cells(self, cues: Cues) -> Cells:
        """Their items are the pairs of adjacent pixels across a border."""
        borders, pixels, strengths = border_pixels(cues.atoms, cues.boundary, cues.coverage)
        cells, contents = into_cells(self.cover.edges[:, pixels], borders, np.ones(len(borders), bool))
        return cells._replace(values=-self._regions.border_weight * (contents @ strengths.astype(float)))

    def _pixel_costs(self, footprints: Footprints) -> Array:
        """What each candidate's pixels cost in the regions that the cues suggest, with no saving on textons.

        A word's odds are also against regions that follow its letters' edges, so it is credited with what they earn.
        """
        target = self._regions.posterior(self._regions.scale)
        labels = self._regions.suggested
        costs = costs_beneath(target, labels, footprints)
        is_cut = np.diff(labels[target.graph.pairs])[:, 0] != 0
        edges = footprints.edges
        for detection in range(self._scene.first_detection, len(costs)):
            cells = edges.members[edges.starts[detection] : edges.starts[detection + 1]]
            once_hidden = target.costs - np.bincount(edges.owners[cells], edges.values[cells], len(is_cut))
            costs[detection] += (target.costs.clip(max=0) - once_hidden.clip(max=0)) @ is_cut
        return costs

    def _credited_objects(self) -> Objects:
        """A detection's odds are against a background that may have marks, and a gain is against plain regions.

        The difference is the log of the total weight of the marks that it excludes. Thermodynamic integration gives
        that: it is ∫ n dλ, where n is their mean number when each pays a further λ. As λ falls the chain lags, so the
        estimate errs low. That is the safe side, since a false face that was once born would seldom die.
        """
        scene = self._scene
        first = scene.first_detection
        if not scene.features.any():
            return scene.objects
        is_beneath = scene.features.any(axis=0)
        gains = scene.objects.gains.copy()
        gains[first:] = _NEVER
        pilot = JointChain(
            self._regions.posterior(self._regions.scale),
            self._regions.suggested,
            scene.objects._replace(gains=gains),
            self._footprints,
            scene.likely_marks & ~np.pad(is_beneath, (0, len(scene.odds))),
            np.uint64(0),
        )
        counts = []
        penalties = np.linspace(_MAX_PENALTY**0.5, 0, _PILOT_SWEEPS) ** 2  # Most marks appear late.
        for penalty in penalties:
            gains[:first] = scene.objects.gains[:first] - penalty * is_beneath  # The pilot reads this very array.
            pilot.sweep_objects()
            counts.append(scene.features[:, pilot.exists[:first]].sum(axis=1))
        gains = np.append(scene.objects.gains[:first], scene.odds - np.trapezoid(counts, penalties, axis=0))
        return scene.objects._replace(gains=gains)

    def _first_objects(self, texton_price: float, start: Start) -> Array:
        """The likely marks, and a draw of each choice that is too large to be often undone.

        Those are whether a face or a word exists, and whether a patch of ridges is texture.
        """
        scene = self._scene
        rows = scene.rows
        advantages = own_savings(texton_price, self._textons) - scene.worths[rows.fragments]
        texture_odds = np.bincount(rows.patches, advantages) - _PATCH_COST
        is_texture = start.uniforms(len(texture_odds)) < expit(texture_odds)
        exists = scene.likely_marks & ~(self._over_textons @ is_texture[rows.patches])

        exists[scene.first_detection :] = start.uniforms(len(scene.odds)) < expit(scene.odds)
        # With Gumbel noise, rivals win in proportion to their odds.
        noise = np.random.default_rng([int(start.key), 1]).gumbel(size=len(scene.odds))
        ranks = np.append(np.full(scene.first_detection, -np.inf), scene.odds + noise)
        return without_weaker(exists, scene.exclusions, ranks)

    def start_chain(self, start: Start) -> tuple[Chain, float]:
        texton_price = _TEXTON_PRICE * np.exp(-_TEXTON_SPREAD * start.deviation)  # A coarser reader sees more texture.
        exists = self._first_objects(texton_price, start)
        target, labels, warm_up_sweeps = self._regions.first_regions(start, texton_price)
        return JointChain(target, labels, self._objects, self._footprints, exists, start.key), warm_up_sweeps
