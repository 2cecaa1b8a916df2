"""How closely `segment`, `parse` and `reconstruct` keep to `time_limit` on large pictures.

The calls have one thread, and their clock is the process's CPU time, so that other programs disturb it less. A cell has
the seconds taken: with a `c` if the call finished, and with a `!` if it is over 1.2 times the limit plus 0.3 s.
"""

import time
import warnings
from unittest import mock

import numpy as np
import pictures
from common import table
from PIL import Image, ImageDraw
from skimage import data

import fieldwalk as fw

LIMITS = (0.1, 0.3, 1, 3, 8)
SIDES = (1224, 3464)  # 1.5 and 12 megapixels


def photograph(side):
    enlarged = np.array(Image.fromarray(data.astronaut()).resize((side, side)))
    return (enlarged + np.random.default_rng(0).integers(-6, 7, enlarged.shape, np.int16)).clip(0, 255).astype(np.uint8)


def with_holes(side):
    valid = np.array(Image.fromarray(pictures.mask("holes", (256, 256))).resize((side, side)))
    return np.where(valid[..., None], photograph(side) / 255, np.nan)


def with_a_hot_pixel(side):
    image = photograph(side).astype(np.uint16) * 4
    image[5, 5] = 2**16 - 1
    return image


def page(side):
    sheet = Image.new("L", (side, side), 240)
    for line in range(30):
        text = "The quick brown fox jumps over the lazy dog " * 2
        ImageDraw.Draw(sheet).text((10, line * side / 30), text, fill=20, font_size=side / 45)
    return np.array(sheet)


def frames(side):
    sheet = np.block([[pictures.random_frame(200 + 3 * row + column)[0] for column in range(3)] for row in range(3)])
    return np.array(Image.fromarray(np.uint8(255 * sheet)).resize((side, side)))


CASES = {
    "segment": (fw.segment, photograph),
    "segment-holes": (fw.segment, with_holes),
    "segment-hot": (fw.segment, with_a_hot_pixel),
    "parse": (fw.parse, photograph),
    "parse-holes": (fw.parse, with_holes),
    "parse-page": (fw.parse, page),
    "reconstruct": (fw.reconstruct, photograph),
    "reconstruct-holes": (fw.reconstruct, with_holes),
    "reconstruct-frames": (fw.reconstruct, frames),
}


def cell(task, image, limit):
    start = time.process_time()
    result = task(image, time_limit=limit, threads=1)
    seconds = time.process_time() - start
    return f"{seconds:.2f}{'c' * (result.stopped == 'converged')}{'!' * (seconds > 1.2 * limit + 0.3)}"


def rows(names):
    for name in names:
        task, make = CASES[name]
        for side in (512, SIDES[0]):  # These compile kernels and load models.
            task(make(side), threads=1, time_limit=5)
        for side in SIDES:
            image = make(side)
            with mock.patch("time.perf_counter", time.process_time):
                cells = [cell(task, image, limit) for limit in LIMITS]
            yield name, f"{side**2 / 1e6:.1f}", *cells


def main(names=tuple(CASES)):
    with warnings.catch_warnings(action="ignore", category=fw.TimeLimitWarning):
        table(["Case", "Megapixels", *(f"{limit} s" for limit in LIMITS)], rows(names))
