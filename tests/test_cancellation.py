"""A call that runs on another thread can be ended, and leaves nothing broken behind."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fieldwalk as fw
from fieldwalk.compute.cancellation import Cancelled, cancellable

NOISE = np.random.default_rng(0).normal(size=(64, 64, 4))
STROKES = np.diag(np.repeat([1, 0, 2], [4, 56, 4]))


@pytest.mark.parametrize("time_limit", [None, 1e4])
def test_a_call_that_would_take_hours_ends_when_cancelled(time_limit):
    model = fw.Grid(NOISE, fw.Potts(1))
    before = fw.minimize(model, "scanline", max_sweeps=3).labels
    request = threading.Event()

    def work():
        with cancellable(request):
            threading.Timer(0.1, request.set).start()
            fw.minimize(model, "scanline", schedule=np.ones(10**7), time_limit=time_limit)

    with ThreadPoolExecutor() as executor, pytest.raises(Cancelled):
        executor.submit(work).result()
    assert np.array_equal(fw.minimize(model, "scanline", max_sweeps=3).labels, before)


@pytest.mark.parametrize(
    "task", [lambda: fw.smooth(logits=NOISE), lambda: fw.cutout(NOISE, STROKES), lambda: fw.classify(NOISE, 2)]
)
def test_the_tasks_of_the_plugin_see_a_request(task):
    request = threading.Event()
    request.set()
    with cancellable(request), pytest.raises(Cancelled):
        task()
