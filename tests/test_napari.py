"""The plugin, in a real napari window. With no screen, run these under `xvfb-run`."""

import os
import sys
import threading

import numpy as np
import pytest

import fieldwalk as fw
from fieldwalk.compute.cancellation import raise_if_cancelled

napari = pytest.importorskip("napari")
pytest.importorskip("pytestqt")
if sys.platform == "linux" and not os.environ.get("DISPLAY"):
    pytest.skip("napari needs a display; use xvfb-run", allow_module_level=True)

FIRST_RUN_MILLISECONDS = 120_000


@pytest.fixture(scope="module")
def window(qapp):
    viewer = napari.Viewer(show=True)
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(window):
    yield window
    window.window.remove_dock_widget("all")
    window.layers.clear()


@pytest.fixture
def finish(qtbot):
    def finish(panel):
        qtbot.waitUntil(
            lambda: not panel._pause.isActive() and not panel.jobs.n_unfinished, timeout=FIRST_RUN_MILLISECONDS
        )
        return panel.status.value

    return finish


def open_panel(viewer, title):
    """Through the manifest, as the Plugins menu does."""
    return viewer.window.add_plugin_dock_widget("fieldwalk", title)[1]


def press(button):
    button.native.click()


def discs(shape=(60, 80)):
    """A noisy picture, and its truth: 1 in one disc, 2 around it and 3 in another."""
    y, x = np.indices(shape)
    truth = np.where(np.hypot(y - 30, x - 20) < 12, 1, np.where(np.hypot(y - 30, x - 58) < 12, 3, 2))
    return np.array([0, 1.0, 0.0, 2.0])[truth] + np.random.default_rng(0).normal(0, 0.1, shape), truth


def drag(viewer, qtbot, start, end):
    """A stroke with the mouse, between two points of the world."""
    from qtpy.QtCore import QPoint, Qt

    canvas = viewer.window._qt_viewer.canvas.native
    middle = np.array([canvas.height(), canvas.width()]) / 2
    camera = viewer.scene.camera
    places = middle + camera.zoom * (np.linspace(start, end, 4) - camera.center[-2:])
    points = [QPoint(round(x), round(y)) for y, x in places]
    qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=points[0])
    for point in points[1:]:
        qtbot.mouseMove(canvas, point)
    qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=points[-1])


def test_strokes_with_the_mouse_give_a_cut_out_that_follows_them(viewer, qtbot, finish):
    image, truth = discs()
    viewer.add_image(image, name="scan")
    panel = open_panel(viewer, "Cut out")
    press(panel.new_paint)
    strokes = viewer.layers["scan strokes"]
    qtbot.wait(100)
    for label, start, end in ((1, (26, 20), (34, 20)), (2, (6, 8), (6, 70)), (2, (54, 8), (54, 70))):
        strokes.selected_label = label
        drag(viewer, qtbot, start, end)
    assert finish(panel).startswith("Done")
    assert np.mean((viewer.layers["scan cut-out"].data == 1) == (truth == 1)) > 0.99
    assert np.median(viewer.layers["scan cut-out confidence"].data[truth == 1]) > 0.8
    assert viewer.layers.selection.active is strokes
    assert strokes.mode == "paint"
    assert viewer.layers[-1] is strokes

    strokes.selected_label = 3
    drag(viewer, qtbot, (26, 58), (34, 58))
    finish(panel)
    assert np.mean(viewer.layers["scan cut-out"].data == truth) > 0.99
    strokes.undo()
    finish(panel)
    assert 3 not in viewer.layers["scan cut-out"].data
    assert len(viewer.layers) == 4


@pytest.mark.parametrize("n_axes", [3, 2])
def test_a_result_lies_on_the_time_point_or_slice_in_view(viewer, finish, n_axes):
    picture, truth = discs()
    series = np.zeros((3, 5, *picture.shape))
    series[2] = picture
    placement = {"scale": (2, 3, 0.5, 0.5), "translate": (10, -4, 7, 1), "rotate": 20}
    image = viewer.add_image(series, name="series", **placement)
    viewer.dims.point = image.data_to_world((2, 4, 0, 0))
    panel = open_panel(viewer, "Cut out")
    panel.source.extent.value = n_axes
    press(panel.new_paint)
    panel.paint.value.paint((2, 4, 30, 20), 1)
    for corner in ((5, 5), (5, 40), (55, 5), (55, 75)):
        panel.paint.value.paint((2, 4, *corner), 2)
    assert finish(panel).startswith("Done")

    result = viewer.layers[1]
    assert result.data.shape == (1, 5 if n_axes == 3 else 1, *truth.shape)
    last_slice = result.data.shape[1] - 1
    assert np.allclose(result.data_to_world((0, last_slice, 59, 79)), image.data_to_world((2, 4, 59, 79)))
    assert result.data[0, last_slice, 35, 25] == 1
    assert np.allclose(panel.source.bands().frame.spacing, placement["scale"][-n_axes:])


def test_a_box_is_drawn_in_the_world(viewer, finish):
    image, truth = discs()
    viewer.add_image(image, name="scan", scale=(2, 2), translate=(100, 0))
    panel = open_panel(viewer, "Cut out")
    panel.box.value = viewer.add_shapes([[128, 8], [192, 72]], shape_type="rectangle")
    press(panel.run_button)
    finish(panel)
    assert np.array_equal(viewer.layers["scan cut-out"].data, fw.cutout(image, box=(4, 14, 37, 47)).labels)
    assert np.mean(viewer.layers["scan cut-out"].data == (truth == 1)) > 0.99


def test_an_empty_result_is_told_in_the_panel_every_time(viewer, finish):
    viewer.add_image(np.random.default_rng(0).normal(size=(60, 80)))
    panel = open_panel(viewer, "Cut out")
    panel.box.value = viewer.add_shapes([[10, 10], [40, 50]], shape_type="rectangle")
    for _ in range(2):
        press(panel.run_button)
        assert "no object in the box" in finish(panel)


def test_channels_in_separate_layers_are_bands_and_paint_is_a_mask(viewer, finish):
    _, truth = discs()
    channels = np.stack([truth == 1, truth == 3]) + np.random.default_rng(1).normal(0, 0.2, (2, *truth.shape))
    _, second = viewer.add_image(channels, channel_axis=0, name=["first", "second"])
    panel = open_panel(viewer, "Classify")
    panel.source.more_bands.value = [second]
    mask = np.ones(truth.shape, np.uint8)
    mask[:5] = 0
    panel.paint.value = viewer.add_labels(mask)
    press(panel.run_button)
    assert finish(panel).startswith("Done")
    expected = fw.classify(channels, 3, mask=mask > 0, channel_axis=0)
    assert np.array_equal(viewer.layers["first classes"].data, expected.labels)
    assert fw.agreement(expected.labels[5:], [truth[5:]]).covering > 0.97
    assert np.isnan(viewer.layers["first classes confidence"].data[:5]).all()


def test_corrections_can_be_of_class_zero(viewer, finish):
    _, truth = discs()
    clean = np.where(truth == 2, 0, 7 * truth).astype(np.uint8)
    noisy = np.where(np.random.default_rng(2).random(truth.shape) < 0.1, 7, clean).astype(np.uint8)
    viewer.add_labels(noisy, name="map")
    panel = open_panel(viewer, "Smooth")
    press(panel.run_button)
    finish(panel)
    assert np.mean(viewer.layers["map smoothed"].data == clean) > 0.98
    press(panel.new_paint)
    panel.paint.value.paint((30, 20), 0)
    assert finish(panel).startswith("Done")
    assert viewer.layers["map smoothed"].data[30, 20] == 0


def test_coarse_scores_come_back_on_the_guide(viewer, finish):
    image, truth = discs()
    logits = 4 * np.eye(3)[truth[::2, ::2] - 1].transpose(2, 0, 1)
    viewer.add_image(logits, name="logits", scale=(1, 2, 2), rgb=False)
    guide = viewer.add_image(image, name="scan", translate=(-0.5, -0.5))
    panel = open_panel(viewer, "Smooth")
    panel.kind.value = "logits"
    panel.guide.value = guide
    press(panel.run_button)
    assert finish(panel).startswith("Done")
    result = viewer.layers["scan smoothed"]
    assert np.array_equal(result.data, fw.smooth(logits=logits, guide=image).labels)
    assert np.allclose(result.extent.world, guide.extent.world)


def test_a_result_that_the_user_painted_or_renamed_is_never_replaced(viewer, finish):
    viewer.add_labels(discs()[1], name="map")
    panel = open_panel(viewer, "Smooth")
    press(panel.run_button)
    finish(panel)
    edited = viewer.layers["map smoothed"]
    edited.paint((5, 5), 9)
    press(panel.run_button)
    finish(panel)
    assert edited.data[5, 5] == 9
    viewer.layers["map smoothed [1]"].name = "kept"
    press(panel.run_button)
    finish(panel)
    assert sum(isinstance(layer, napari.layers.Labels) for layer in viewer.layers) == 4


def test_menus_keep_their_layers_when_those_are_renamed(viewer):
    panel = open_panel(viewer, "Cut out")
    first, second, _ = viewer.add_image(np.zeros((3, 8, 8)), channel_axis=0)
    panel.source.more_bands.value = [second]
    press(panel.new_paint)
    strokes = panel.paint.value
    for layer in (first, second, strokes):
        layer.name += " renamed"
    viewer.layers.reverse()
    assert panel.source.image.value is first
    assert panel.source.more_bands.value == [second]
    assert panel.paint.value is strokes


def test_a_film_is_cut_a_picture_at_a_time_each_from_its_own_box(viewer, finish):
    image, truth = discs()
    placement = {"scale": (30, 0.5, 0.5), "units": ("s", "um", "um")}
    viewer.add_image(np.stack([image] * 3), name="film", **placement)
    panel = open_panel(viewer, "Cut out")
    boxes = [[(time, 14, x), (time, 14, x + 32), (time, 46, x + 32), (time, 46, x)] for time, x in ((0, 4), (1, 42))]
    panel.box.value = viewer.add_shapes(np.array(boxes), **placement)
    for time, disc in ((0, 1), (1, 3)):
        viewer.dims.set_current_step(0, time)
        press(panel.run_button)
        finish(panel)
        assert np.mean(viewer.layers[f"film [{time}] cut-out"].data[0] == (truth == disc)) > 0.99
    viewer.dims.set_current_step(0, 2)
    press(panel.run_button)
    assert "no rectangle at this slice or time point" in panel.status.value


def test_layers_in_different_units_line_up_as_napari_draws_them():
    from fieldwalk.napari.frames import Frame

    viewer = napari.components.ViewerModel()
    stack = np.zeros((6, 8, 8))
    microns = viewer.add_image(stack, scale=(2, 0.5, 0.5), units=["um"] * 3)
    nanometres = viewer.add_image(stack, scale=(2000, 500, 500), units=["nm"] * 3)
    same_numbers = viewer.add_image(stack, scale=microns.scale, units=["nm"] * 3)
    with pytest.raises(ValueError, match="same place"):
        Frame.whole(microns).check_covers(Frame.whole(same_numbers))
    viewer.layers.remove(same_numbers)
    viewer.dims.set_current_step(0, 4)
    frame = Frame.in_view(microns, viewer.dims, 2)
    other = frame.on(nanometres, viewer.dims)
    frame.check_covers(other)
    assert frame.index == other.index == (4,)


def test_the_result_for_one_slice_can_be_smoothed_with_its_series_as_guide(viewer, finish):
    picture, truth = discs()
    series = np.zeros((3, 4, *truth.shape))
    series[2, 1] = picture
    image = viewer.add_image(series, name="series", scale=(5, 3, 1, 1), units=("s", "um", "um", "um"))
    viewer.dims.current_step = (2, 1, 0, 0)
    classifying, smoothing = open_panel(viewer, "Classify"), open_panel(viewer, "Smooth")
    classifying.source.extent.value = 2
    press(classifying.run_button)
    finish(classifying)
    classes = smoothing.scores.value = viewer.layers["series [2, 1] classes"]
    smoothing.guide.value = image
    viewer.dims.current_step = (0, 0, 0, 0)
    press(smoothing.new_paint)
    smoothing.paint.value.paint((0, 0, 30, 20), 1)
    press(smoothing.run_button)
    assert finish(smoothing).startswith("Done")
    result = viewer.layers["series [2, 1] classes smoothed"]
    known = smoothing.paint.value.data[0, 0]
    expected = fw.smooth(labels=classes.data[0, 0], guide=picture, known=known)
    assert np.array_equal(result.data[0, 0], expected.labels)
    assert np.allclose(result.extent.world, classes.extent.world)


def test_a_result_follows_its_source_s_colours_unless_it_is_given_its_own(viewer, finish):
    source = viewer.add_labels(discs()[1], name="map")
    panel = open_panel(viewer, "Smooth")
    press(panel.run_button)
    finish(panel)
    result = viewer.layers["map smoothed"]
    for recoloured in (result, source):
        recoloured.new_colormap()
        colour = recoloured.get_color(1)
        press(panel.run_button)
        finish(panel)
        assert np.allclose(result.get_color(1), colour)


def test_bad_input_is_told_in_the_panel_as_plain_text(viewer, finish):
    panel = open_panel(viewer, "Cut out")
    press(panel.run_button)
    assert "open a layer" in panel.status.value
    image, truth = discs()
    viewer.add_image(image, name="<b>scan")
    panel.paint.value = viewer.add_labels(truth, translate=(9, 0))
    press(panel.run_button)
    assert "'<b>scan' must lie in the same place" in panel.status.value
    panel.paint.value = viewer.add_labels(np.zeros_like(truth))
    press(panel.run_button)
    assert finish(panel).startswith("Cannot run")
    assert len(viewer.layers) == 3


@pytest.mark.parametrize("how", ["button", "closing", "deleting the input", "closing the window"])
def test_work_runs_off_the_interface_thread_until_it_is_cancelled(viewer, qtbot, monkeypatch, how):
    threads = []

    def endless(**_):
        threads.append(threading.current_thread())
        while not threading.Event().wait(0.01):
            raise_if_cancelled()

    monkeypatch.setattr("fieldwalk.napari.smooth.smooth", endless)
    if how == "closing the window":
        viewer = napari.Viewer(show=False)
    viewer.add_labels(discs()[1])
    panel = open_panel(viewer, "Smooth")
    press(panel.run_button)
    qtbot.waitUntil(lambda: bool(threads))
    assert threads != [threading.main_thread()]
    if how == "button":
        press(panel.cancel_button)
        assert panel.status.value == "Cancelled"
    elif how == "closing":
        viewer.window.remove_dock_widget("all")
    elif how == "deleting the input":
        viewer.add_labels(discs()[1])
        del viewer.layers[0]
        assert panel.scores.value is None
    else:
        viewer.window._qt_window.close()  # As the title bar's button does
    qtbot.waitUntil(lambda: not panel.jobs.n_unfinished)
    assert len(viewer.layers) == 1
