from itertools import product

import numpy as np
import pytest
from matplotlib import cbook
from pictures import detections, planted
from PIL import Image
from scipy import ndimage
from skimage import data as samples

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.parsing.likelihoods import face_network
from fieldwalk.parsing.likelihoods.faces import face_detections
from fieldwalk.parsing.likelihoods.patches import Poses, Pyramid
from fieldwalk.parsing.proposals import cascade
from fieldwalk.parsing.proposals.detectors import search_for_faces

PORTRAIT = samples.astronaut()[20:220, 125:325]


def naive_stages_passed(window):
    cells, votes, ends, thresholds = cascade.stages()
    clockwise = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
    for stage, (first, end) in enumerate(zip([0, *ends], ends)):
        total = np.float32(0)
        for (x, y, width, height), own_votes in zip(cells[first:end], votes[first:end]):
            sums = window[y : y + 3 * height, x : x + 3 * width].reshape(3, height, 3, width).sum(axis=(1, 3))
            total += own_votes[sum(128 >> bit for bit, at in enumerate(clockwise) if sums[at] >= sums[1, 1])]
        if total < thresholds[stage]:
            return stage
    return len(ends)


def test_the_cascade_matches_a_loop_and_passes_a_face():
    grey = np.asarray(Image.fromarray(PORTRAIT).convert("L").resize((50, 47)))
    passed = cascade.stages_passed(grey)
    for row, column in np.ndindex(passed.shape):
        assert passed[row, column] == naive_stages_passed(grey[2 * row : 2 * row + 24, 2 * column : 2 * column + 24])
    assert (passed.shape, passed.max()) == ((12, 14), 20)


def test_the_network_matches_a_loop_over_single_patches():
    patches = np.random.default_rng(0).random((3, 24, 24), np.float32)
    verdicts = face_network.judge(patches)
    with np.load(face_network.WEIGHTS) as saved:
        for number, x in enumerate(face_network.normalised(patches)):
            for layer, stride in enumerate(face_network.STRIDES):
                windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))
                x = np.einsum("yxirc,rcio->yxo", windows[::stride, ::stride], saved[f"{layer}"].astype(float))
                x = (x + saved[f"{layer}.bias"]).clip(0)
            log_ratio, shift, log_turn = (values[number] for values in verdicts)
            found = [log_ratio, shift.real, shift.imag, log_turn.real, log_turn.imag]
            assert np.allclose(found, x.ravel() @ saved["head"] + saved["head.bias"], atol=1e-3)


@pytest.mark.parametrize("axis", [10, 50j, 90 - 40j])
def test_a_patch_of_a_ramp_has_the_coordinates_of_its_pose(axis):
    y, x = np.indices((300, 401), np.float32) + 0.5
    poses = Poses(np.array([200 + 150j]), np.array([axis], complex))
    found = Pyramid(x).patches(poses, 8)[0] + 1j * Pyramid(y).patches(poses, 8)[0]
    steps = np.arange(-3.5, 4) / 8
    assert np.allclose(found, 200 + 150j + axis * (steps + 1j * steps[:, None]), atol=0.05 * abs(axis) / 8)


@pytest.mark.parametrize("grey", [False, True])
def test_the_face_is_found_and_planted_ones_are_rejected(grey):
    image = samples.astronaut().mean(axis=2) / 255 if grey else samples.astronaut()
    false = [box for size in (40, 90) for box in planted(30, image.shape, size) if box[1] > 190]
    result = fw.parse(image, kinds=["faces"], detectors={"faces": lambda rgb: [*fw.propose_faces(rgb), *false]})
    (face,) = result.faces
    assert np.allclose(face.box, (175, 70, 275, 170), atol=15)
    assert face.probability > 0.9
    assert result.curves == result.points == result.words == []
    assert np.corrcoef(*(part[90:150, 200:250].ravel() for part in (image, result.synthesize())))[0, 1] > 0.3


@pytest.mark.parametrize("name", ["hubble_deep_field", "retina", "moon", "coins"])
def test_galaxies_discs_craters_and_coins_are_not_faces(name):
    assert not [face for face in detections(getattr(samples, name)(), "faces") if face.gain > 0]


@pytest.mark.parametrize(("side", "degrees", "gamma"), [(56, 0, 1), (120, 30, 1), (120, -30, 0.5), (120, 0, 3)])
def test_a_face_may_be_small_tilted_pale_or_dark(side, degrees, gamma):
    portrait = Image.fromarray(PORTRAIT).resize((side, side)).rotate(degrees)
    (face,) = (face for face in detections((np.asarray(portrait) / 255) ** gamma, "faces") if face.gain > 0)
    assert face.gain > 3
    assert np.allclose(np.divide(face.box, side), [0.25, 0.25, 0.75, 0.75], atol=0.08)


def test_rough_boxes_lead_to_the_same_face():
    for shift, half in product((-12, 12), (38, 65)):
        box = (100 + shift - half, 100 - half, 100 + shift + half, 100 + half)
        (face,) = detections(PORTRAIT, "faces", lambda rgb, box=box: [box])
        assert face.gain > 3
        assert np.allclose(face.box, (50, 50, 150, 150), atol=12)


def test_a_faces_look_has_its_colours():
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        image = np.asarray(Image.open(file).reduce(2))
    (face,) = (face for face in detections(image, "faces") if face.gain > 0)
    x0, y0, x1, y1 = np.rint(face.box).astype(int)
    drawn = Image.fromarray(np.uint8(255 * face.look)).resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR)
    errors = ndimage.gaussian_filter(np.asarray(drawn) / 255 - image[y0:y1, x0:x1] / 255, 3, axes=(0, 1))
    assert np.sqrt(np.square(errors).mean()) < 0.02


def test_threads_do_not_change_the_faces():
    one, three = ([face[:2] for face in detections(PORTRAIT, "faces", threads=threads)] for threads in (1, 3))
    assert one == three != []


@pytest.mark.parametrize("shape", [(1, 1), (17, 17), (19, 19), (30, 30_000)])
def test_tiny_and_long_pictures_have_no_faces(shape):
    assert detections(np.zeros(shape), "faces") == []


def test_the_search_stops_when_the_time_is_up():
    with Run("", 0, 0, 1, False) as run:
        assert search_for_faces(PORTRAIT, run) == []
        assert face_detections(np.float32(PORTRAIT) / 255, np.array([[50.0, 50, 150, 150]]), run) == []
