"""The panel for `smooth`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from magicgui.widgets import CheckBox, ComboBox, SpinBox
from napari import Viewer
from napari.layers import Image, Labels, Layer

from fieldwalk.compute.aliases import Array
from fieldwalk.napari.frames import Frame, full_resolution
from fieldwalk.napari.jobs import Job
from fieldwalk.napari.panel import Panel, chosen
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
        self.scores.changed.connect(self._enable_controls)
        self._enable_controls()

    def blank_paint(self) -> Labels:
        """Class 0 can be painted too, so an unpainted pixel is −1."""
        frame = self._request().frame
        return self.blank_layer(frame, np.full(frame.shape, NO_CLASS, np.int32), colormap=class_colours())

    def prepare(self) -> Job:
        request = self._request()
        frame = request.frame
        layer = request.scores.layer
        colours = layer.colormap if isinstance(layer, Labels) else class_colours()
        spacing = frame.spacing[1:] if self.is_batch.value else frame.spacing
        options = request.axes | {"known": self._known(frame), "min_size": self.min_size.value, "spacing": spacing}

        def job() -> Iterator[Part]:
            guide = None if request.guide is None else request.guide.read()
            result = smooth(**{request.kind: request.scores.read()}, guide=guide, **options)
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
        layer = chosen(self.scores)
        guide = self.guide.value
        kind = "labels" if isinstance(layer, Labels) else self.kind.value
        axes = {
            "label_axis": "auto" if kind == "labels" else self.class_axis.value,
            "batch_axis": 0 if self.is_batch.value else None,
            "channel_axis": -1 if guide is not None and guide.rgb else None,
        }
        arrays = Inputs(full_resolution(layer), None if guide is None else full_resolution(guide))
        scene = line_up(kind, arrays, spacing=None, **axes)
        scene.check_fits(len(scene.reader.codes))
        frame = _result_frame(scene, layer, guide)
        return _Request(Frame.whole(layer), None if guide is None else Frame.whole(guide), kind, axes, frame)

    def _enable_controls(self) -> None:
        holds_scores = not isinstance(self.scores.value, Labels)
        self.kind.enabled = holds_scores
        self.class_axis.enabled = holds_scores


def _result_frame(scene: Scene, scores: Layer, guide: Layer | None) -> Frame:
    scores_frame = Frame.whole(scores, without=scene.axes.planes)
    if guide is None:
        return scores_frame
    guide_frame = Frame.whole(guide, without=scene.reader.axes.guide.planes)
    if scene.reader.shape != scene.reader.score_shape:
        return guide_frame
    if guide_frame.shape == scores_frame.shape:  # One guide may serve every time point.
        scores_frame.check_covers(guide_frame)
    return scores_frame
