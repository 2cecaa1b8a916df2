"""Time limits in `stereo`, `cutout`, `restore` and `classify`."""

import warnings

import numpy as np
import pytest
from damaged import (
    CLEAN,
    DISPARITY,
    ROWS,
    TASKS,
    VALID,
    masked_result,
    unchanged,
)

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.tasks import deadline


@pytest.fixture
def small_first_copy(monkeypatch):
    """Makes these small pictures too large to be solved whatever the clock says."""
    monkeypatch.setattr(deadline, "_FIRST_WORK", 4e6)


@pytest.mark.usefixtures("small_first_copy")
@pytest.mark.parametrize("task", TASKS)
def test_a_limit_that_is_not_reached_changes_nothing(task):
    call, answer = TASKS[task]
    with warnings.catch_warnings(action="error"):
        found = call(unchanged, mask=VALID, time_limit=1e4)
    assert found.stopped == "converged"
    np.testing.assert_array_equal(getattr(found, answer), getattr(masked_result(task), answer))
    assert np.array_equal(found.confidence, masked_result(task).confidence)


@pytest.mark.usefixtures("small_first_copy")
@pytest.mark.parametrize("task", TASKS)
def test_with_no_time_the_whole_picture_gets_a_rough_answer_and_a_warning(task):
    with pytest.warns(fw.TimeLimitWarning):
        result = TASKS[task][0](unchanged, mask=VALID, time_limit=0)
    assert result.stopped == result.summary()["stopped"] == "time_limit"
    assert (result.confidence[~VALID] == 0).all()
    if task == "restore":
        right = abs(result.image - CLEAN).mean(axis=-1) < 0.06
    elif task == "classify":
        right = result.labels == masked_result(task).labels
    else:
        assert result.solution.stopped == "time_limit"
        assert max(result.block_shape) > 1
        if task == "stereo":
            right = abs(result.disparity - DISPARITY) < result.block_shape[1]
        else:
            right = result.labels == masked_result(task).labels
            assert right[result.marked].all()
    for half in (ROWS < 40, ROWS >= 40):
        assert right[half & VALID].mean() > 0.85


@pytest.mark.parametrize(("limit", "slowdown", "expected"), [(0, 1, 15), (5, 1, 4), (200, 1, 1), (200, 50, 15)])
def test_the_finest_copy_that_fits_is_solved(monkeypatch, limit, slowdown, expected):
    """On a clock that counts work. With a `slowdown`, every copy after the first takes longer than was predicted."""
    clock = [0.0]
    monkeypatch.setattr(Run, "spent", property(lambda _: clock[0]))

    def work(factor):
        return 1e11 / factor**3

    def solve(factor, run):
        for _ in range(100):
            clock[0] += work(factor) * (slowdown if factor < 15 else 1) / 1e11
            deadline.check_time(run)
        return f"answer {factor}"

    run = Run("test", limit, 0, 1, progress=False)
    assert deadline.finest_in_time(solve, work, run) == (expected, f"answer {expected}")
    assert run.overdue() == (expected > 1)
    assert clock[0] < 1.3 * limit + 0.03
