import json
import os
import pickle
import subprocess
import sys

import numpy as np
from pictures import planted, sign

import fieldwalk as fw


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
