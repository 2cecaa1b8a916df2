"""What the tasks that label pixels share: contrast-sensitive weights, and a quick minimisation."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.run import Run
from fieldwalk.inference.minimising.descent import ensure_labelling, pass_messages
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.contrast import Contrast
from fieldwalk.models.model import Model
from fieldwalk.models.neighbours import axis_offsets
from fieldwalk.solvers.messages import Messages
from fieldwalk.tasks.deadline import check_time


def label_roughly(model: Model, run: Run, passes: int, start: Array | None = None) -> Search:
    """A few passes of TRW-S, for tasks in which a lower energy would be no better an answer.

    The search's labelling is no worse than `start`. If the passes are cut short, this raises `OutOfTime`.
    """
    search = Search(model, run, None)
    if start is not None:
        search.offer(model.pack(start))
    check_time(run)
    messages = Messages(model, run.pool)
    check_time(run)
    if pass_messages(search, messages, passes) is None:
        raise OutOfTime
    ensure_labelling(search)
    return search


def edge_aware(
    image: Array, live: Array, min_weight: float, sharpness: float = 1.0, mean_square: float | None = None
) -> list[Array]:
    """Weights for the edges along each axis, which fall from 1 to `min_weight` where `image` changes.

    w = min_weight + (1 − min_weight) · exp(−sharpness · d² / (2 · mean_square)), where d is the distance between the
    two pixels' colours. By default `mean_square` is the mean of d² over the edges between `live` pixels.
    """
    contrasts = Contrast(image, None, mean_square).weights(live, axis_offsets(live.ndim), np.float32)
    floor = np.float32(min_weight)
    scale = np.float32(1 - min_weight)
    return [floor + scale * contrast ** np.float32(sharpness) for contrast in contrasts]
