"""What each class looks like: a Gaussian, its blends with the classes that it touches, and a broad tail.

A pixel on a border holds a share f of one class and 1 − f of another, so its mean is f μₖ + (1 − f) μⱼ, with f uniform.
Its hidden label is the class at a random point within it: k with probability f. The class that is reported is the one
that fills most of it. So where the noise is low, a blend is judged by its value, and a thin structure is not smoothed
away.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.classify.gaussians import class_moments, log_density_coefficients, outer

_FRACTIONS = np.array([1, 3, 5, 7]) / 8  # The middles of four equal ranges of f
_FRACTION_VARIANCE = 0.1**2  # Within a range. It is a little over a uniform's, so that the four overlap smoothly.
_MIN_TAIL_SHARE = 1e-4
_MAX_TAIL_SHARE = 0.05
_START_TAIL_SHARE = 0.01
# Of the sites that touch both of a pair, the share that are blends: at the start; and the least, so that it can recover
_START_BLENDED = 0.5
_MIN_BLENDED = 0.01
_MAX_BLEND_SHARE = 0.8  # Of a class. The rest keeps its mean tied to pixels.
_MIN_LOG_RATIO = -60.0  # Of a component's density to the largest. It keeps float32 clear of underflow.


class Mixture(NamedTuple):
    """The classes' densities. Their components are in this order: pure classes, tails, and the blends of each pair."""

    means: Array
    covariances: Array
    shares: Array
    """Of the sites, for each class."""
    blends: Array
    """(classes, classes), above the diagonal: the share of the sites that blend each pair."""
    tail_share: float
    tail_covariance: Array
    """The same for all classes, so that a far value goes to the nearest class and not to the widest."""

    @classmethod
    def start(cls, sums: Array, step_sums: Array, touches: Array, min_variances: Array) -> Mixture:
        """From the sums that `class_moments` takes, and whether each site `touches` each class."""
        counts = np.maximum(sums[:, 0], 1)
        means, covariances = class_moments(sums, step_sums, counts, min_variances)
        shares = counts / counts.sum()
        shifts = means - shares @ means
        total = np.tensordot(shares, covariances + outer(shifts, shifts), axes=1)
        blends = _bounded(_START_BLENDED * _border_shares(touches), shares)
        return cls(means, covariances, shares, blends, _START_TAIL_SHARE, total)

    @property
    def pairs(self) -> Array:
        """(pairs, 2): those that blend the most. There are no more of them than classes, which bounds the work."""
        first, second = np.nonzero(self.blends)
        largest = np.argsort(-self.blends[first, second], kind="stable")[: len(self.means)]
        return np.column_stack([first, second])[largest]

    @property
    def separations(self) -> Array:
        """For each two classes, the Mahalanobis distance between their means under their mean covariance."""
        first, second = np.triu_indices(len(self.means), 1)
        contrasts = (self.means[first] - self.means[second])[..., None]
        solved = np.linalg.solve((self.covariances[first] + self.covariances[second]) / 2, contrasts)
        return np.sqrt((contrasts * solved).sum(axis=(1, 2)))

    @property
    def contrast(self) -> float:
        """The variance between the classes over that within them, summed over the features."""
        shifts = self.means - self.shares @ self.means
        within = np.tensordot(self.shares, self.covariances, axes=1)
        return float(np.trace(np.linalg.solve(within, shifts.T * self.shares @ shifts)))

    @property
    def fractions(self) -> Array:
        """(components, classes): how much of each class is in each component."""
        pure = np.eye(len(self.means))
        first, second = self.pairs.T
        blended = _FRACTIONS[:, None] * pure[first, None] + (1 - _FRACTIONS[:, None]) * pure[second, None]
        return np.concatenate([pure, pure, blended.reshape(-1, len(pure))])

    def components(self) -> Components:
        n_classes = len(self.means)
        fractions = self.fractions
        first, second = self.pairs.T
        blend_shares = np.repeat(self.blends[first, second] / len(_FRACTIONS), len(_FRACTIONS))
        tail_shares = self.tail_share * self.shares
        pure_shares = self.shares - tail_shares - blend_shares @ fractions[2 * n_classes :]
        shares = np.concatenate([pure_shares, tail_shares, blend_shares])

        covariances = np.tensordot(fractions, self.covariances, axes=1)
        covariances[n_classes : 2 * n_classes] = self.tail_covariance
        contrasts = np.repeat(self.means[first] - self.means[second], len(_FRACTIONS), axis=0)
        covariances[2 * n_classes :] += _FRACTION_VARIANCE * outer(contrasts, contrasts)

        coefficients = log_density_coefficients(fractions @ self.means, covariances)
        coefficients[:, 0] += np.log(shares)
        majorities = fractions.argmax(axis=1) == np.arange(n_classes)[:, None]
        return Components(
            coefficients=coefficients,
            loadings=(fractions / self.shares).T.astype(np.float32),
            majorities=majorities.astype(np.float32),
        )

    def updated(
        self, responsibilities: Array, touches: Array, sums: Array, step_sums: Array, min_variances: Array
    ) -> Mixture:
        """The M-step, from (components, sites) `responsibilities`, and the sums that `class_moments` takes.

        `touches` is 1 where a site has a neighbour of a class. A blend counts only between its two classes, since
        elsewhere it would stand in for noise.
        """
        n_classes = len(self.means)
        counts = responsibilities.sum(axis=1).astype(float)
        means, covariances = class_moments(sums, step_sums, counts[:n_classes], min_variances)
        total = counts.sum()
        shares = np.maximum(counts @ self.fractions, 1) / total
        blends = np.zeros_like(self.blends)
        blended = responsibilities[2 * n_classes :].reshape(-1, len(_FRACTIONS), touches.shape[1])
        for (first, second), rows in zip(self.pairs, blended):
            blends[first, second] = (rows @ (touches[first] * touches[second])).sum() / total
        tail_share = counts[n_classes : 2 * n_classes].sum() / total
        return self._replace(
            means=means,
            covariances=covariances,
            shares=shares,
            blends=_bounded(np.maximum(blends, _MIN_BLENDED * _border_shares(touches)), shares),
            tail_share=float(np.clip(tail_share, _MIN_TAIL_SHARE, _MAX_TAIL_SHARE)),
        )


class Components(NamedTuple):
    """A `Mixture` in the form in which it is evaluated."""

    coefficients: Array
    """Of the `monomials`, in the logarithm of each component's density times its share."""
    loadings: Array
    """(classes, components): times the `densities`, it gives the likelihood of each hidden label."""
    majorities: Array
    """(classes, components): 1 for the class that fills most of a component."""

    def densities(self, terms: Array, usable: Array) -> tuple[Array, Array]:
        """(components, sites) over each site's largest, and the logarithm of that.

        A site that is not `usable` gets the pure classes' shares, under which every label is equally likely.
        """
        log_densities = self.coefficients @ terms
        log_scales = log_densities.max(axis=0)
        log_densities -= log_scales
        ratios = log_densities.astype(np.float32)
        np.exp(np.maximum(ratios, _MIN_LOG_RATIO, out=ratios), out=ratios)
        if not usable.all():
            n_classes = len(self.loadings)
            ratios[:, ~usable] = 0
            ratios[:n_classes, ~usable] = 1 / self.loadings.diagonal()[:, None]
        return ratios, log_scales

    def responsibilities(self, densities: Array, likelihoods: Array, posteriors: Array) -> Array:
        """(components, sites): each component's probability, from the hidden labels' (classes, sites) `posteriors`."""
        return densities * (self.loadings.T @ (posteriors / likelihoods))


def _border_shares(touches: Array) -> Array:
    """(classes, classes), above the diagonal: the share of the sites that touch both."""
    return np.triu(touches @ touches.T, 1).astype(float) / touches.shape[1]


def _bounded(blends: Array, shares: Array) -> Array:
    """`blends`, scaled down where they would leave too little of a class pure. Half of a blend is in each class."""
    blended = (blends + blends.T).sum(axis=1) / 2
    room = _MAX_BLEND_SHARE * shares / np.maximum(blended, _MAX_BLEND_SHARE * shares)
    scaled = blends * np.minimum.outer(room, room)
    return np.where(scaled > np.finfo(np.float32).eps, scaled, 0)
