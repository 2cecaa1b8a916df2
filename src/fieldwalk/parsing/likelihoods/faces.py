"""Faces: in each proposed box, a face competes with the background as the explanation of the pixels.

The background is what the cascade proposes where there is no face, so a mere oval with dark patches earns nothing.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import pieces
from fieldwalk.imaging.pictures import OPPONENT
from fieldwalk.imaging.resizing import resized
from fieldwalk.parsing.likelihoods.face_network import SIDE, Verdicts, judge
from fieldwalk.parsing.likelihoods.patches import Poses, Pyramid
from fieldwalk.parsing.proposals.detections import Detection, intersections_over_unions

PRICE = 3.29  # From `training/fit_gains.py`
"""gain = log likelihood ratio − PRICE. So it is minus the log prior odds of a settled pose."""

# A pose is corrected in rounds. In each, one whose log ratio is below that round's bar is dropped.
_BARS = (-3.0, -1.0, -1.0)
_SAME_FACE = 0.6  # The intersection over union at which two poses are taken to be on their way to one face
_BATCH = 32  # Patches that are judged at once
# The final log ratio is the mean over these shifts and log growths of the pose, and over their mirror images.
_PROBE_SHIFTS = 0.04 * np.array([0, 1, -1, 1j, -1j])
_PROBE_LOG_GROWTHS = 0.08 * np.array([0, 1, 1, -1, -1])
_MIN_SIDE = 12  # Pixels. A smaller face has no features.

# What a face hides is an oval with these half axes, in half sides of its box, and an edge of this width.
_OVAL_WIDTH = 0.85
_OVAL_HEIGHT = 1.1
_OVAL_EDGE = 1 / 6
_DRAWN_SIDE = 40  # Of the grid that holds its cover and its look


def _verdicts(pyramid: Pyramid, poses: Poses, run: Run) -> Verdicts:
    """Poses that there is no time for have no chance."""

    def judge_batch(batch: slice) -> Verdicts:
        some = poses.take(batch)
        if run.overdue():
            stay = np.zeros_like(some.axes)
            return Verdicts(np.full(len(stay), -np.inf), stay, stay)
        return judge(pyramid.patches(some, SIDE))

    batches = run.pool.map(judge_batch, pieces(len(poses.axes), _BATCH))
    return Verdicts(*map(np.concatenate, zip(*batches)))


def _best_of_each_face(poses: Poses, log_ratios: Array, bar: float) -> Poses:
    """The poses above `bar`, without those that largely coincide with a better one."""
    boxes = poses.boxes()
    hopeful = np.flatnonzero((log_ratios > bar) & (abs(poses.axes) >= _MIN_SIDE))
    waiting = hopeful[np.argsort(-log_ratios[hopeful], kind="stable")]
    kept = []
    while len(waiting):
        kept.append(waiting[0])
        waiting = waiting[intersections_over_unions(boxes[waiting[:1]], boxes[waiting])[0] < _SAME_FACE]
    return poses.take(np.array(kept, int))


def _settled(pyramid: Pyramid, poses: Poses, run: Run) -> Poses:
    """The faces' poses, as far as the network can find them from `poses`."""
    for bar in _BARS:
        if not len(poses.axes):
            break
        log_ratios, shifts, log_turns = _verdicts(pyramid, poses, run)
        poses = _best_of_each_face(poses.moved(shifts, log_turns), log_ratios, bar)
    return poses


def _mean_log_ratio(pyramid: Pyramid, pose: Poses) -> float:
    """A real face keeps its likelihood when its pose changes a little, and a chance likeness does not."""
    patches = pyramid.patches(pose.moved(_PROBE_SHIFTS, _PROBE_LOG_GROWTHS), SIDE)
    return float(judge(np.concatenate([patches, patches[..., ::-1]])).log_ratios.mean())


def _oval() -> Array:
    steps = np.linspace(-1, 1, _DRAWN_SIDE)
    radii = np.hypot(steps / _OVAL_WIDTH, steps[:, None] / _OVAL_HEIGHT)
    return ((1 - radii) / _OVAL_EDGE).clip(0, 1)


def _look(rgb: Array, box: Array) -> Array:
    """The box's colours, on a coarse grid."""
    x0, y0, x1, y1 = np.rint(box).astype(int)
    rows = np.arange(y0, y1).clip(0, rgb.shape[0] - 1)
    columns = np.arange(x0, x1).clip(0, rgb.shape[1] - 1)
    return resized(rgb[np.ix_(rows, columns)], (_DRAWN_SIDE, _DRAWN_SIDE))


def face_detections(rgb: Array, boxes: Array, run: Run) -> list[Detection]:
    """The faces that proposed boxes (x0, y0, x1, y1) lead to. Hopeless ones are left out."""
    pyramid = Pyramid(rgb @ OPPONENT[0])
    poses = _settled(pyramid, Poses.of_boxes(boxes), run)
    found = []
    for number, box in enumerate(poses.boxes()):
        if run.overdue():
            break
        gain = _mean_log_ratio(pyramid, poses.take(np.s_[number : number + 1])) - PRICE
        found.append(Detection(tuple(box.tolist()), gain, _oval(), _look(rgb, box)))
    return found
