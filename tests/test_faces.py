import numpy as np
import pytest
from pictures import planted
from skimage import data as samples

import fieldwalk as fw
from fieldwalk.parsing.proposals.detections import screen


def test_screening_runs_the_powerful_cheap_test_first():
    calls = []

    def dear(number):
        calls.append(sum(range(100_000)))
        return True

    assert screen(list(range(100)), [dear, lambda number: number % 10 == 0]) == list(range(0, 100, 10))
    assert len(calls) < 20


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
