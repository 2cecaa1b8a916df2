"""`fieldwalk smooth`, in memory or by the tile."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.images import Confidence, Labels, Mask, Spacing
from fieldwalk.cli.job import Device, Job, Outcome, numbers
from fieldwalk.io.suffixes import EXACT, LABELS, QUANTITIES

if TYPE_CHECKING:
    from fieldwalk.cli.classified import Classified

Probabilities = Annotated[Path | None, Option(help="Also write every class's probability, in a format other than PNG.")]
LabelAxis = Annotated[str | None, Option(help='The axis of the classes, or "none" if the scores are one class\'s.')]
BatchAxis = Annotated[str | None, Option(help="The axis of independent pictures.")]
Scale = Annotated[str | None, Option(help="What a stored 1 stands for, such as 0.01 or 1/255. By default the file's.")]
Tiled = Annotated[bool, Option("--tiled", help="Work by the tile on Dask, even if the raster fits in memory.")]


def smooth(
    job: Job,
    scores: Annotated[Path, Argument(help="Class probabilities or logits, one band each, or a label map.")],
    output: Labels,
    guide: Annotated[Path | None, Option(help="An image whose edges the classes should follow.")] = None,
    known: Annotated[
        Path | None, Option(help="A map of true classes to keep and learn from; elsewhere −1 or no data.")
    ] = None,
    truth: Annotated[
        Path | None, Option(help="A map of true classes, like --known, to score the result against.")
    ] = None,
    unknown: Annotated[int | None, Option(help="Another code for unknown in --known and --truth, such as 255.")] = None,
    weight: Annotated[float | None, Option(min=0, help="The cost of a border, in nats. By default estimated.")] = None,
    min_size: Annotated[int | None, Option(min=0, help="Patches of fewer pixels join a neighbour.")] = None,
    connectivity: Annotated[
        int | None, Option(help="Of those patches: 4 or 8; or 6, 18 or 26. By default the most.")
    ] = None,
    keep: Annotated[str | None, Option(help="Classes to leave alone, such as 3,7.")] = None,
    kind: Annotated[Literal["auto", "probabilities", "logits", "labels"], Option(help="What the file holds.")] = "auto",
    scale: Scale = None,
    label_axis: LabelAxis = None,
    batch_axis: BatchAxis = None,
    mask: Mask = None,
    spacing: Spacing = None,
    confidence: Confidence = None,
    probabilities: Probabilities = None,
    tiled: Tiled = False,
    device: Device = "cpu",
) -> Outcome:
    """Clean a classifier's noisy map."""
    from fieldwalk.cli.classified import Classified, Reading, in_command_terms
    from fieldwalk.tasks.smooth.reader import Inputs
    from fieldwalk.tasks.smooth.survey import working_bytes

    paths = Inputs(scores, guide, mask, known, truth)
    job.check_paths(list(paths), (output, LABELS), (confidence, QUANTITIES), (probabilities, EXACT))
    named = {"labels": output, "confidence": confidence, "probabilities": probabilities}
    outputs = {name: path for name, path in named.items() if path}
    options = {
        "weight": "auto" if weight is None else weight,
        "min_size": min_size,
        "connectivity": connectivity,
        "keep": numbers(keep, "--keep"),
    }
    with in_command_terms():
        reading = Reading(kind, label_axis, batch_axis, scale, spacing, unknown)
        files = Classified(job, paths, outputs, reading, tiled, working_bytes if weight else _default_bytes)
        work = _by_the_tile if files.by_tile else _in_memory
        result, counts = work(job, files, options, bool(job.report or truth))
    if isinstance(result, fw.Review) and files.kind == "labels" and files.like.palette is not None:
        result = replace(result, colours=files.like.palette.take(result.classes.astype(int), axis=0, mode="clip"))
    return result, {**counts, "input": scores, "read_as": files.kind, "output": output}


def _default_bytes(classes: int) -> int:
    """For each pixel of a call in memory: the scores as read, converted and copied, and the results."""
    return 16 * classes + 40


def _smoothed(job: Job, files: "Classified", options: dict[str, Any]) -> Any:
    scores, guide, mask, known, _ = files.arrays
    arrays: dict[str, Any] = {files.kind: scores, "guide": guide, "mask": mask, "known": known}
    return fw.smooth(**arrays, **files.layout, **options, **job.options)


def _in_memory(job: Job, files: "Classified", options: dict[str, Any], reviewed: bool) -> Outcome:
    from fieldwalk.cli.classified import small_labels

    result = _smoothed(job, files, options)
    outcome = result.review(files.arrays.truth) if reviewed else result
    maps = {name: getattr(result, name) for name in files.outputs}
    valid = result.valid
    files.write(
        maps | {"labels": small_labels(result.labels, files.kind)}, None if valid.all() else valid, result.classes
    )
    return outcome, {}


def _by_the_tile(job: Job, files: "Classified", options: dict[str, Any], reviewed: bool) -> Outcome:
    from fieldwalk.cli.tiled import solve_and_write, workers_for

    wanted = [*files.outputs, *["review"] * reviewed]
    with workers_for(job) as compute:
        result = _smoothed(replace(job, quiet=True), files, options)
        pictures = [
            result.tasks(*wanted, picture=number, truth=files.arrays.truth) for number in range(result.pictures)
        ]
        review, counts = solve_and_write(job, files, compute, pictures, (options, wanted), result.classes)
    return replace(review, facts=result.summary()) if review else result, counts
