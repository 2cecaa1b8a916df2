"""Parsing a photograph into regions, curves, points, faces and words.

Detectors and filters propose candidates. The chains of `segment` then sample them together with the regions.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, Literal

from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.parsing.objects.layer import Layer, look_alike
from fieldwalk.parsing.objects.scene import Scene
from fieldwalk.parsing.posterior import ParsePosterior
from fieldwalk.parsing.proposals.detections import distinct
from fieldwalk.parsing.proposals.marks import propose_marks
from fieldwalk.tasks.pace import affordable_pixels, parsing_steps
from fieldwalk.tasks.parse.proposals import DETECTED_KINDS, Detector, detect
from fieldwalk.tasks.parse.result import KINDS, Parse, Reading
from fieldwalk.tasks.photograph import Photograph, as_photograph, time_limit_consequence
from fieldwalk.tasks.segment.duplicates import distinct_solutions
from fieldwalk.tasks.segment.options import check_options


def _check_names(option: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{option} may name {', '.join(known)}, but not {name!r}")


def _wanted_kinds(kinds: Collection[str] | None) -> set[str]:
    if kinds is None:
        return set(KINDS)
    wanted = {kinds} if isinstance(kinds, str) else set(kinds)
    _check_names("kinds", wanted, KINDS)
    return wanted


def _propose(
    photograph: Photograph, wanted: set[str], detectors: Mapping[str, Detector], run: Run, labels: Array
) -> Scene:
    """The candidates of the `wanted` kinds, in front of the regions `labels`."""
    rgb, coverage, *_ = photograph
    run.report("looking for curves and points")
    marks = propose_marks(rgb, coverage, labels, wanted, run)
    unfinished = ["curves", "points"] if run.overdue() else []
    detections = []
    for kind in DETECTED_KINDS:
        if kind in wanted and not run.overdue():
            run.report(f"looking for {kind}")
            detections += detect(photograph, kind, detectors.get(kind), run)
        if run.overdue():
            unfinished.append(kind)
    return Scene(coverage, marks, distinct(detections), tuple(kind for kind in unfinished if kind in wanted))


def _readings(posterior: ParsePosterior, photograph: Photograph, count: int, run: Run) -> list[Reading]:
    """The main reading, and up to `count` − 1 others."""
    rgb, coverage, units, frame = photograph
    solutions, weights = posterior.solutions(count)
    partitions = run.pool.map(posterior.to_pixels, solutions)
    probabilities = posterior.draws.exists.mean(axis=0)
    placement = frame.placement(rgb.shape)
    layers = [Layer(posterior.scene, solution.exists, probabilities, placement) for solution in solutions]
    rows, weights = distinct_solutions(partitions, weights, coverage, look_alike(layers))
    return [Reading(weight, partitions[row], units, frame, layers[row]) for row, weight in zip(rows, weights.tolist())]


def parse(
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    kinds: Collection[str] | None = None,
    solutions: int = 1,
    detectors: Mapping[str, Detector] | None = None,
    scale: float = 1.0,
    cues: Literal["learned", "classic"] = "learned",
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Parse:
    """Explain a picture as regions, with curves, points, faces and words in front of them.

    Parameters
    ----------
    image, mask, solutions, scale, cues, channel_axis
        As in `segment`.
    kinds : collection of {"regions", "curves", "points", "faces", "words"}, optional
        What to look for; by default all. There are always regions.
    detectors : mapping, optional
        Your own source of proposals for "faces" or "words", in place of `propose_faces` or `propose_words`. It is given
        the picture as uint8 RGB, with no-data filled in, and returns boxes for faces, or pairs of a box and its text
        for words. A box is (x0, y0, x1, y1), or four (x, y) corners clockwise from the top left. The models accept or
        reject each.
    seed, threads, time_limit, progress
        As in `minimize`.

    Returns
    -------
    Parse

    References
    ----------
    Tu and Zhu, "Parsing Images into Regions, Curves, and Curve Groups", 2006.

    Tu, Chen, Yuille and Zhu, "Image Parsing: Unifying Segmentation, Detection, and Recognition".

    Examples
    --------
    A thin line is a curve in front of one region, and not a region of its own.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((64, 96), 0.8)
    >>> image[30:33, 10:86] = 0.2
    >>> result = fw.parse(image, kinds=["curves"])
    >>> len(result.regions), len(result.curves)
    (1, 1)
    """
    count = check_options(solutions=solutions, cues=cues, scale=scale)
    wanted = _wanted_kinds(kinds)
    detectors = detectors or {}
    _check_names("detectors", detectors, DETECTED_KINDS)
    with Run("parsing", time_limit, seed, threads, progress) as run:
        max_pixels = affordable_pixels(run, parsing_steps(wanted - set(detectors), count, run.pool.threads))
        photograph = as_photograph(image, mask, channel_axis, crop=True, max_pixels=max_pixels)
        propose = partial(_propose, photograph, wanted, detectors, run)
        posterior = ParsePosterior(photograph.rgb, scale, cues == "learned", run, photograph.coverage, propose)
        readings = _readings(posterior, photograph, count, run)
        unfinished = posterior.scene.unfinished
        consequence = time_limit_consequence(photograph, run)
        if unfinished:
            consequence += f", and it had no time to finish looking for {', '.join(unfinished)}"
        return Parse(
            **vars(readings[0]),
            alternatives=readings,
            stopped=run.warn_if_cut_short(consequence),
            probability_error=posterior.probability_error,
            unfinished=unfinished,
            _rgb=photograph.rgb,
            _borders=posterior.borders,
        )
