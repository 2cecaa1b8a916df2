"""Menus of layers. magicgui's own know a choice by its name, so they would jump to another layer when it is renamed."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import ComboBox, Select
from napari.layers import Layer

Choices = Callable[[Any], list[tuple[str, Layer]]]


class LayerMenu(ComboBox):
    """One layer or none. If the chosen layer is deleted, the menu calls `on_deleted` and goes blank."""

    value: Any

    def __init__(self, title: str, choices: Choices, on_deleted: Callable[[], None], optional: bool) -> None:
        self._on_deleted = on_deleted
        self._optional = optional
        super().__init__(label=title, choices=choices, nullable=True)
        self.value = self._default(offered=())

    def reset_choices(self, *_: Any) -> None:
        chosen, offered = self.value, self.choices
        with self.changed.blocked():
            super().reset_choices()
            self.value = chosen if chosen is not None and chosen in self.choices else self._default(offered)
        if self.value is not chosen:
            self.changed.emit(self.value)
            if chosen is not None:
                self._on_deleted()

    def required(self) -> Layer:
        if self.value is None:
            raise ValueError(f"open a layer and choose it as {self.label!r} first")
        return self.value

    def _default(self, offered: tuple[Any, ...]) -> Layer | None:
        """A menu that needs a layer takes the first that it has not `offered` before."""
        new = (layer for layer in self.choices if layer is not None and layer not in offered)
        return None if self._optional else next(new, None)


class LayerList(Select):
    """Any number of layers. If a chosen one is deleted, the list calls `on_deleted`."""

    value: Any

    def __init__(self, title: str, choices: Choices, on_deleted: Callable[[], None]) -> None:
        self._on_deleted = on_deleted
        super().__init__(label=title, choices=choices)

    def reset_choices(self, *_: Any) -> None:
        chosen = self.value
        super().reset_choices()
        self.value = [layer for layer in chosen if layer in self.choices]
        if len(self.value) < len(chosen):
            self._on_deleted()
