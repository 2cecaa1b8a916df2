"""Drawn lines of text, with true and false proposals for them, from which `fit_gains.py` calibrates the word model."""

import re
from io import BytesIO
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from fieldwalk.parsing.likelihoods.words import ROUND_LETTERS, STRAIGHT_LETTERS

VOCABULARY = re.findall(r"\b[A-Za-z]{1,12}\b", " ".join(topics.values()))
IDEOGRAPHS = [chr(code) for code in range(0x4E00, 0x6000)]


def any_word(random, length=None):
    if random.random() < 0.1:
        return "".join(map(str, random.integers(10, size=length or random.integers(1, 6))))
    while length not in (None, len(word := VOCABULARY[random.integers(len(VOCABULARY))])):
        pass
    return word


def any_line(random, ideographic):
    if ideographic:
        return "".join(random.choice(IDEOGRAPHS, random.integers(1, 9)))
    case = (str.upper, str.lower, str.title)[random.integers(3)]
    return case(" ".join(any_word(random) for _ in range(random.choice([1, 1, 2, 3, 5]))))


def misspelt(text, random):
    """The same text with some words, or all, replaced by others of their length."""
    share = random.choice([0.4, 1, 1])
    words = []
    for word in text.split():
        other = any_word(random, len(word)) if random.random() < share else word
        words.append(other.upper() if word.isupper() else other)
    return " ".join(words)


def scenery(photographs, size, random):
    photograph = photographs[random.integers(len(photographs))]
    part = np.multiply(size, random.uniform(0.3, 1) * min(1.5, *np.divide(photograph.size, size) * 0.99))
    corner = random.uniform(0, photograph.size - part)
    return photograph.resize(size, Image.Resampling.BICUBIC, (*corner, *(corner + part)))


def photographed(page, font_size, random):
    page = page.filter(ImageFilter.GaussianBlur(font_size * 0.06 * random.uniform() ** 2))
    noisy = np.asarray(page) + random.normal(0, 12 * random.uniform() ** 2, (page.height, page.width, 1))
    file = BytesIO()
    Image.fromarray(np.uint8(noisy.clip(0, 255))).save(file, "JPEG", quality=int(random.integers(40, 96)))
    return np.asarray(Image.open(file), np.float32) / 255


def scene(text, font_path, photographs, random):
    """A picture of a line among others, the same scenery with no text, and a loose box such as a detector gives."""
    size = round(10 * 5 ** random.uniform())
    font = ImageFont.truetype(font_path, size)
    origin = np.array([size, 1.5 * size])
    box = np.add(font.getbbox(text), [*origin, *origin])
    shape = (int(box[2] + size), 4 * size)
    behind = scenery(photographs, shape, random)
    dark, light = tuple(random.integers(110, size=3)), tuple(random.integers(140, 256, size=3))
    ink, paper = (dark, light) if random.random() < 0.6 else (light, dark)
    page = Image.blend(Image.new("RGB", shape, paper), behind, 0.8 * random.uniform() ** 2)
    pen = ImageDraw.Draw(page)
    pen.text(origin, text, ink, font)
    for side in (-1, 1):
        if random.random() < 0.4:
            pen.text(
                origin + np.array([0, side * size * random.uniform(1.05, 1.5)]), any_line(random, False), ink, font
            )
    if random.random() < 0.2:  # A wire or a crack in front
        pen.line(random.uniform(0, shape, (3, 2)).ravel().tolist(), (dark, light)[random.integers(2)], 1 + size // 16)
    height = box[3] - box[1]
    margins = height * random.uniform(0.03, 0.4) * random.uniform(0.5, 1.3, 4)
    x0, y0, x1, y1 = box + margins * [-1, -1, 1, 1]
    corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]) + random.normal(0, 0.04 * height, (4, 2))
    return photographed(page, size, random), photographed(behind, size, random), corners


def proposals(count, fonts, photographs, random, ideographic=False):
    """Tuples of a picture, corners, a proposed text, and the text that is really there."""
    for number in range(count):
        text = any_line(random, ideographic)
        picture, textless, corners = scene(text, fonts[random.integers(len(fonts))], photographs, random)
        yield picture, corners, text, text
        if ideographic or number % 2:
            yield textless, corners, text, ""
        else:
            yield picture, corners, misspelt(text, random), text


def numbers(count, fonts, photographs, random):
    """Tuples of a picture, corners and a text, for real lines such as 60 and 100, which have no telling letter."""
    for _ in range(count):
        text = "".join(random.choice(list("001689"), random.geometric(0.4)))
        picture, _, corners = scene(text, fonts[random.integers(len(fonts))], photographs, random)
        yield picture, corners, text


def shapes(count, photographs, random):
    """Tuples of a picture, corners and a text, for a row of mottled discs or posts that look like letters."""
    for _ in range(count):
        height = int(random.integers(16, 80))
        is_round = random.random() < 0.75
        width = height * (random.uniform(0.6, 1.1) if is_round else random.uniform(0.15, 0.8))
        text = "".join(random.choice(list(ROUND_LETTERS if is_round else STRAIGHT_LETTERS), random.geometric(0.4)))
        if random.random() < 0.1:
            text = any_word(random, 1) + text[1:]
        lefts = height / 2 + width * random.uniform(1.1, 1.5) * np.arange(len(text))
        size = (int(lefts[-1] + width + height / 2), 2 * height)
        mask = Image.new("L", size)
        pen = ImageDraw.Draw(mask)
        for left in lefts:
            (pen.ellipse if is_round else pen.rectangle)((left, height / 2, left + width, 1.5 * height), 255)
        colours = random.permutation([random.integers(110, size=3), random.integers(140, 256, size=3)])
        front, back = (
            Image.blend(
                Image.new("RGB", size, tuple(colour)), scenery(photographs, size, random), random.uniform(0, 0.7)
            )
            for colour in colours
        )
        x0, y0, x1, y1 = mask.getbbox() + height * random.uniform(0, 0.3) * np.array([-1, -1, 1, 1])
        corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
        yield photographed(Image.composite(front, back, mask), height, random), corners, text
