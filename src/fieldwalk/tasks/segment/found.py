"""The solutions of a photograph or a raster, before they are made a result."""

from collections.abc import Sequence
from typing import NamedTuple

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.rasters.partition import RasterPartition
from fieldwalk.parsing.rasters.posterior import RasterBorders
from fieldwalk.parsing.regions.borders import Borders
from fieldwalk.parsing.regions.pixel_partition import PixelPartition
from fieldwalk.tasks.frame import Frame
from fieldwalk.tasks.photograph import Units


class Found(NamedTuple):
    partitions: Sequence[PixelPartition | RasterPartition]
    weights: Array
    borders: Borders | RasterBorders
    probability_error: float
    rgb: Array
    units: Units
    frame: Frame
    consequence: str
    """What a time limit did to the answer, if one was reached."""
