"""Stray values, time limits and threads in `segment`, `parse` and `reconstruct`. No test here reads a real clock."""

import json
import threading

import numpy as np
import pictures
import pytest
from matplotlib.figure import Figure
from pictures import sign
from skimage import data as samples
from test_depth import room
from test_parse import MARKS
from test_reconstruct import block

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.display.plots import plot
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.io.trees import write_tree
from fieldwalk.parsing.proposals import detectors, ocr
from fieldwalk.tasks.pace import within

STRAYS = [(np.uint16, 65535), (np.int32, 2**31 - 1), (np.float32, -9999), (np.float64, np.finfo(float).min)]


def with_a_stray(image, dtype, stray):
    """A picture from 0 to 1 in ten bits, with one pixel far out of that range."""
    spoiled = np.rint(1000 * image.clip(0, 1)).astype(dtype)
    spoiled[5, 5] = stray
    return spoiled


@pytest.mark.parametrize(("dtype", "stray"), STRAYS)
def test_a_stray_pixel_leaves_regions_and_their_colours(dtype, stray):
    truth = np.indices((60, 90))[1] // 30
    image = 0.2 + 0.2 * truth + np.random.default_rng(0).normal(0, 0.01, truth.shape)
    result = fw.segment(with_a_stray(image, dtype, stray))
    assert fw.agreement(result.labels, [truth]).covering > 0.99
    assert sorted(region.colour for region in result.regions) == pytest.approx([200, 400, 600], abs=2)


def test_a_stray_pixel_leaves_curves_drawings_hints_and_opacity():
    image = pictures.drawn([[(10, 20), (110, 70)]], shape=(90, 120))
    assert len(fw.parse(with_a_stray(image, np.float32, -9999), kinds=["curves"]).curves) == 1
    for noise in (0, 0.02):
        result = fw.reconstruct(with_a_stray(pictures.wire(*block(), noise=noise), np.uint16, 65535))
        assert (result.kind, len(result.solutions[0].faces)) == ("drawing", 6)

    ramp = np.indices((100, 150))[1] / 200 + 0.1
    hint = with_a_stray(ramp, np.float32, -9e9)
    assert pictures.pair_order(fw.reconstruct(samples.coffee()[::4, ::4], depth_hint=hint).depth, ramp) > 0.85
    translucent = np.dstack([ramp, with_a_stray(ramp, float, 1e9)])
    assert np.ptp(fw.segment(translucent).picture[10:]) > 0.3


@pytest.fixture
def clock(monkeypatch):
    """A clock for every run, which stands still unless the test sets it."""

    class Clock:
        seconds = 0.0

    monkeypatch.setattr(Run, "spent", property(lambda run: Clock.seconds))
    return Clock


@pytest.mark.parametrize(("task", "options"), [(fw.segment, {}), (fw.parse, {"kinds": MARKS}), (fw.reconstruct, {})])
def test_a_limit_warns_once_if_it_is_reached_and_otherwise_changes_nothing(clock, task, options):
    image = samples.coffee()[::6, ::6]
    with pytest.warns(fw.TimeLimitWarning) as caught:
        hurried = task(image, time_limit=0, **options)
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert hurried.stopped == hurried.summary()["stopped"] == "time_limit"
    free, limited = (task(image, time_limit=limit, **options) for limit in (None, 100))
    assert free.stopped == limited.stopped == "converged"
    answer = "depth" if task is fw.reconstruct else "labels"
    assert np.array_equal(getattr(free, answer), getattr(limited, answer))
    assert getattr(hurried, answer).shape == image.shape[:2]


def test_parse_says_what_it_had_no_time_to_look_for(clock, tmp_path):
    def slow(rgb):
        clock.seconds = 11
        return []

    image = pictures.drawn([[(10, 20), (110, 70)]], shape=(90, 120))
    with pytest.warns(fw.TimeLimitWarning, match="finish looking for faces, words$"):
        result = fw.parse(image, detectors={"faces": slow}, time_limit=10)
    assert (result.unfinished, len(result.curves)) == (("faces", "words"), 1)
    write_tree(tmp_path / "tree.json", result)
    assert json.loads((tmp_path / "tree.json").read_text())["unfinished"] == ["faces", "words"]
    with pytest.warns(fw.TimeLimitWarning, match="finish looking for points$"):
        assert fw.parse(image, kinds=["points"], time_limit=10).unfinished == ("points",)


def test_reading_stops_inside_the_network_and_works_afterwards(monkeypatch):
    class AtOnce(threading.Timer):
        def start(self):
            self.function(*self.args)

    image = np.ascontiguousarray(sign("Fresh")[0][:128, :200])
    monkeypatch.setattr(threading, "Timer", AtOnce)
    run = Run("", 1000, 0, 1, False)
    assert detectors.search_for_words(image, run) == []
    assert run.overdue()
    assert [text for _, text in fw.propose_words(image, threads=1)] == ["Fresh"]


def test_one_thread_restrains_onnx_runtime_and_opencv(monkeypatch):
    import cv2

    resize = cv2.resize
    counts = []
    monkeypatch.setattr(cv2, "resize", lambda *args, **kw: counts.append(cv2.getNumThreads()) or resize(*args, **kw))
    engines = []
    make_engine = ocr._engine
    monkeypatch.setattr(ocr, "_engine", lambda *args: engines.append(make_engine(*args)) or engines[-1])
    before = cv2.getNumThreads()
    cv2.setNumThreads(4)
    try:
        fw.parse(np.zeros((64, 64)), kinds=["words"], threads=1)
        assert (set(counts), cv2.getNumThreads()) == ({1}, 4)
    finally:
        cv2.setNumThreads(before)
    settings = [session.get_session_options() for session in ocr._sessions(*engines)]
    assert [(own.intra_op_num_threads, own.inter_op_num_threads) for own in settings] == [(1, 1)] * 2


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, bool])
def test_block_means_match_a_loop(dtype):
    random = np.random.default_rng(0)
    values = random.integers(2 if dtype is bool else 256, size=(23, 31, 2)).astype(dtype)
    valid = random.random((23, 31)) < 0.2
    means, has_data = within(70, values, valid)
    blocks = resized_labels(np.arange(has_data.size).reshape(has_data.shape), valid.shape)
    assert 60 < has_data.size < 80
    for number, place in enumerate(np.ndindex(has_data.shape)):
        members = valid & (blocks == number)
        assert has_data[place] == members.any()
        assert not members.any() or np.allclose(means[place], values[members].mean(axis=0))


def test_a_picture_too_large_for_the_time_is_parsed_reduced_and_answered_at_full_size(clock):
    y, x = np.indices((900, 1300))
    truth = x > 700
    image = (
        0.4 + 0.3 * truth - 0.3 * (abs(y - 500) < 6) * (abs(x - 450) < 200) + 0.3 * (np.hypot(x - 400, y - 300) < 12)
    )
    valid = (x >= 100) & (y >= 50) & (np.hypot(x - 1000, y - 600) > 80)
    with pytest.warns(fw.TimeLimitWarning, match="times coarser"):
        result = fw.parse(image, mask=valid, kinds=MARKS, time_limit=0.2)
    assert (result.stopped, result.unfinished) == ("time_limit", ())
    assert np.array_equal(result.labels >= 0, valid)
    assert fw.agreement(result.labels, [truth]).covering > 0.98
    assert sum(region.area for region in result.regions) == valid.sum()
    [curve], [point] = result.curves, result.points
    assert (np.median(curve.points[:, 1]), curve.width) == pytest.approx((500, 11), abs=2)
    assert (point.x, point.y, point.radius) == pytest.approx((400, 300, 12), abs=2)
    assert result.curve_mask[500, 450]
    assert result.synthesize().shape == result.boundary_probability.shape == result.picture.shape[:2] == valid.shape


def test_a_callers_detector_keeps_its_coordinates_in_a_reduced_picture(clock):
    image = samples.astronaut()
    with pytest.warns(fw.TimeLimitWarning, match="times coarser"):
        result = fw.parse(image, kinds=["faces"], detectors={"faces": fw.propose_faces}, time_limit=0.05)
    [face] = result.faces
    assert np.allclose(face.box, (175, 70, 275, 170), atol=15)


def test_a_reduced_reconstruction_has_the_pictures_coordinates(clock):
    vertices, faces = block(size=900)
    with pytest.warns(fw.TimeLimitWarning, match="times coarser"):
        result = fw.reconstruct(pictures.wire(vertices, faces, size=900, width=7), time_limit=0.3)
    assert abs(pictures.depth_correlation(result.solutions[0], vertices)) > 0.99
    assert result.depth.shape == (900, 900)
    image, depth, _ = (part.repeat(3, 0).repeat(3, 1) for part in room())
    with pytest.warns(fw.TimeLimitWarning, match="times coarser"):
        result = fw.reconstruct(image, time_limit=0.1, depth_hint=depth)
    assert result.horizon == pytest.approx([3 * (120 - 272 * np.tan(0.2))] * 2, abs=30)
    assert pictures.pair_order(result.depth, depth) > 0.85
    assert result.solutions[0].vertices[:, 0].max() > 940
    plot(result.panels(), Figure).draw_without_rendering()
