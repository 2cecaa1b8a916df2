"""Which axis of a classifier's output holds the classes, and how the other arrays line up with it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window
from fieldwalk.tasks.axes import is_continuous, lines_along

MAX_CLASSES = 1024

_FEW_CLASSES = 4  # An axis this short is not taken for a spatial one.
_MAX_UNNORMALISED_CLASSES = 16  # More probabilities than this that do not sum to anything may be a volume's slices.
_MIN_SIDE_OVER_CLASSES = 4  # Size alone puts the classes first only if the picture's sides are this much longer.
# The variance of the sum along an axis, over what it would be for unrelated planes. Classes exclude each other, so
# theirs is lower. A volume's slices agree, so theirs is far higher.
_COMPETING, _AGREEING = 0.7, 1.4
_SUM_TOLERANCE = 0.02
_MIN_ENLARGEMENT = 1.5  # A guide that is only a little larger than the scores is a mistake, not a network's stride.


class Axes(NamedTuple):
    """The axes of an array that are not spatial."""

    planes: int | None = None
    """That of the classes or the bands."""
    batch: int | None = None

    def spatial(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(shape) if axis not in self)

    def selection(self, window: Window, picture: int) -> tuple[Any, ...]:
        """What selects a window of one picture."""
        index: list[Any] = list(window)
        for axis in sorted(axis for axis in self if axis is not None):
            index.insert(axis, picture if axis == self.batch else slice(None))
        return tuple(index)

    def planes_first(self, part: Array) -> Array:
        """What `selection` selected, as (planes, *window)."""
        if self.planes is None:
            return part[None]
        return np.moveaxis(part, self.planes - (self.batch is not None and self.batch < self.planes), 0)

    @property
    def pixel_batch(self) -> int | None:
        """Where the batch is in an array with one value for each pixel."""
        return None if self.batch is None else self.batch - (self.planes is not None and self.planes < self.batch)


def checked_axis(axis: Any, name: str, shape: Sequence[int]) -> int:
    if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name} must be an axis of the shape {tuple(shape)}, not {axis!r}")
    return int(axis) % len(shape)


def summing_axis(scores: Any, axes: list[int]) -> int | None:
    """The axis along which probabilities sum to 1, or else the only one along which they sum to a constant."""
    totals = {}
    for axis in axes[::-1]:
        if 2 <= scores.shape[axis] <= MAX_CLASSES:
            lines = lines_along(scores, axis)
            sums = lines[(lines >= 0).all(axis=1)].sum(axis=1)
            if len(sums) and np.ptp(sums) <= 2 * _SUM_TOLERANCE * sums.mean():
                totals[axis] = sums.mean(), len(sums) > 1 and np.ptp(lines, axis=0).max() > 0.1 * sums.mean()
    normalised = [axis for axis, (total, _) in totals.items() if abs(total - 1) <= _SUM_TOLERANCE]
    varied = [axis for axis, (_, varies) in totals.items() if varies]
    return normalised[0] if normalised else varied[0] if len(varied) == 1 else None


def _may_be_classes(scores: Any, axis: int) -> bool:
    """Whether the planes along an axis are unlike a volume's slices or a batch's pictures."""
    lines = lines_along(scores, axis)
    if len(lines) < 2:
        return False
    unusual_batch = scores.shape[axis] <= _FEW_CLASSES or scores.shape[axis] == max(scores.shape)
    limit = _AGREEING if unusual_batch else _COMPETING
    return bool(lines.sum(axis=1).var() < limit * lines.var(axis=0).sum())


def _guide_readings(guide_shape: Sequence[int], batch_axis: int | None, channel_axis: int | None) -> list[Axes]:
    """The ways to read a guide's axes, likeliest first. One guide may serve a whole batch."""
    readings = []
    ndim = len(guide_shape)
    for batch in [None] if batch_axis is None or not -ndim <= batch_axis < ndim else [batch_axis % ndim, None]:
        rest = [axis for axis in range(ndim) if axis != batch]
        if channel_axis is None:
            readings += [Axes(planes, batch) for planes in (None, *rest[-1:], *rest[:1])]
        elif (planes := checked_axis(channel_axis, "channel_axis", guide_shape)) != batch:
            readings.append(Axes(planes, batch))
    return readings


def is_enlargement(coarse: Sequence[int], shape: Sequence[int]) -> bool:
    if len(coarse) == len(shape) == 2 and (coarse[0] - coarse[1]) * (shape[0] - shape[1]) < 0:
        return False  # One is upright and the other is not, so one is transposed.
    return len(coarse) == len(shape) and all(
        size == small or size >= _MIN_ENLARGEMENT * small for small, size in zip(coarse, shape)
    )


def guide_axes(
    guide_shape: Sequence[int], spatial: tuple[int, ...], pictures: int, batch_axis: Any, channel_axis: Any, grow: bool
) -> Axes:
    """How a guide lines up with scores of a `spatial` shape. With `grow`, it may be an enlargement of them."""
    readings = [
        axes
        for axes in _guide_readings(guide_shape, batch_axis, channel_axis)
        if axes.batch is None or guide_shape[axes.batch] == pictures
    ]
    exact = [axes for axes in readings if axes.spatial(guide_shape) == spatial]
    larger = [axes for axes in readings if grow and is_enlargement(spatial, axes.spatial(guide_shape))]
    if not exact and not larger:
        enlarged = f", or be at least {_MIN_ENLARGEMENT} times as large" * grow
        raise ValueError(f"guide must have shape {spatial}, bands apart{enlarged}, not {tuple(guide_shape)}")
    return exact[0] if exact else min(larger, key=lambda axes: 0 if axes.planes is None else guide_shape[axes.planes])


def _by_size(scores: Any, axes: list[int], unnormalised: bool, flat: bool) -> int | None:
    """The first or the last of `axes`, if their sizes and the scores' continuity leave no doubt.

    `flat` says that the scores are known not to be one class's volume.
    """
    sizes = scores.shape
    first = axes[0]
    last = axes[-1]
    if sizes[last] <= _FEW_CLASSES:
        return last
    continuous = {axis: is_continuous(scores, axis) for axis in axes}
    shortest = sizes[last] <= min((sizes[axis] for axis in axes[:-1] if sizes[axis] > 1), default=0)
    if sizes[first] == 1 and (continuous[last] or unnormalised or not shortest):
        return first
    if shortest and not continuous[last] and not (unnormalised and sizes[last] > _MAX_UNNORMALISED_CLASSES):
        return last
    may_lead = flat or _may_be_classes(scores, first)
    if [axis for axis in axes if not continuous[axis]] in ([first], [last]) and not unnormalised:
        if continuous[first] or may_lead:
            return last if continuous[first] else first
        return None
    shortest_side = min(sizes[axis] for axis in axes[1:])
    small = _MIN_SIDE_OVER_CLASSES * sizes[first] <= shortest_side or sizes[first] <= _FEW_CLASSES < shortest_side
    return first if len(axes) == 3 and small and may_lead and not continuous[first] and not unnormalised else None


def _is_table(scores: Any, pixels: int, classes: int) -> bool:
    """Whether probabilities are a row for each pixel, as scikit-learn gives them."""
    if not 2 <= scores.shape[classes] < min(scores.shape[pixels] / _MIN_SIDE_OVER_CLASSES, MAX_CLASSES):
        return False
    sums = lines_along(scores, classes).sum(axis=1)
    return len(sums) > 1 and np.allclose(sums, 1, atol=_SUM_TOLERANCE)


def _find_class_axis(scores: Any, kind: str, batch: int | None, guides: list[tuple[int, ...]]) -> int | None:
    """`guides` are the spatial shapes that the guide might have."""
    axes = [axis for axis in range(scores.ndim) if axis != batch]
    if len(axes) <= 2:
        if kind == "probabilities" and len(axes) == 2 and _is_table(scores, *axes):
            raise ValueError(
                f"the rows of probabilities of shape {scores.shape} sum to 1; reshape them to (rows, columns, classes)"
            )
        return None
    if kind == "probabilities" and (summing := summing_axis(scores, axes)) is not None:
        if summing in (axes[0], axes[-1]):
            return summing
        raise ValueError(
            f"probabilities of shape {scores.shape} sum to a constant along axis {summing}; pass label_axis={summing}"
            + ", and batch_axis=0 if the first axis counts pictures" * (batch is None)
        )
    fitting = [axis for axis in (axes[-1], axes[0], None) if Axes(axis, batch).spatial(scores.shape) in guides]
    if len(fitting) == 1:
        return fitting[0]
    as_volume = Axes(None, batch).spatial(scores.shape)
    flat = batch == 0 or (bool(guides) and not any(is_enlargement(as_volume, shape) for shape in guides))
    if (found := _by_size(scores, axes, kind == "probabilities", flat)) is not None:
        return found
    raise ValueError(
        f"it is not clear which axis of the {kind} of shape {scores.shape} has the classes; pass label_axis, "
        f"or label_axis=None if they are one class's, and batch_axis if an axis counts pictures"
    )


def score_axes(scores: Any, kind: str, label_axis: Any, batch_axis: Any, guide: Any, channel_axis: Any) -> Axes:
    """The class and batch axes of the scores. `label_axis` may be "auto"."""
    shape = tuple(scores.shape)
    batch = None if batch_axis is None else checked_axis(batch_axis, "batch_axis", shape)
    if not all(shape):
        raise ValueError(f"smooth takes 1 to 3 spatial axes, none empty, not shape {shape}")
    if kind == "labels" or label_axis is None:
        axes = Axes(None, batch)
    elif label_axis == "auto":
        if batch is None and len(shape) >= 4 and shape[0] == 1 and (len(shape) == 5 or shape[-1] > _FEW_CLASSES):
            batch = 0  # A network's batch of one
        readings = [] if guide is None else _guide_readings(guide.shape, batch, channel_axis)
        guides = [reading.spatial(guide.shape) for reading in readings]
        axes = Axes(_find_class_axis(scores, kind, batch, guides), batch)
        if batch_axis is None and axes.planes == 3 and len(shape) == 4:
            axes = Axes(3, None)  # A volume of one slice
    else:
        axes = Axes(checked_axis(label_axis, "label_axis", shape), batch)
        _check_class_axis(scores, kind, axes)
    if not 1 <= len(axes.spatial(shape)) <= 3:
        raise ValueError(f"smooth takes 1 to 3 spatial axes, not shape {shape}; pass batch_axis if one counts pictures")
    if axes.planes is not None and shape[axes.planes] > MAX_CLASSES:
        raise ValueError(f"{kind} may have at most {MAX_CLASSES} classes on label_axis, not shape {shape}")
    return axes


def _check_class_axis(scores: Any, kind: str, axes: Axes) -> None:
    """Refuse a `label_axis` that the sums contradict."""
    assert axes.planes is not None
    if axes.planes == axes.batch:
        raise ValueError("label_axis and batch_axis must be different axes")
    if kind == "probabilities" and scores.shape[axes.planes] > 1 and summing_axis(scores, [axes.planes]) is None:
        summing = summing_axis(scores, [axis for axis in range(scores.ndim) if axis not in axes])
        if summing is not None:
            raise ValueError(
                f"probabilities of shape {scores.shape} sum to a constant along axis {summing}; "
                f"pass label_axis={summing}"
            )
