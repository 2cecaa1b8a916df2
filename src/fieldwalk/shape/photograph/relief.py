"""Samples of a photograph's scene, and the depth, uncertainty, surfaces and meshes that they give."""

import numpy as np
from scipy.spatial.distance import cdist

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.alternatives import k_adventurers
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.shape.mesh import Shape
from fieldwalk.shape.photograph.camera import Camera, find_camera
from fieldwalk.shape.photograph.depths import SKY_DEPTH, find_depths
from fieldwalk.shape.photograph.hints import following
from fieldwalk.shape.photograph.meshing import mesh
from fieldwalk.shape.photograph.regions import Regions
from fieldwalk.shape.photograph.roles import GROUND, SKY
from fieldwalk.shape.photograph.surfaces import LEVEL, ORIENTATIONS, OVERHEAD, draw_scenes, log_depth_profiles

KINDS = GROUND_KIND, UPRIGHT_KIND, OTHER_KIND, SKY_KIND = range(4)
"""The codes of `Reconstruction.surfaces`."""

# Depth is in heights of the camera, so a scene with no ground in view has no scale but that of the prior.
_UNKNOWN_SCALE = 1.2  # As a standard deviation of log depth
_TELLING_GROUND = 0.07  # The share of the picture for which its variance falls by e
# An error in the camera's tilt moves the log depth of the ground by that angle times the depth.
_MAX_TILT_EFFECT = 0.7


class Relief:
    """One scene for each sample of a photograph's regions, given the probabilities of each atom's `roles`."""

    def __init__(self, regions: Regions, roles: Array, hint: Array | None, run: Run) -> None:
        self.regions = regions
        self.camera, edges = find_camera(regions, roles)
        self.scenes = draw_scenes(regions, self.camera, edges, roles, run)
        self.depths = find_depths(regions, self.camera, self.scenes, run)
        if hint is not None:
            self.depths = following(hint, self.depths, regions, run.random)

        # A pixel's log depth is its atom's offset plus the profile of its atom's orientation.
        y, x = np.indices(regions.boundary.shape).astype(float)
        self._profiles = log_depth_profiles(self.camera, x, y)
        at_centres = log_depth_profiles(self.camera, *regions.centres.T)
        self._offsets = self.depths.log_depths - np.take_along_axis(at_centres, self.scenes.orientations, axis=0)

    def _log_depth(self, sample: int) -> Array:
        """That of every pixel in one scene."""
        atoms = self.regions.atoms.map
        profile = np.take_along_axis(self._profiles, self.scenes.orientations[sample][atoms][None], axis=0)[0]
        return np.minimum(self._offsets[sample][atoms] + profile, np.log(SKY_DEPTH))

    def moments(self) -> tuple[Array, Array]:
        """The geometric mean of each pixel's depth, and its standard deviation."""
        atoms = self.regions.atoms.map
        log_depth = self._offsets.mean(axis=0)[atoms]
        for orientation in ORIENTATIONS:
            log_depth += (self.scenes.orientations == orientation).mean(axis=0)[atoms] * self._profiles[orientation]
        depth = np.exp(log_depth).clip(None, SKY_DEPTH).astype(np.float32)

        ground_shares = (self.scenes.roles == GROUND) @ self.regions.shares
        scale_variance = _UNKNOWN_SCALE**2 * np.exp(-ground_shares / _TELLING_GROUND).mean()
        variances = self.depths.log_depths.var(axis=0) + np.square(self.depths.errors).mean(axis=0) + scale_variance
        tilt_errors = np.minimum(self.camera.tilt_error * np.exp(self.depths.log_depths), _MAX_TILT_EFFECT)
        variances += np.square(tilt_errors * (self.scenes.roles != SKY)).mean(axis=0)
        return depth, depth * np.sqrt(variances).astype(np.float32)[atoms]

    def kinds(self) -> Array:
        """Each pixel's most frequent kind of surface."""
        roles, orientations = self.scenes[:2]
        conditions = [roles == GROUND, roles == SKY, np.isin(orientations, [LEVEL, OVERHEAD])]
        sampled_kinds = np.select(conditions, [GROUND_KIND, SKY_KIND, OTHER_KIND], UPRIGHT_KIND)
        counts = np.array([np.count_nonzero(sampled_kinds == kind, axis=0) for kind in KINDS])
        return counts.argmax(axis=0).astype(np.uint8)[self.regions.atoms.map]

    def solutions(self, count: int, camera: Camera, coverage: Coverage) -> list[Shape]:
        """Up to `count` meshes, from scenes that differ in their atoms' log depths."""
        log_depths = self.depths.log_depths
        rows, weights = k_adventurers(cdist(log_depths, log_depths, w=self.regions.shares), count)
        return [mesh(self._log_depth(row), camera, coverage, weight) for row, weight in zip(rows, weights.tolist())]
