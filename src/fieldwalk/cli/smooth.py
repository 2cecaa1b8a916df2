"""`fieldwalk smooth`, in memory or by the tile."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.images import Confidence, Spacing
from fieldwalk.cli.job import Job, Outcome, numbers


def smooth(
    job: Job,
    scores: Annotated[Path, Argument(help="Class probabilities or logits, one band each, or a label map.")],
    output: Annotated[Path, Option("--output", "-o", help="The labels: .png, .tif, .npy, .nii or .zarr.")],
    guide: Annotated[Path | None, Option(help="An image whose edges the classes should follow.")] = None,
    weight: Annotated[float | None, Option(min=0, help="The cost of a border, in nats. By default estimated.")] = None,
    kind: Annotated[Literal["auto", "probabilities", "logits", "labels"], Option(help="What the file holds.")] = "auto",
    label_axis: Annotated[int | None, Option(help="The axis of the classes, if the file does not say.")] = None,
    mask: Annotated[Path | None, Option(help="An image that is 0 where there is no data.")] = None,
    spacing: Spacing = None,
    confidence: Confidence = None,
    tiled: Annotated[
        bool, Option("--tiled", help="Work by the tile on Dask, even if the raster fits in memory.")
    ] = False,
) -> Outcome:
    """Clean a classifier's noisy map."""
    import numpy as np

    from fieldwalk.io import results
    from fieldwalk.io.atomic import suffix_of
    from fieldwalk.io.classes import classification, guide_bands
    from fieldwalk.io.images import read_image, read_mask
    from fieldwalk.io.windows import Windows
    from fieldwalk.models.checks import installed_memory
    from fieldwalk.report.colours import label_colours
    from fieldwalk.tasks.recipe import working_bytes

    job.check_paths(
        [scores, guide, mask], (output, (*results.LABELS, ".zarr")), (confidence, (*results.QUANTITIES, ".zarr"))
    )
    stores = any(suffix_of(path) == ".zarr" for path in (scores, output, guide, mask, confidence) if path)
    file, steps = Windows(scores, label_axis), numbers(spacing, "--spacing")
    if tiled or stores or job.scheduler or np.prod(file.shape) * working_bytes(file.bands) > installed_memory() / 2:
        return _by_the_tile(job, file, (guide, mask), (output, confidence), kind, weight, steps)
    given, raster = classification(read_image(scores), kind, label_axis)
    results.check_holds(output, raster.ndim)
    results.check_holds(confidence, raster.ndim)
    if mask:
        given["mask"] &= read_mask(mask, given["mask"].shape)
    if guide:
        given["guide"] = guide_bands(read_image(guide))
    result = fw.smooth(
        **given, weight="auto" if weight is None else weight, spacing=steps or raster.spacing, **job.options
    )
    assert isinstance(result, fw.Smoothed)
    if "labels" in given:
        results.write_labels(output, result.labels, raster, raster.palette, raster.no_data)
    else:
        results.write_labels(output, result.labels.astype(np.int16), raster, label_colours(), no_data=-1)
    results.write_confidence(confidence, result, raster, result.model.live)
    return result, {"input": scores, "read_as": next(iter(given)), "output": output}


def _by_the_tile(
    job: Job, file: Any, inputs: Any, outputs: Any, kind: str, weight: float | None, spacing: Any
) -> Outcome:
    import numpy as np

    from fieldwalk.batch.cluster import connected, in_order, require_dask

    require_dask()
    from fieldwalk.batch.tiles import TiledSmoothed
    from fieldwalk.inference.run import Run
    from fieldwalk.io.classes import guess_kind, guide_bands, masked_classes
    from fieldwalk.io.images import check_format, marked
    from fieldwalk.io.windows import TILED, Converted, Windows, write_tiles
    from fieldwalk.tasks.recipe import Recipe

    files = [file, *(path and Windows(path) for path in inputs)]
    if unfit := [each.path for each in files if each and not each.shape]:
        raise ValueError(f"{unfit[0]} cannot be read by the tile: that needs a 2D raster as .tif, .npy or .zarr")
    if job.report:
        raise ValueError("there is no --report for a raster that is smoothed by the tile")
    for path in filter(None, outputs):
        check_format(path, TILED)
    corners = np.linspace(0, np.subtract(file.shape, 64).clip(0), 12).astype(int)
    like, *some = (file.read((slice(y, y + 64), slice(x, x + 64))) for y in corners[:, 0] for x in corners[:, 1])
    kind = guess_kind(like, *some) if kind == "auto" else kind
    converters: Any = partial(masked_classes, kind=kind), guide_bands, marked
    data, guide, mask = (each and Converted(each, convert) for each, convert in zip(files, converters))
    with connected(job.scheduler, job.workers, 2**20) as client, Run("smoothing", None, 0, 1, job.progress) as run:
        recipe = Recipe(kind, weight, None, spacing or like.spacing)
        result = TiledSmoothed(recipe, data, guide, mask, job.seed, job.threads, job.time_limit)

        def tiles(part: str) -> Iterator[Any]:
            tasks = result.tiles(part)
            for number, tile in enumerate(in_order(client, tasks), 1):
                run.report(f"tile {number} of {len(tasks)}", number / len(tasks))
                yield tile

        dtype, no_data = (result.dtype, like.no_data) if kind == "labels" else (np.int16, -1)
        write_tiles(outputs[0], tiles("labels"), result.shape, result.side, dtype, like, no_data)
        if outputs[1]:
            write_tiles(outputs[1], tiles("confidence"), result.shape, result.side, np.float32, like, None)
    return result, {"input": file.path, "read_as": kind, "output": outputs[0]}
