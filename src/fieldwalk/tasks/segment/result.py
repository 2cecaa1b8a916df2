"""What `segment` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel
from fieldwalk.display.result import Displayed
from fieldwalk.parsing.rasters.partition import RasterPartition
from fieldwalk.parsing.rasters.posterior import RasterBorders
from fieldwalk.parsing.regions.borders import Borders
from fieldwalk.parsing.regions.pixel_partition import PixelPartition
from fieldwalk.parsing.sampling import MAX_PROBABILITY_ERROR
from fieldwalk.tasks.frame import Frame
from fieldwalk.tasks.photograph import Units


@dataclass(frozen=True)
class Region:
    """One region of a segmentation.

    Attributes
    ----------
    label : int
        Its number in `labels`.
    family : {"flat", "shading", "texture", "clutter"}
        The kind of model that explains it best. A raster's regions are "flat", or "shading" if they slope.
    area : int
        In pixels with data.
    colour : float or list of float
        Its mean grey, or its mean of each band, in the picture's own units.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((48, 64), 50, np.uint8)
    >>> image[:, 40:] = 200
    >>> [(region.family, region.area, round(region.colour)) for region in fw.segment(image).regions]
    [('flat', 1920, 50), ('flat', 1152, 200)]
    """

    label: int
    family: str
    area: int
    colour: Any


@dataclass(frozen=True, repr=False, eq=False)
class Alternative(Displayed):
    """One way to divide a picture.

    Attributes
    ----------
    weight : float
        The share of posterior samples that are nearer to this solution than to the others.

    Examples
    --------
    >>> from skimage import data
    >>> import fieldwalk as fw
    >>> alternatives = fw.segment(data.coffee()[::8, ::8], solutions=3).alternatives
    >>> alternatives[1].labels.shape
    (50, 75)
    >>> round(sum(alternative.weight for alternative in alternatives), 6)
    1.0
    """

    weight: float
    _partition: PixelPartition | RasterPartition
    _units: Units
    _frame: Frame

    @property
    def valid(self) -> Array:
        """True at the pixels that have data."""
        return self._frame.valid

    @cached_property
    def labels(self) -> Array:
        """Each pixel's region, or −1 where there is no data. They are numbered from 0, largest first."""
        return self._frame.placed(self._partition.labels, -1)

    @cached_property
    def regions(self) -> list[Region]:
        """The regions, in the order of their labels."""
        unrounded_units = self._units._replace(dtype=np.dtype(float))
        areas = np.bincount(self.labels[self.valid]).tolist()
        colours = unrounded_units.restored(self._partition.means).tolist()
        facts = zip(self._partition.families, areas, colours)
        return [Region(label, family, area, colour) for label, (family, area, colour) in enumerate(facts)]

    def _draw_rgb(self, random: np.random.Generator) -> Array:
        return self._partition.draw(random)

    def synthesize(self, seed: Any = 0) -> Array:
        """Draw a picture from the fitted models.

        Parameters
        ----------
        seed : int, or anything else that `numpy.random.default_rng` takes

        Returns
        -------
        ndarray
            In the dtype and range of the original. Channels are last. No data is NaN, or 0 for integers.
        """
        rgb = self._draw_rgb(np.random.default_rng(seed))
        return self._frame.placed(self._units.restored(rgb.clip(0, 1)), self._units.no_data)

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        return {"shape": self.valid.shape, "regions": len(self._partition.families), "weight": self.weight}

    def panels(self) -> list[Panel]:
        return self._panels_over(None)

    def _panels_over(self, picture: Array | None) -> list[Panel]:
        """The regions and any objects, drawn over `picture` or else over the synthesis; and the synthesis."""
        from fieldwalk.display import overlays

        bands = self.synthesize().reshape(*self.valid.shape, -1)
        synthesis = np.where(self.valid[..., None], bands[..., :3], np.float32(np.nan))
        ground = synthesis if picture is None else picture
        panels = [Panel("Regions", ground, "picture", partial(overlays.borders, self))]
        for kind, draw in overlays.LAYERS.items():
            if getattr(self, kind, None):
                panels.append(Panel(kind.title(), ground, "picture", partial(draw, self)))
        return [*panels, Panel("Synthesis", synthesis, "picture")]


@dataclass(frozen=True, repr=False, eq=False)
class Segmentation(Alternative):
    """What `segment` returns: the solution with the least expected loss, and others.

    It has the `labels`, `valid`, `regions`, `weight` and `synthesize` of an `Alternative`.

    Attributes
    ----------
    alternatives : list of Alternative
        This solution, and then the others by weight. There are fewer than were asked for if the samples hold no more.
    stopped : {"converged", "time_limit"}
        Whether the work was finished, or cut short.
    probability_error : float
        The standard error of a probability of a border or an object, as a root mean square over those that any sample
        has. It is measured between two sets of chains that start apart, so it grows if they stay apart.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((48, 64), 50, np.uint8)
    >>> image[:, 40:] = 200
    >>> result = fw.segment(image)
    >>> result.summary()
    {'shape': (48, 64), 'regions': 2, 'weights': [1.0]}
    >>> float(result.boundary_probability[24, 40])
    1.0
    """

    alternatives: list[Any]
    stopped: str
    probability_error: float
    _rgb: Array
    _borders: Borders | RasterBorders

    @property
    def converged(self) -> bool:
        """Whether the chains ran to their end and agree: `probability_error` is at most 0.1."""
        return self.stopped == "converged" and self.probability_error <= MAX_PROBABILITY_ERROR

    @cached_property
    def picture(self) -> Array:
        """The picture that was segmented, as RGB from 0 to 1, and NaN where there is no data.

        A raster of more than three bands is shown by its three clearest components.
        """
        return self._frame.placed(self._rgb, np.nan)

    @cached_property
    def boundary_probability(self) -> Array:
        """The share of posterior samples in which a border runs beside each pixel. It is 0 where there is no data."""
        return self._frame.placed(self._borders.probability(self._partition.labels), 0)

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        facts = super().summary()
        del facts["weight"]
        facts["weights"] = [round(alternative.weight, 3) for alternative in self.alternatives]
        return facts if self.stopped == "converged" else facts | {"stopped": self.stopped}

    def panels(self) -> list[Panel]:
        from fieldwalk.display import overlays

        panels = self._panels_over(self.picture)
        probability = np.where(self.valid, self.boundary_probability, np.float32(np.nan))
        panels.append(Panel("Boundary probability", probability, "probability"))
        for number, other in enumerate(self.alternatives[1:], 2):
            title = f"Solution {number}, weight {other.weight:.2f}"
            panels.append(Panel(title, self.picture, "picture", partial(overlays.everything, other)))
        return panels
