"""What the image commands share in reading their files and the options that refer to their axes."""

from pathlib import Path

from fieldwalk.cli.job import numbers
from fieldwalk.compute.aliases import Array
from fieldwalk.io.axes import as_picture
from fieldwalk.io.grids import on_grid
from fieldwalk.io.images import open_raster
from fieldwalk.io.raster import SPATIAL, Raster
from fieldwalk.io.strokes import marked


def read_picture(path: Path, channel_axis: str | None = None) -> Raster:
    """A picture or a volume."""
    return as_picture(open_raster(path).read(), channel_axis)


def read_flat(path: Path, channel_axis: str | None = None) -> Raster:
    """A file that must hold one 2D picture."""
    raster = read_picture(path, channel_axis)
    if len(raster.shape) != 2:
        raise ValueError(f"{path} should be one 2D picture, but has shape {raster.shape} and {raster.bands} band(s)")
    return raster


def read_beside(path: Path, main: Raster) -> Raster:
    """A file that must lie on the grid of the main input."""
    return on_grid(open_raster(path).read(), main)


def valid_pixels(raster: Raster, mask: Path | None) -> Array:
    """Where both the file and any `--mask` say that there is data."""
    return raster.valid & marked(read_beside(mask, raster)) if mask else raster.valid


def _file_axes(raster: Raster) -> str:
    """The spatial axes in the file's order, with any of length 1 that the raster has dropped."""
    return "".join(axis for axis in raster.layout.upper() if axis in SPATIAL)


def pixel_lengths(option: str | None, raster: Raster) -> list[float] | None:
    """`--spacing`, which follows the file's order of axes, or else the file's own."""
    given = numbers(option, "--spacing")
    if given and len(given) == len(_file_axes(raster)):
        return [given[_file_axes(raster).index(axis)] for axis in raster.spatial_axes]
    return given or raster.lengths


def box_corners(option: str | None, raster: Raster) -> list[float] | None:
    """`--box`, in which X, Y and Z are the format's own, as `cutout` takes it: with the array's last axis first."""
    given = numbers(option, "--box")
    if given is None:
        return None
    count = len(given) // 2
    names = [axis for axis in "XYZ" if axis in (raster.spatial_axes if count < 3 else _file_axes(raster))]
    if len(given) != 2 * len(names):
        form = ",".join(f"{axis}{end}" for end in "01" for axis in names)
        raise ValueError(
            f"--box should be {form}, since {raster.source} has shape {raster.shape} and {raster.bands} band(s); "
            "if that is wrong, say --channel-axis"
        )
    corners = dict(zip(names, given)), dict(zip(names, given[count:]))
    return [corner[axis] for corner in corners for axis in raster.spatial_axes[::-1]]
