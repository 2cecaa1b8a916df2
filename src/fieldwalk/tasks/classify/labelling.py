"""Applying a fitted model to every pixel: the sampler's marginals, and from them each class's probability."""

from __future__ import annotations

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import pieces
from fieldwalk.imaging.pyramids import expand_blocks
from fieldwalk.tasks.classify.fitting import Fit
from fieldwalk.tasks.classify.gaussians import monomials
from fieldwalk.tasks.classify.potts import LabelChain
from fieldwalk.tasks.classify.sites import Scene, Sites
from fieldwalk.tasks.images import filled

_CHUNK_VALUES = 2**18  # Densities that are worked out at once, so that they stay in the cache
_MAX_WARM_UP = 64
_SETTLED_ENERGY = 0.01  # For each site: the fall in one sweep below which the chain is warm
_MIN_SWEEPS = 5
_MAX_SWEEPS = 64
_SWEEP_EFFORT = 1e8  # A small picture gets more sweeps, up to this much work.
# In rough nanoseconds for a site: both passes over its densities, and for each of its components and classes
_WORK_PER_SITE = 40
_WORK_PER_COMPONENT = 6
_WORK_PER_CLASS = 10
_GRACE = 0.05  # Seconds that are allowed beyond any limit
# The sum of the couplings at which the labels begin to order, and at which their borders are stiff
_ORDERING_COUPLINGS = (2.0, 3.5)
_SOFTENING = 0.5  # What each misfit adds to the temperature at most. It was set on simulated shapes and on brains.


def labelling_seconds(n_sites: float, n_classes: int, n_bands: int) -> float:
    """Roughly the least time in which this many sites can be labelled."""
    per_site = _WORK_PER_SITE + (6 * _WORK_PER_COMPONENT + _WORK_PER_CLASS) * n_classes + 2 * n_bands
    return n_sites * per_site / 1e9


def class_probabilities(scene: Scene, fit: Fit, gains: Array, order: Array, run: Run) -> tuple[Array, int]:
    """(*shape, classes) in the given `order`; and the side of the blocks that share an answer if time is short.

    `gains` has the bias fields, shaped (fields, *shape).
    """
    seconds = labelling_seconds(int(np.count_nonzero(scene.live)), fit.n_classes, scene.values.shape[-1])
    available = max(run.time_limit - run.spent, 0) + _GRACE
    step = max(int(np.ceil((seconds / available) ** (1 / scene.live.ndim))), 1)
    window = (slice(None, None, step),) * scene.live.ndim
    if step == 1 or not scene.live[window].any():
        return _Labelling(scene, fit, gains).probabilities(order, run), 1
    thinned = scene.part(window)
    coarse = _Labelling(thinned, fit, gains[:, *window]).probabilities(order, run)
    fine = expand_blocks(filled(coarse, thinned.live), (step,) * len(window), scene.live.shape)
    fine[~scene.live] = 0
    return fine, step


def _temperature(fit: Fit) -> float:
    """By which the posterior's logarithm is divided. It is 1 for white noise on a disordered Potts field.

    The posterior is too sure in two ways. An ordered Potts model has stiffer borders than real shapes have, and
    neighbours that share their noise are counted as separate evidence.
    """
    stiffness = np.interp(fit.prior.couplings.sum(), _ORDERING_COUPLINGS, (0, 1))
    return float(1 + _SOFTENING * (stiffness + fit.noise_correlation))


class _Labelling:
    def __init__(self, scene: Scene, fit: Fit, gains: Array) -> None:
        self._scene = scene
        self._fit = fit
        self._gains = gains.reshape(len(gains), -1)
        self._components = fit.mixture.components()
        self._pixels = np.flatnonzero(scene.live)
        self._chunks = pieces(len(self._pixels), _CHUNK_VALUES // max(self._components.coefficients.shape) + 1)

    def _densities(self, chunk: slice) -> tuple[Sites, Array]:
        sites = self._scene.sites(self._fit.problem.bands, self._scene.live, self._pixels[chunk])
        corrected = self._fit.bias.corrected(sites.features, self._gains.take(sites.pixels, axis=1))
        return sites, self._components.densities(monomials(corrected), sites.usable)[0]

    def probabilities(self, order: Array, run: Run) -> Array:
        components = self._components
        exponent = 1 / _temperature(self._fit)
        shape = self._scene.live.shape
        chain = LabelChain(self._scene.live, self._fit.problem.sites.offsets, len(order), draw_key(run.random))
        probabilities = np.zeros((self._scene.live.size, len(order)), np.float32)

        def set_costs(chunk: slice) -> None:
            sites, densities = self._densities(chunk)
            costs = self._fit.costs(sites, components.loadings @ densities)
            chain.set_costs(costs, chunk)
            chain.set_labels(costs.argmin(axis=0), chunk)

        def find_majorities(chunk: slice) -> None:
            sites, densities = self._densities(chunk)
            likelihoods = components.loadings @ densities
            if was_sampled:
                marginals = chain.tally(chunk).T
            else:
                costs = self._fit.costs(sites, likelihoods)
                marginals = np.exp(costs.min(axis=0) - costs)
            majorities = components.majorities[order] @ components.responsibilities(densities, likelihoods, marginals)
            majorities **= exponent
            majorities /= majorities.sum(axis=0)
            for label, row in enumerate(majorities):
                probabilities[:, label][sites.pixels] = row

        start = run.spent
        run.pool.map(set_costs, self._chunks)
        last_moment = run.time_limit - (run.spent - start)  # The second pass takes as long as the first.
        was_sampled = self._sample(chain, run, last_moment)
        run.pool.map(find_majorities, self._chunks)
        return probabilities.reshape(*shape, -1)

    def _sample(self, chain: LabelChain, run: Run, last_moment: float) -> bool:
        """Warm the chain up and tally it. False if there was no time to tally a sweep."""
        couplings = self._fit.prior.couplings
        start = run.spent
        energies: list[float] = []
        while len(energies) < _MAX_WARM_UP:
            if 2 * run.spent - start >= last_moment or run.overdue():  # Half of the time is kept for the tally.
                break
            energies.extend(chain.sweep(couplings, 1, run.pool))
            run.report("warming up")
            if len(energies) > 1 and energies[-2] - energies[-1] < _SETTLED_ENERGY * len(self._pixels):
                break

        chain.start_tally()
        planned = int(np.clip(_SWEEP_EFFORT / chain.effort, max(_MIN_SWEEPS, len(energies)), _MAX_SWEEPS))
        for sweep in range(planned):
            if run.spent >= last_moment or not len(chain.sweep(couplings, 1, run.pool)):
                run.give_up()
                return sweep > 0
            run.report("sampling", (sweep + 1) / planned)
        return True
