import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import get_data_path
from pictures import detections, planted, sign
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import fieldwalk as fw
from fieldwalk.parsing.likelihoods.lettering import Alignment
from fieldwalk.parsing.proposals.detections import overlaps


def written(lines, size=(300, 110)):
    """Each pixel's share of ink, for lines of (place, size, text) in a font the model lacks, and their boxes."""
    page = Image.new("L", size)
    pen = ImageDraw.Draw(page)
    proposals = []
    for place, font_size, text in lines:
        font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/cmss10.ttf", font_size)
        pen.text(place, text, 255, font)
        proposals.append((np.add(pen.textbbox(place, text, font), font_size * np.array([-1, -1, 1, 1]) / 8), text))
    return np.asarray(page) / 255, proposals


def accepted(image, proposals=None):
    detector = None if proposals is None else lambda rgb: proposals
    return [word for word in detections(image, "words", detector) if word.gain > 0]


def cheapest_path(costs, gaps, any_order):
    """By relaxing every step from one column to the next."""
    totals = np.where(np.arange(len(gaps)) < 2, costs[0], np.inf)
    for column in costs[1:]:
        steps = [{t: 1 - gaps[t], t - 1: 0, t - 2: 1, t - 3: 2} for t in range(len(gaps))]
        totals = column + [min(totals[t] + cost for t, cost in own.items() if t >= 0) for own in steps]
        if any_order:
            totals[gaps] = totals[gaps].min()
    return totals


@pytest.mark.parametrize("any_order", [False, True])
def test_alignment_matches_a_loop(any_order):
    costs = np.random.default_rng(0).normal(0, 2, (30, 41)).astype(np.float32)
    gaps = np.arange(41) % 8 == 0
    assert np.allclose(Alignment(costs, gaps, any_order).totals[-1], cheapest_path(costs, gaps, any_order), atol=1e-4)


def test_an_alignments_path_has_its_cost():
    costs = np.random.default_rng(0).normal(0, 2, (30, 41)).astype(np.float32)
    gaps = np.arange(41) % 8 == 0
    alignment = Alignment(costs, gaps)
    path = alignment.path()
    warps = np.where(np.diff(path) == 0, ~gaps[path[1:]], np.diff(path) - 1)
    assert costs[np.arange(30), path].sum() + warps.sum() == pytest.approx(alignment.totals[-1, -1], abs=1e-4)


@pytest.mark.parametrize("font_size", [13, 30])
def test_words_cover_their_ink_and_look_like_it(font_size):
    ink, proposals = written([((10, 30), font_size, "I saw a quay in May")])
    image = [0.9, 0.8, 0.3] + ink[..., None] * [-0.8, -0.7, 0.2]
    words = accepted(image, proposals)
    assert [word.text for word in words] == ["I", "saw", "a", "quay", "in", "May"]
    covered = np.zeros(ink.shape, bool)
    for word in words:
        x0, y0, x1, y1 = map(int, word.box)
        covered[y0:y1, x0:x1] |= word.cover > 0.5
        assert abs(word.look - image[y0:y1, x0:x1])[word.cover > 0.5].mean() < 0.05
    assert ink[covered].sum() > 0.99 * ink.sum()
    assert covered.sum() < 5 * ink.sum()


def test_small_print_in_a_large_words_box_is_no_rival_but_another_reading_is():
    ink, proposals = written([((10, 0), 90, "gateau"), ((120, 74), 14, "fresh")])
    large, small, misread = detections(1 - ink, "words", lambda rgb: [*proposals, (proposals[0][0], "galeau")])
    assert large.box[0] < small.box[0] < large.box[2] and small.box[1] < large.box[3] - 8
    assert overlaps([large, small, misread])[0].round().tolist() == [1, 0, 1]
    assert large.gain > max(misread.gain, 0) and small.gain > 0


def test_a_ring_is_a_letter_and_a_disc_is_not():
    radii = np.hypot(*(np.indices((80, 80)) - 40) * [[[1]], [[1.15]]])
    proposals = [((10, 8, 70, 72), "O")]
    assert accepted((radii < 26) & (radii > 18), proposals)
    assert not accepted(radii < 26, proposals)
    assert not accepted(np.tile(radii[:, 10:70] < 26, 5), [((0, 8, 300, 72), "00000")])


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_text_may_be_any_way_up(quarter_turns):
    ink, _ = written([((15, 12), 28, "Fragile goods")], (190, 56))
    assert [word.text for word in accepted(np.rot90(1 - ink, quarter_turns))] == ["Fragile", "goods"]


def test_words_are_read_and_planted_ones_are_rejected():
    image, box = sign("Fresh coffee today")
    false = [(at, "STOP") for at in planted(40, image.shape, (110, 40)) if at[1] > 110] + [(box, "MUXH BOKWN")]
    result = fw.parse(image, detectors={"words": lambda rgb: [*fw.propose_words(rgb), *false]})
    assert [word.text for word in result.words] == ["Fresh", "coffee", "today"]
    assert np.allclose([result.words[0].box[0], *result.words[-1].box[2:]], [box[0], *box[2:]], atol=6)
    assert not result.curve_mask[40:95, 50:450].any()
    assert len(np.unique(result.labels[30:100, 40:560])) == 1
    assert np.corrcoef(*(part[30:100, 40:560, 0].ravel() for part in (image, result.synthesize())))[0, 1] > 0.6
    tree = json.loads(json.dumps(pickle.loads(pickle.dumps(result)).tree()))
    assert [len(tree[kind]) for kind in ("regions", "curves", "words")] == [len(result.regions), len(result.curves), 3]


def test_the_engine_leaves_no_telemetry_behind(tmp_path):
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    code = "import numpy, fieldwalk; print(fieldwalk.propose_words(numpy.zeros((64, 64, 3), 'u1')))"
    assert subprocess.run([sys.executable, "-c", code], env=home, capture_output=True, text=True).stdout == "[]\n"
    assert not list(tmp_path.rglob("Microsoft"))


def test_without_the_text_extra_it_says_so_once():
    code = (
        "import sys; sys.modules['rapidocr'] = None; import numpy, fieldwalk\n"
        + "print(len(fieldwalk.parse(numpy.eye(40)).words))\n" * 2
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout.split(), done.stderr.count("'text' extra")) == (["0", "0"], 1)


def test_a_sagging_line_is_read_to_its_ends():
    ink, [((x0, y0, x1, y1), text)] = written([((8, 20), 20, "the ends of this line bend up to me")], (320, 64))
    rows, columns = np.indices(ink.shape)
    bent = ndimage.map_coordinates(ink, [rows + 5 * np.square(columns / 160 - 1), columns], order=1)
    assert [word.text for word in accepted(1 - bent, [((x0, y0 - 4, x1, y1), text)])] == text.split()
