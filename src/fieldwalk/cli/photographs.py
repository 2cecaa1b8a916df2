"""`fieldwalk segment`, `parse` and `reconstruct`, which interpret a photograph. The first also takes rasters."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.images import ChannelAxis, Labels, Mask, Spacing
from fieldwalk.cli.job import Job, Outcome, numbers
from fieldwalk.io.suffixes import EXACT, LABELS, PICTURES, QUANTITIES

if TYPE_CHECKING:
    from fieldwalk.io.raster import Raster

Photograph = Annotated[Path, Argument(help="A grey or colour picture.")]
Scale = Annotated[float, Option(help="Larger gives fewer, larger regions.")]
Solutions = Annotated[int, Option(min=1, help="How many distinct solutions to keep.")]
Cues = Annotated[
    Literal["learned", "classic"], Option(help="Edges from a network trained on the Berkeley data, or from filters.")
]
Synthesis = Annotated[Path | None, Option(help="Also write a picture drawn from the fitted models.")]

_SCIENTIFIC_FAMILIES = ("imagej", "ome", "ome-zarr", "nifti", "cf")


def _read_photograph(path: Path, mask: Path | None, *outputs: Path | None) -> tuple["Raster", Any, Any]:
    """A file's raster; its pixels, with any opacity as a last channel; and where it has data.

    It also checks that the formats of the `outputs` can hold a map of it.
    """
    from fieldwalk.cli.rasters import read_flat, valid_pixels
    from fieldwalk.io.results import check_holds

    raster = read_flat(path).with_rows_first()
    for output in outputs:
        check_holds(output, raster)
    if _may_hide_alpha(raster):
        raster = replace(raster, has_alpha=True)
    return raster, _photograph_pixels(raster), valid_pixels(raster, mask)


def _may_hide_alpha(raster: "Raster") -> bool:
    """Whether it is a bare array, which cannot say that its second or fourth band is opacity."""
    return raster.family == "array" and raster.axes_guessed and raster.bands in (2, 4)


def _read_any_bands(path: Path, channel_axis: str | None, spacing: str | None) -> "Raster":
    """A picture or a volume. Axes that the file does not name are read as in a call."""
    from fieldwalk.io.axes import as_picture, states_all_axes
    from fieldwalk.io.images import open_raster
    from fieldwalk.io.raster import BANDS
    from fieldwalk.tasks.axes import image_axes

    stored = open_raster(path).read()
    if not (channel_axis or states_all_axes(stored) or BANDS in stored.axes):
        axis = image_axes(stored.values, None, spacing=numbers(spacing, "--spacing"))[1]
        channel_axis = str(axis)
    return as_picture(stored, channel_axis).with_rows_first()


def _photograph_pixels(raster: "Raster") -> Any:
    """Grey or RGB, with any opacity as a last channel."""
    import numpy as np

    source = raster.source
    if len(raster.shape) != 2:
        raise ValueError(f"{source} has shape {raster.shape}, but a photograph is one 2D picture")
    if raster.bands == 4:
        warnings.warn(f"{source} has four bands, none of which is opacity; only the first three are used", stacklevel=1)
    elif raster.bands not in (1, 3):
        raise ValueError(f"{source} has {raster.bands} bands, but a photograph is grey or RGB")
    pixels = raster.colours[..., :3]
    return np.dstack([pixels, raster.values[..., -1]]) if raster.has_alpha and not raster.is_scaled else pixels


def _is_measured(raster: "Raster") -> bool:
    """Whether a file holds measurements, and not a photograph: by its axes, its place or its format."""
    is_scientific = raster.place is not None or raster.family in _SCIENTIFIC_FAMILIES
    return is_scientific or len(raster.shape) != 2


def _has_transparency(raster: "Raster") -> bool:
    """Whether some pixels are clear as a picture's are, rather than lacking data as a map's do."""
    return (raster.has_alpha or raster.family == "picture") and not (raster.is_mapped or raster.valid.all())


def _check_synthesis(path: Path, raster: "Raster", bands: int | None = 3) -> None:
    from fieldwalk.io.results import check_holds

    colours = raster.colours[..., :bands]
    plain = replace(raster, values=colours, mask=raster.valid[..., None], palette=None, scale=1.0, offset=0.0)
    check_holds(path, replace(plain, has_alpha=False, no_data=None), as_picture=True)


def _write_regions(result: Any, like: "Raster", *, labels: Path | None, synthesis: Path | None) -> None:
    """Write those of a segmentation's labels and synthesis that have a path."""
    from fieldwalk.display.colours import label_colours
    from fieldwalk.io import results

    if synthesis:
        results.write_picture(synthesis, result.synthesize(), like, result.valid)
    if labels:
        results.write_labels(labels, results.in_smallest_dtype(result.labels), like, label_colours())


def _read_depth_hint(path: Path, photograph: "Raster") -> Any:
    """One depth for each pixel, with NaN where the file has no data. A grey picture may be stored as RGB.

    A network's hint is often of another size. Only one that has a place can be checked against the photograph's.
    """
    import numpy as np

    from fieldwalk.io.axes import as_picture
    from fieldwalk.io.grids import on_grid
    from fieldwalk.io.images import open_raster

    stored = open_raster(path).read()
    raster = on_grid(stored, photograph) if stored.place and photograph.place else as_picture(stored).with_rows_first()
    if len(raster.shape) != 2:
        raise ValueError(f"{path} should be one 2D picture, but has shape {raster.shape}")
    if np.ptp(raster.colours[raster.valid], axis=-1).any():
        raise ValueError(f"{path} is in colour, but a depth hint has one value for each pixel")
    return np.where(raster.valid, raster.colours[..., 0], np.nan)


def segment(
    job: Job,
    image: Annotated[Path, Argument(help="A photograph, a raster of any number of bands, or a volume.")],
    output: Labels,
    scale: Scale = 1.0,
    solutions: Solutions = 1,
    kind: Annotated[
        Literal["auto", "photograph", "raster"],
        Option(help="A photograph has a few large regions, and a raster as many as its data support."),
    ] = "auto",
    cues: Cues = "learned",
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = None,
    alternatives: Annotated[
        Path | None, Option(help="Also write every solution's labels, stacked, in a format other than PNG.")
    ] = None,
    boundaries: Annotated[Path | None, Option(help="Also write the boundary probability.")] = None,
    polygons: Annotated[Path | None, Option(help="Also write the regions as GeoJSON, with areas and means.")] = None,
    synthesis: Synthesis = None,
) -> Outcome:
    """Divide a photograph, a raster or a volume into regions."""
    import numpy as np

    from fieldwalk.cli.rasters import pixel_lengths, valid_pixels
    from fieldwalk.io import results
    from fieldwalk.io.polygons import POLYGONS, georeference, write_polygons
    from fieldwalk.tasks.segment.kinds import has_alpha

    maps = (output, LABELS), (alternatives, EXACT), (boundaries, QUANTITIES)
    job.check_paths([image, mask], *maps, (polygons, POLYGONS), (synthesis, PICTURES))
    raster = _read_any_bands(image, channel_axis, spacing)
    if kind == "auto" and (spacing or _is_measured(raster)):
        kind = "raster"
    if kind == "photograph" and _may_hide_alpha(raster):
        raster = replace(raster, has_alpha=True)
    if kind == "auto":
        if raster.bands in (2, 4) and not raster.has_alpha and raster.valid.any():  # As in a call
            raster = replace(raster, has_alpha=has_alpha(raster.values, raster.valid))
        kind = "photograph" if raster.bands in (1, 3) else "raster"
    for path, _ in maps:
        results.check_holds(path, raster)
    place = georeference(raster) if polygons else {}
    if synthesis:
        _check_synthesis(synthesis, raster, None if kind == "raster" else 3)
    result = fw.segment(
        raster.colours if kind == "raster" else _photograph_pixels(raster),
        mask=valid_pixels(raster, mask),
        scale=scale,
        solutions=solutions,
        kind=kind,
        cues=cues,
        spacing=pixel_lengths(spacing, raster) if spacing or kind == "raster" else None,
        channel_axis=-1,
        **job.options,
    )
    if alternatives:
        stacked = np.stack([alternative.labels for alternative in result.alternatives], axis=-1)
        if stacked.max() < 2**15:
            stacked = stacked.astype(np.uint16 if result.valid.all() else np.int16)
        results.write_labels(alternatives, stacked, raster, None)
    if boundaries:
        results.write_probability(boundaries, result.boundary_probability, raster, result.valid, "boundaries")
    if polygons:
        write_polygons(polygons, fw.polygons(result, **place))
    _write_regions(result, raster, labels=output, synthesis=synthesis)
    return result, {"kind": kind, "input": image, "output": output}


def parse(
    job: Job,
    image: Photograph,
    output: Annotated[Path, Option("--output", "-o", help="The parse tree as .json, or its objects as .svg.")],
    kinds: Annotated[str | None, Option(help="Some of curves,points,faces,words. By default all.")] = None,
    scale: Scale = 1.0,
    solutions: Solutions = 1,
    cues: Cues = "learned",
    mask: Mask = None,
    labels: Annotated[Path | None, Option(help="Also write the regions' labels.")] = None,
    synthesis: Synthesis = None,
) -> Outcome:
    """Find the regions, curves, points, faces and words of a photograph."""
    from fieldwalk.io.trees import TREES, write_tree

    job.check_paths([image, mask], (output, TREES), (labels, LABELS), (synthesis, PICTURES))
    raster, pixels, valid = _read_photograph(image, mask, labels)
    if synthesis:
        _check_synthesis(synthesis, raster)
    wanted = None if kinds is None else kinds.replace(",", " ").split()
    result = fw.parse(pixels, mask=valid, kinds=wanted, scale=scale, solutions=solutions, cues=cues, **job.options)
    _write_regions(result, raster, labels=labels, synthesis=synthesis)
    write_tree(output, result)
    text = " ".join(word.text for word in result.words)
    return result, {"text": text or None, "input": image, "output": output}


def reconstruct(
    job: Job,
    image: Annotated[Path, Argument(help="A line drawing, a picture of blocks, or a photograph.")],
    output: Annotated[Path, Option("--output", "-o", help="The first solution: .obj, .glb, .gltf or .ply.")],
    solutions: Solutions = 2,
    kind: Annotated[Literal["auto", "drawing", "photograph"], Option(help="What the picture is.")] = "auto",
    depth_hint: Annotated[Path | None, Option(help="A guess at a photograph's depth. Larger is farther.")] = None,
    cues: Cues = "learned",
    mask: Mask = None,
    second: Annotated[Path | None, Option(help="Also write the second solution, if there is one.")] = None,
    depth: Annotated[Path | None, Option(help="Also write the depth: a .png to look at, or else values.")] = None,
    uncertainty: Annotated[Path | None, Option(help="Also write the depth's standard deviation.")] = None,
) -> Outcome:
    """Lift a drawing or a photograph into three dimensions."""
    import numpy as np

    from fieldwalk.cli.rasters import read_beside
    from fieldwalk.io import results
    from fieldwalk.io.atomic import suffix_of
    from fieldwalk.io.meshes import MESHES, write_mesh
    from fieldwalk.io.strokes import marked
    from fieldwalk.tasks.images import full_scale
    from fieldwalk.tasks.reconstruct.from_drawing import is_on_blank_paper

    meshes = (output, MESHES), (second, MESHES)
    job.check_paths([image, depth_hint, mask], *meshes, (depth, QUANTITIES), (uncertainty, QUANTITIES))
    raster, pixels, valid = _read_photograph(image, mask, depth, uncertainty)
    hint = _read_depth_hint(depth_hint, raster) if depth_hint else None
    lifted: Any = partial(fw.reconstruct, solutions=solutions, kind=kind, depth_hint=hint, cues=cues, **job.options)
    result = None
    if kind != "photograph" and hint is None and _has_transparency(raster):
        # A drawing's transparent ground is its paper, and only a photograph's has no data.
        opacity = pixels[..., -1] if raster.has_alpha else raster.valid * pixels.dtype.type(full_scale(pixels))
        on_paper = np.dstack([raster.colours[..., :3], opacity])
        unmasked = marked(read_beside(mask, raster)) if mask else None
        if kind == "drawing" or is_on_blank_paper(on_paper, unmasked):
            result = lifted(on_paper, mask=unmasked)
    if result is None or result.kind != "drawing":
        result = lifted(pixels, mask=valid)
    depths, deviations = result.depth, result.uncertainty
    if result.kind == "photograph":  # A picture shows log depth, or the sky would leave no colours for the rest.
        depths = np.log(depths) if depth and suffix_of(depth) == ".png" else depths
        deviations = deviations / result.depth if uncertainty and suffix_of(uncertainty) == ".png" else deviations
    results.write_quantity(depth, depths, raster, result.valid, "depth")
    results.write_quantity(uncertainty, deviations, raster, result.valid, "uncertainty")
    for path, shape in zip((output, second), result.solutions):
        if path:
            write_mesh(path, shape, result.picture)
    return result, {"input": image, "output": output}
