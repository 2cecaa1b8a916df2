"""The panel for `smooth`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from magicgui.widgets import CheckBox, ComboBox, SpinBox
from napari import Viewer
from napari.layers import Image, Labels

from fieldwalk.compute.aliases import Array
from fieldwalk.napari.frames import Frame, full_resolution, is_time
from fieldwalk.napari.jobs import Job
from fieldwalk.napari.panel import Panel
from fieldwalk.napari.results import NO_CLASS, Part, class_colours, labels_and_confidence
from fieldwalk.tasks.smooth.call import smooth
from fieldwalk.tasks.smooth.reader import Inputs
from fieldwalk.tasks.smooth.scene import Scene, line_up

_KINDS = [("Probabilities", "probabilities"), ("Logits", "logits"), ("Class codes", "labels")]
_CLASS_AXES = [("Find it", "auto"), ("None: one class", None), ("First", 0), ("Second", 1), ("Last", -1)]
_MAX_MIN_SIZE = 10**9


class _Request(NamedTuple):
    """What the controls ask for."""

    scores: Frame
    guide: Frame | None
    kind: str
    axes: dict[str, Any]
    """The keywords of `smooth` that name the axes of the classes, the bands and the batch."""
    frame: Frame
    """The result's pixels: the scores', or a larger guide's."""


class SmoothPanel(Panel):
    """Cleans a label map or a classifier's scores. Painted pixels keep their class, and choose the strength."""

    paint_title = "corrections"

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.scores = self.layer_menu("Map or scores", (Labels, Image))
        self.kind = ComboBox(label="Values are", choices=_KINDS)
        self.class_axis = ComboBox(label="Class axis", choices=_CLASS_AXES)
        self.is_batch = CheckBox(text="The first axis is time")
        self.guide = self.layer_menu("Guide", Image, optional=True)
        self.min_size = SpinBox(label="Smallest patch", value=1, min=1, max=_MAX_MIN_SIZE)
        self.lay_out([self.scores, self.kind, self.class_axis, self.is_batch, self.guide, self.min_size])
        self.scores.changed.connect(self._suit_controls)
        self._suit_controls()

    def blank_paint(self) -> Labels:
        """Class 0 can be painted too, so an unpainted pixel is −1."""
        frame = self._request().frame
        unpainted = frame.with_fixed_axes(np.full(frame.shape, NO_CLASS, np.int32))
        return self.blank_layer(frame, unpainted, colormap=class_colours())

    def prepare(self) -> Job:
        request = self._request()
        frame = request.frame
        layer = request.scores.layer
        colours = layer.colormap if isinstance(layer, Labels) else class_colours()
        spacing = frame.spacing if request.axes["batch_axis"] is None else frame.spacing[1:]
        options = request.axes.copy()
        options.update(known=self._known(frame), min_size=self.min_size.value, spacing=spacing)

        def job() -> Iterator[Part]:
            guide = None if request.guide is None else request.guide.read()
            scores: dict[str, Any] = {request.kind: request.scores.read()}
            result = smooth(**scores, guide=guide, **options)
            labels = result.labels.astype(np.int32) if result.labels.dtype.kind == "f" else result.labels
            yield from labels_and_confidence(frame, "smoothed", labels, colours, result)

        return job

    def _known(self, frame: Frame) -> Array | None:
        paint = self.read_paint(frame)
        if paint is None:
            return None
        is_painted = paint != self.paint.value.colormap.background_value
        return np.where(is_painted, paint.astype(np.int64), NO_CLASS) if is_painted.any() else None

    def _request(self) -> _Request:
        layer = self.scores.required()
        kind = "labels" if isinstance(layer, Labels) else self.kind.value
        scores = Frame.without_single_axes(layer) if kind == "labels" else Frame.whole(layer)
        guide = self._guide_for(scores)
        axes = {
            "label_axis": "auto" if kind == "labels" else self.class_axis.value,
            "batch_axis": 0 if self.is_batch.value and not scores.index else None,
            "channel_axis": -1 if guide is not None and guide.layer.rgb else None,
        }
        arrays = Inputs(_unread(scores), None if guide is None else _unread(guide))
        scene = line_up(kind, arrays, spacing=None, **axes)
        scene.check_fits(len(scene.reader.codes))
        return _Request(scores, guide, kind, axes, _result_frame(scene, scores, guide))

    def _guide_for(self, scores: Frame) -> Frame | None:
        layer = self.guide.value
        if layer is None:
            return None
        return scores.on(layer, self.viewer.dims) if scores.index else Frame.whole(layer)

    def _suit_controls(self) -> None:
        holds_scores = not isinstance(self.scores.value, Labels)
        self.kind.enabled = holds_scores
        self.class_axis.enabled = holds_scores
        if self.scores.value is not None and is_time(self.scores.value, 0):
            self.is_batch.value = True


def _unread(frame: Frame) -> Any:
    """A frame's array. That of a whole lazy layer stays on disk."""
    array = full_resolution(frame.layer)
    return array[frame.index] if frame.index else array


def _result_frame(scene: Scene, scores: Frame, guide: Frame | None) -> Frame:
    scores_frame = scores.without(scene.axes.planes)
    guide_axes = scene.reader.axes.guide
    if guide is None or guide_axes is None:
        return scores_frame
    guide_frame = guide.without(guide_axes.planes)
    if scene.reader.shape != scene.reader.score_shape:
        return guide_frame
    if guide_frame.shape == scores_frame.shape:  # One guide may serve every time point.
        scores_frame.check_covers(guide_frame)
    return scores_frame
