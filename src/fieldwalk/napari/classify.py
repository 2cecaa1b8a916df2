"""The panel for `classify`."""

from collections.abc import Iterator
from typing import Literal

from magicgui.widgets import CheckBox, SpinBox
from napari import Viewer
from napari.layers import Labels

from fieldwalk.napari.images import ImageControls
from fieldwalk.napari.jobs import Job
from fieldwalk.napari.panel import Panel
from fieldwalk.napari.results import Part, class_colours, labels_and_confidence
from fieldwalk.tasks.classify.call import classify

_TISSUES = 3  # Fluid, grey matter and white matter


class ClassifyPanel(Panel):
    """Finds classes with no examples. Paint, if there is any, says which pixels to classify."""

    paint_title = "mask"

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.source = ImageControls(self)
        self.classes = SpinBox(label="Classes", value=_TISSUES, min=2)
        self.count_classes = CheckBox(text="Find the number of classes")
        self.count_classes.changed.connect(self._enable_classes)
        self.lay_out([*self.source.widgets, self.classes, self.count_classes])

    def blank_paint(self) -> Labels:
        return self.zeros_layer(self.source.image.required())

    def prepare(self) -> Job:
        bands = self.source.bands()
        frame = bands.frame
        spacing = frame.spacing
        paint = self.read_paint(frame)
        mask = None if paint is None else paint != self.paint.value.colormap.background_value
        classes: int | Literal["auto"] = "auto" if self.count_classes.value else self.classes.value

        def job() -> Iterator[Part]:
            result = classify(bands.read(), classes, mask=mask, spacing=spacing, channel_axis=-1)
            yield from labels_and_confidence(frame, "classes", result.labels, class_colours(), result)

        return job

    def _enable_classes(self) -> None:
        self.classes.enabled = not self.count_classes.value
