"""`fieldwalk classify`: reading its files, and writing its results."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.images import ChannelAxis, Confidence, Labels, Mask, Spacing
from fieldwalk.cli.job import Job, Outcome
from fieldwalk.cli.smooth import Probabilities
from fieldwalk.io.suffixes import EXACT, LABELS, QUANTITIES

Classes = Annotated[str | None, Option(help='How many, or "auto". By default, one for each prior, or else "auto".')]
Priors = Annotated[Path | None, Option(help="An atlas on the image's grid, with one band for each class.")]


def classify(
    job: Job,
    image: Annotated[Path, Argument(help="A picture or a volume, with any number of bands.")],
    output: Labels,
    classes: Classes = None,
    mask: Mask = None,
    priors: Priors = None,
    bias: Annotated[bool, Option(help="Whether to look for a bias field.")] = True,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = None,
    probabilities: Probabilities = None,
    confidence: Confidence = None,
    bias_field: Annotated[Path | None, Option(help="Also write the gain: one band, or one for each.")] = None,
    corrected: Annotated[Path | None, Option(help="Also write the image without its bias, as float32.")] = None,
) -> Outcome:
    """Divide a scan or a raster into classes, with no training."""
    import numpy as np

    from fieldwalk.cli.rasters import pixel_lengths, read_beside, read_picture
    from fieldwalk.display.colours import label_colours
    from fieldwalk.io import results
    from fieldwalk.io.strokes import marked

    count = _class_count(classes)
    exact = ((path, EXACT) for path in (probabilities, bias_field, corrected))
    job.check_paths([image, mask, priors], (output, LABELS), (confidence, QUANTITIES), *exact)
    raster = read_picture(image, channel_axis)
    for path in (output, confidence, probabilities, bias_field, corrected):
        results.check_holds(path, raster)
    colours = raster.colours
    # The file's own gaps are not passed as a mask, which would say that the rest has no blank background.
    gaps = np.broadcast_to(~raster.valid[..., None], colours.shape)
    result = fw.classify(
        np.ma.MaskedArray(colours, gaps),
        count,
        mask=marked(read_beside(mask, raster)) if mask else None,
        spacing=pixel_lengths(spacing, raster),
        priors=read_beside(priors, raster).quantity if priors else None,
        channel_axis=-1,
        bias=bias,
        **job.options,
    )

    valid = result.valid
    results.write_labels(output, results.in_smallest_dtype(result.labels), raster, label_colours())
    results.write_quantity(probabilities, result.probabilities, raster, valid, "probabilities")
    if confidence:
        results.write_probability(confidence, result.confidence, raster, valid, "confidence")
    results.write_quantity(bias_field, result.fields, raster, None, "bias_field")
    if corrected:
        # A blank background keeps its value, as other programs expect of a corrected scan.
        results.write_quantity(corrected, result.corrected, raster, raster.valid, "corrected")
    return result, {"input": image, "output": output}


def _class_count(option: str | None) -> Any:
    if option is None or option == "auto":
        return "auto"
    if not option.isdecimal():
        raise ValueError(f'--classes should be a whole number or "auto", not {option!r}')
    return int(option)
