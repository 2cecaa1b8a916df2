"""`fieldwalk dense-crf`, in memory or by the tile."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fieldwalk.cli.images import Labels, Mask, Spacing
from fieldwalk.cli.job import Device, Job, Outcome, numbers
from fieldwalk.cli.smooth import BatchAxis, LabelAxis, Probabilities, Scale, Tiled
from fieldwalk.io.suffixes import EXACT, LABELS

if TYPE_CHECKING:
    from fieldwalk.cli.classified import Classified
    from fieldwalk.tasks.smooth.dense_terms import DenseTerms
    from fieldwalk.tasks.smooth.scene import Scene


def dense_crf(
    job: Job,
    scores: Annotated[Path, Argument(help="Class probabilities, one band each.")],
    guide: Annotated[Path, Argument(help="The image.")],
    output: Labels,
    smoothness: Annotated[str, Option(help="WEIGHT,SIGMA in pixels.")] = "3,1",
    appearance: Annotated[str, Option(help="WEIGHT,SIGMA in pixels,SIGMA in the guide's units.")] = "4,67,3",
    iterations: Annotated[int, Option(min=0, help="Of mean field.")] = 5,
    scale: Scale = None,
    label_axis: LabelAxis = None,
    batch_axis: BatchAxis = None,
    mask: Mask = None,
    spacing: Spacing = None,
    probabilities: Probabilities = None,
    tiled: Tiled = False,
    device: Device = "cpu",
) -> Outcome:
    """Refine probabilities with a fully connected CRF, at pydensecrf's settings."""
    from fieldwalk.cli.classified import Classified, Reading, in_command_terms
    from fieldwalk.tasks.smooth.dense_terms import checked_terms
    from fieldwalk.tasks.smooth.reader import Inputs
    from fieldwalk.tasks.smooth.scene import line_up
    from fieldwalk.tasks.smooth.survey import working_bytes

    paths = Inputs(scores, guide, mask)
    job.check_paths(list(paths), (output, LABELS), (probabilities, EXACT))
    outputs = {"labels": output} | ({"probabilities": probabilities} if probabilities else {})
    terms = checked_terms(numbers(smoothness, "--smoothness"), numbers(appearance, "--appearance"), iterations)
    with in_command_terms():
        reading = Reading("probabilities", label_axis, batch_axis, scale, spacing)
        files = Classified(job, paths, outputs, reading, tiled, working_bytes)
        scene = line_up(files.kind, files.arrays, **files.layout)
        review, counts = (_by_the_tile if files.by_tile else _in_memory)(job, files, scene, terms)
    facts = {"classes": len(scene.reader.codes), "shape": scene.reader.shape}
    return replace(review, facts=facts), {**counts, "input": scores, "output": output}


def _in_memory(job: Job, files: "Classified", scene: "Scene", terms: "DenseTerms") -> Outcome:
    from fieldwalk.cli.classified import small_labels
    from fieldwalk.compute.run import Run
    from fieldwalk.tasks.smooth.dense_terms import dense_answer, solve_dense
    from fieldwalk.tasks.smooth.review import combine, review

    answers = []
    reviews = []
    with Run("dense CRF", job.time_limit, 0, job.threads, job.progress) as run:
        for patch, marginals in solve_dense(scene, terms, run):
            answers.append(dense_answer(patch, marginals))
            reviews.append(review(scene.reader.codes, answers[-1], patch.guide, None))
    labels = scene.as_pixels([answer.labels for answer in answers], "labels")
    maps = {"labels": small_labels(labels, files.kind)}
    if "probabilities" in files.outputs:
        maps["probabilities"] = scene.as_scores([answer.probabilities for answer in answers], None)
    files.write(maps, labels >= 0, scene.reader.codes)
    return combine(reviews, reviews[0].maps, {}), {}


def _by_the_tile(job: Job, files: "Classified", scene: "Scene", terms: "DenseTerms") -> Outcome:
    from fieldwalk.batch.tiles import OnDask, dense_tasks
    from fieldwalk.cli.tiled import solve_and_write, workers_for

    backend = OnDask(scene.arrays, job.threads, job.time_limit)
    pictures = [dense_tasks(backend, reader, terms, *files.outputs, "review") for reader in scene.readers()]
    with workers_for(job) as compute:
        return solve_and_write(job, files, compute, pictures, terms, scene.reader.codes)
