"""`fieldwalk cutout` and `restore`: reading their files, and writing their results."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.job import Job, Outcome
from fieldwalk.io.suffixes import LABELS, PICTURES, QUANTITIES

Confidence = Annotated[Path | None, Option(help="Also write the confidence: grey in a PNG, or else values.")]
Spacing = Annotated[str | None, Option(help="The pixel size along each axis, such as 2.5,1,1. By default the file's.")]
Labels = Annotated[Path, Option("--output", "-o", help="The labels: .png, .tif, .npy, .nii, .zarr or .nc.")]
Mask = Annotated[Path | None, Option(help="An image that is 0 where there is no data.")]
ChannelAxis = Annotated[str | None, Option(help='The axis of the bands, or "none", if the file does not say rightly.')]


def cutout(
    job: Job,
    image: Annotated[Path, Argument(help="A picture or a volume.")],
    output: Labels,
    scribbles: Annotated[Path | None, Argument(help="Painted strokes, or class numbers with 0 for unmarked.")] = None,
    box: Annotated[str | None, Option(help="X0,Y0,X1,Y1 round one object, or X0,Y0,Z0,X1,Y1,Z1, in pixels.")] = None,
    objects_only: Annotated[
        bool | None, Option(help="Whether the background is unmarked, and becomes 0. By default, with one class.")
    ] = None,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = None,
    confidence: Confidence = None,
) -> Outcome:
    """Label every pixel from a few strokes, or cut an object out of a box."""
    import numpy as np

    from fieldwalk.cli.rasters import box_corners, pixel_lengths, read_beside, read_picture, valid_pixels
    from fieldwalk.display.colours import label_colours
    from fieldwalk.io import results
    from fieldwalk.io.strokes import read_strokes

    job.check_paths([image, scribbles, mask], (output, LABELS), (confidence, QUANTITIES))
    raster = read_picture(image, channel_axis)
    results.check_holds(output, raster)
    results.check_holds(confidence, raster)
    marks, stroke_colours = read_strokes(read_beside(scribbles, raster), raster) if scribbles else (None, None)
    result = fw.cutout(
        raster.colours,
        marks,
        box=box_corners(box, raster),
        objects_only=objects_only,
        mask=valid_pixels(raster, mask),
        spacing=pixel_lengths(spacing, raster),
        channel_axis=-1,
        **job.options,
    )

    if box:
        palette = np.array([[0, 0, 0], [255, 255, 255]], np.uint8)  # A white object on black
    elif stroke_colours is not None:
        palette = stroke_colours
    else:
        palette = label_colours()
    results.write_labels(output, results.in_smallest_dtype(result.labels), raster, palette)
    if confidence:
        results.write_probability(confidence, result.confidence, raster, result.valid, "confidence")
    return result, {"input": image, "colours": _hex_colours(stroke_colours), "output": output}


def _hex_colours(palette: Any) -> dict[int, str] | None:
    """Each class's colour as #rrggbb. The palette's first row is for unmarked pixels."""
    if palette is None:
        return None
    return {number: f"#{colour.tobytes().hex()}" for number, colour in enumerate(palette[1:], start=1)}


def restore(
    job: Job,
    image: Annotated[Path, Argument(help="A grey or colour picture.")],
    output: Annotated[Path, Option("--output", "-o", help="The restored picture.")],
    missing: Annotated[Path | None, Option(help="An image that is not 0 at the pixels to fill in.")] = None,
    noise: Annotated[float | None, Option(min=0, help="Its standard deviation, in the file's units.")] = None,
    mask: Mask = None,
    channel_axis: ChannelAxis = None,
    confidence: Confidence = None,
) -> Outcome:
    """Remove noise from a picture, and fill in missing pixels."""
    import numpy as np

    from fieldwalk.cli.rasters import read_beside, read_flat, valid_pixels
    from fieldwalk.io import results
    from fieldwalk.io.strokes import marked

    job.check_paths([image, missing, mask], (output, PICTURES), (confidence, QUANTITIES))
    raster = read_flat(image, channel_axis)
    results.check_holds(output, raster, as_picture=True)
    results.check_holds(confidence, raster)
    valid = valid_pixels(raster, mask)
    if raster.is_indexed:
        raster = replace(raster, values=raster.colours, palette=None, no_data=None, has_alpha=False)
    to_fill = marked(read_beside(missing, raster)) if missing else np.zeros_like(valid)
    # The stored numbers are restored, so that the output can keep their scale.
    stored_noise = None if noise is None else noise / float(np.max(np.abs(raster.scale)))
    stored, bands = (raster.stored, -1) if raster.bands > 1 else (raster.stored[..., 0], None)
    result = fw.restore(
        stored, missing=to_fill, mask=valid | to_fill, noise=stored_noise, channel_axis=bands, **job.options
    )
    results.write_as_input(output, np.atleast_3d(result.image), raster, result.valid, "restored")
    if confidence:
        results.write_probability(confidence, result.confidence, raster, result.valid, "confidence")
    return result, {"input": image, "output": output}
