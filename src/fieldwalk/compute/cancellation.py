"""Ending a call from another thread. It is Ctrl-C for calls that do not run on the main thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_request: ContextVar[Event | None] = ContextVar("cancellation_request", default=None)


class Cancelled(Exception):
    """The call was asked to end, and has no result."""


@contextmanager
def cancellable(request: Event) -> Iterator[None]:
    """Once `request` is set, any call within the block raises `Cancelled` where it would next look at the clock."""
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


def raise_if_cancelled() -> None:
    request = _request.get()
    if request is not None and request.is_set():
        raise Cancelled
