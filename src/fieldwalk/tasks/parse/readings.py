"""From samples of a picture's objects and of its regions, to a few whole readings of it.

Objects are sampled first. The regions are then sampled again with the likeliest objects painted out. Sample i of the
objects and sample i of the regions together make one sample of the parse, so there must be equally many of each.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.alternatives import k_adventurers
from fieldwalk.parsing.objects.layer import Layer
from fieldwalk.parsing.objects.scene import Scene
from fieldwalk.parsing.regions.consensus import losses
from fieldwalk.parsing.regions.region_posterior import RegionPosterior
from fieldwalk.tasks.parse.result import Parse, Reading
from fieldwalk.tasks.photograph import Photograph

_OBJECT_LOSS_WEIGHT = 10.0  # What a disagreement about objects counts for, by area, beside one about regions
# A reading gets regions of its own if it disagrees with the best about more than this share of the objects' area.
# Otherwise it reuses a sample of the best one's regions, which saves running the chains again.
_MAX_SHARED_DISAGREEMENT = 0.5


@dataclass(frozen=True)
class Background:
    """A picture, and the posterior of its regions with any objects painted out."""

    photograph: Photograph
    unpainted: RegionPosterior
    sample_regions: Callable[[Array], RegionPosterior]
    run: Run

    def behind(self, layer: Layer) -> RegionPosterior:
        """The regions behind a layer; or those of the picture as it is, if there is no time to sample them again."""
        rgb = self.photograph.rgb
        if self.run.overdue():
            return self.unpainted
        painted = layer.behind(rgb, self.photograph.coverage.valid)
        if painted is not rgb and self.run.spent + self.unpainted.seconds > self.run.time_limit:
            self.run.give_up()
        return self.unpainted if painted is rgb or self.run.overdue() else self.sample_regions(painted)


def _object_losses(options: Array, samples: Array, areas: Array) -> Array:
    """The area of the objects that exist in just one of an option and a sample: |A| + |B| − 2 |A ∩ B|."""
    option_areas = options * areas
    return option_areas.sum(axis=1)[:, None] + samples @ areas - 2 * option_areas @ samples.T


def _mostly_differ(first: Array, second: Array, areas: Array) -> bool:
    in_one = first != second
    in_either = first | second
    return in_one @ areas > _MAX_SHARED_DISAGREEMENT * in_either @ areas


def choose_readings(scene: Scene, samples: Array, background: Background, count: int) -> Parse:
    """The likeliest reading and up to `count` − 1 others, given `samples` of which of the scene's candidates exist."""
    rgb, _, units, frame = background.photograph
    placement = frame.placement(rgb.shape)
    probabilities = samples.mean(axis=0)
    # The options are the best answer, and then every sample if more than one reading is wanted.
    in_view = scene.in_view(np.vstack([scene.likeliest(samples), samples]))
    object_samples = in_view[1:]
    object_options = in_view if count > 1 else in_view[:1]
    best_objects = object_options[0]
    best_layer = Layer(scene, best_objects, probabilities, placement)
    regions = background.behind(best_layer)
    region_options = np.vstack([regions.best, regions.samples])[: len(object_options)]

    object_losses = _object_losses(object_options, object_samples, scene.areas)
    region_losses = losses(region_options, regions.samples, regions.evidence.atoms.areas)
    rows, weights = k_adventurers(_OBJECT_LOSS_WEIGHT * object_losses + region_losses, count, keep_first=True)

    best_weight = float(weights[0])
    best_partition = regions.to_pixels(regions.best)
    readings = [Reading(best_weight, best_partition, units, frame, best_layer)]
    for row, weight in zip(rows[1:], weights[1:].tolist()):
        layer = Layer(scene, object_options[row], probabilities, placement)
        if _mostly_differ(object_options[row], best_objects, scene.areas):
            own_regions = background.behind(layer)
            partition = own_regions.to_pixels(own_regions.best)
        else:
            partition = regions.to_pixels(region_options[row])
        readings.append(Reading(weight, partition, units, frame, layer))
    return Parse(
        weight=best_weight,
        _partition=best_partition,
        _units=units,
        _frame=frame,
        _layer=best_layer,
        alternatives=readings,
        stopped="converged",
        _rgb=rgb,
        _borders=regions.borders,
    )
