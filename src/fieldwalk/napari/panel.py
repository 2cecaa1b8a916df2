"""What the three panels share: a layer to paint on, Run and Cancel, and a line of status."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Container, Label, PushButton, Widget
from napari import Viewer
from napari.layers import Labels, Layer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QSizePolicy

from fieldwalk.compute.aliases import Array
from fieldwalk.napari.frames import Frame, full_resolution
from fieldwalk.napari.jobs import Job, JobQueue
from fieldwalk.napari.menus import LayerList, LayerMenu
from fieldwalk.napari.results import Part, ResultLayers, shows_confidence

_BAD_INPUT = (ValueError, MemoryError)  # These are told in the panel. Any other error is a fault, and goes to napari.
_PAUSE_MILLISECONDS = 50  # One action of the user's can send several events.
_BRUSH_PIXELS = 3


def _cancel_if_alive(reference: weakref.ref[JobQueue], *_: Any) -> None:
    if (jobs := reference()) is not None:
        jobs.cancel()


class Panel(Container):
    """A task's controls. A subclass adds its inputs, and defines `prepare` and `blank_paint`."""

    paint_title: str
    """What the painted layer is to this task."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(labels=False)
        self.viewer = viewer
        self.results = ResultLayers(viewer)
        self.jobs = JobQueue(self._show, self._on_end)
        self.paint = self.layer_menu(self.paint_title.capitalize(), Labels, optional=True)
        self.new_paint = PushButton(text=f"New {self.paint_title} layer")
        self.live = CheckBox(value=True, text="Update as I paint")
        self.run_button = PushButton(text="Run")
        self.cancel_button = PushButton(text="Cancel", enabled=False)
        self.status = Label()
        self.status.native.setTextFormat(Qt.TextFormat.PlainText)  # Messages quote the names of layers.
        self.status.native.setWordWrap(True)
        self.status.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)

        self._watched: Labels | None = None
        self._painted: tuple[Frame, Array] | None = None
        """The paint that the last job saw."""
        self._started = 0.0
        self._pause = QTimer(self.native, singleShot=True, interval=_PAUSE_MILLISECONDS)
        self._pause.timeout.connect(self._run_if_repainted)
        self.paint.changed.connect(self._watch_paint)
        self.new_paint.clicked.connect(self._add_paint_layer)
        self.run_button.clicked.connect(self.run)
        self.cancel_button.clicked.connect(self.cancel)
        self.native_parent_changed.connect(self._stop_if_closed)
        # Under IPython, closing the window does not quit. The reference is weak, as garbage collection destroys too.
        self.native.destroyed.connect(partial(_cancel_if_alive, weakref.ref(self.jobs)))
        QApplication.instance().aboutToQuit.connect(self.jobs.cancel)

    def lay_out(self, inputs: Sequence[Widget]) -> None:
        form = Container(widgets=[*inputs, self.paint])
        buttons = Container(widgets=[self.run_button, self.cancel_button], layout="horizontal", labels=False)
        for group in (form, buttons):
            group.margins = (0, 0, 0, 0)
            group.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.extend([form, self.new_paint, self.live, buttons, self.status])
        self.native.layout().addStretch()

    def prepare(self) -> Job:
        """Read the controls and the paint, on the interface's thread, and return the work that is to run off it."""
        raise NotImplementedError

    def blank_paint(self) -> Labels:
        raise NotImplementedError

    def layers_of(self, kinds: Any) -> list[tuple[str, Layer]]:
        """The viewer's layers that can be inputs, with their names."""
        layers = [layer for layer in self.viewer.layers if isinstance(layer, kinds)]
        return [(layer.name, layer) for layer in layers if layer not in self.results and not shows_confidence(layer)]

    def layer_menu(self, title: str, kinds: Any, optional: bool = False) -> LayerMenu:
        return LayerMenu(title, lambda _: self.layers_of(kinds), self._on_input_deleted, optional)

    def layer_list(self, title: str, kinds: Any) -> LayerList:
        return LayerList(title, lambda _: self.layers_of(kinds), self._on_input_deleted)

    def read_paint(self, frame: Frame) -> Array | None:
        """A copy of the paint on the frame's pixels, so that the user can go on painting."""
        if self.paint.value is None:
            return None
        paint_frame = frame.on(self.paint.value, self.viewer.dims)
        frame.check_covers(paint_frame)
        self._painted = paint_frame, paint_frame.read().copy()
        return self._painted[1]

    def blank_layer(self, frame: Frame, values: Array, **style: Any) -> Labels:
        return Labels(values, name=f"{frame.layer.name} {self.paint_title}", **frame.placement(), **style)

    def zeros_layer(self, layer: Layer) -> Labels:
        """An unpainted layer over the whole of `layer`. It takes memory only where it is painted."""
        shape = full_resolution(layer).shape[: layer.ndim]
        return self.blank_layer(Frame.whole(layer), np.zeros(shape, np.uint16))

    def run(self) -> None:
        try:
            job = self.prepare()
        except _BAD_INPUT as error:
            self.jobs.cancel()
            self._on_end(error)
            return
        self._started = time.perf_counter()
        self.status.value = "Working..."
        self.cancel_button.enabled = True
        self.jobs.submit(job)

    def cancel(self) -> None:
        self.jobs.cancel()
        self.cancel_button.enabled = False
        self.status.value = "Cancelled"

    def _on_input_deleted(self) -> None:
        self._pause.stop()
        if self.jobs.n_unfinished:
            self.cancel()

    def _add_paint_layer(self) -> None:
        try:
            layer = self.viewer.add_layer(self.blank_paint())
        except _BAD_INPUT as error:
            self.status.value = f"Cannot add the layer: {error}"
            return
        layer.brush_size = _BRUSH_PIXELS
        layer.mode = "paint"
        self.paint.reset_choices()
        self.paint.value = layer

    def _watch_paint(self, layer: Labels | None) -> None:
        """A stroke sends `paint`. Undo and redo send only `set_data`, as a move of the sliders does too."""
        if self._watched is not None:
            self._watched.events.paint.disconnect(self._on_paint)
            self._watched.events.set_data.disconnect(self._on_redraw)
        self._watched = layer
        self._painted = None
        if layer is not None:
            layer.events.paint.connect(self._on_paint)
            layer.events.set_data.connect(self._on_redraw)

    def _on_paint(self) -> None:
        self._painted = None
        self._pause.start()

    def _on_redraw(self) -> None:
        if self._painted is not None:
            self._pause.start()

    def _run_if_repainted(self) -> None:
        if not self.live.value:
            return
        if self._painted is not None:
            frame, paint = self._painted
            if np.array_equal(frame.read(), paint):
                return
        self.run()

    def _show(self, part: Part) -> None:
        self.results.show(part, below=self.paint.value)

    def _on_end(self, error: Exception | None, warnings: Sequence[str] = ()) -> None:
        self.cancel_button.enabled = False
        if error is None:
            self.status.value = "\n".join([f"Done in {time.perf_counter() - self._started:.1f} s", *warnings])
            return
        self.status.value = f"Cannot run: {error}"
        if not isinstance(error, _BAD_INPUT):
            raise error

    def _stop_if_closed(self) -> None:
        if self.native.parent() is None:
            self._watch_paint(None)
            self._pause.stop()
            self.cancel()
