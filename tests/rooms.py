"""Rendered rooms, streets and landscapes with things in them, whose depths and surfaces are known."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

FLOOR, FURNITURE, WALL, CEILING, SKY = range(5)


class Room(NamedTuple):
    image: np.ndarray
    depth: np.ndarray
    parts: np.ndarray


def _paint(random, u, v, colour, pattern):
    """The colours at places (u, v) on a face: a little mottled, and with `pattern` as tiles or planks."""
    noise = ndimage.gaussian_filter(random.normal(size=(128, 128)), random.uniform(0.5, 3), mode="wrap")
    grain = ndimage.map_coordinates(noise / noise.std(), [40 * u, 40 * v], order=1, mode="grid-wrap")
    shade = 1 + grain * random.uniform(0, 0.1 if pattern else 0.015)
    if pattern and random.random() < 0.5:
        across, along = u / random.uniform(0.08, 0.4), v / random.uniform(0.2, 1)
        tones = random.normal(1, 0.05, (16, 16))[np.floor(across).astype(int) % 16, np.floor(along).astype(int) % 16]
        shade *= tones * np.where((across % 1 < 0.06) | (along % 1 < 0.03), random.uniform(0.6, 1.1), 1)
    return shade[:, None] * colour


def _colour(random, darkest, lightest, tint):
    warmth = random.normal(0.5, 0.8) * np.array([1, 0, -1])
    return (random.uniform(darkest, lightest) * np.exp(tint * (warmth + random.normal(0, 0.3, 3)))).clip(0, 1)


def _furniture(random, low, high):
    """The two corners of each box. They stand on the floor, many against a wall, and some have another on top."""
    for _ in range(random.integers(0, 14)):
        size = random.uniform([0.2, 0.25, 0.2], [1.1, 1.3 if random.random() < 0.3 else 0.65, 1.1])
        corner = random.uniform(low - 0.5, high).clip(low, high - size)
        corner[1] = 1 - size[1]
        if np.hypot(*(corner + size / 2)[::2]) > 1.3:
            yield corner, corner + size
            if random.random() < 0.4:
                small = random.uniform(0.08, 0.25, 3)
                above = corner + (size - small) * random.random(3)
                above[1] = corner[1] - small[1]
                yield above, above + small


def _rays(random, shape, tilt, tilt_spread):
    """From a height of 1, with x to the right, y down and z ahead."""
    y, x = np.indices(shape).reshape(2, -1)
    focal_length = random.uniform(0.65, 1.1) * max(shape)
    rays = np.column_stack([x - shape[1] / 2, y - shape[0] / 2, np.full(len(x), focal_length)]) / focal_length
    angles = random.normal([0, tilt, 0], [0.4, tilt_spread, 0.02])
    return rays @ Rotation.from_euler("yxz", angles).as_matrix() + 1e-9


def _cast(rays, low, high, boxes):
    """What each ray meets in the room from `low` to `high`: the depth, the normal's axis, the part and the body."""
    reach = np.maximum(low / rays, high / rays)
    depth, axis = reach.min(axis=1), reach.argmin(axis=1)
    parts = np.where(axis != 1, WALL, np.where(rays[:, 1] > 0, FLOOR, CEILING))
    bodies = parts.copy()
    for number, (first, last) in enumerate(boxes, SKY + 1):
        entries = np.minimum(first / rays, last / rays)
        entry = entries.max(axis=1)
        hit = (entry > 0) & (entry < np.maximum(first / rays, last / rays).min(axis=1)) & (entry < depth)
        depth[hit], axis[hit], parts[hit], bodies[hit] = entry[hit], entries[hit].argmax(axis=1), FURNITURE, number
    return depth, axis, parts, bodies


def _photographed(random, colours, depth, parts, shape):
    image = ndimage.gaussian_filter(colours.reshape(*shape, 3), (0.6, 0.6, 0))
    image = image * random.uniform(0.8, 1.2) + random.normal(0, random.uniform(0.001, 0.008), (*shape, 1))
    return Room(image.clip(0, 1).astype(np.float32), depth.reshape(shape), parts.reshape(shape))


def _shadows(points, bodies, boxes):
    light = np.ones(len(points))
    for number, (first, last) in enumerate(boxes, SKY + 1):
        gaps = np.linalg.norm(points - points.clip(first, last), axis=1)
        light *= np.where(bodies == number, 1, 1 - 0.45 * np.exp(-gaps / 0.1))
    return light


def random_room(seed, shape=(300, 400)):
    random = np.random.default_rng(seed)
    rays = _rays(random, shape, 0.17, 0.16)
    low = -random.uniform([0.7, 0.6, 0.5], [3, 1.1, 1])
    high = random.uniform([0.7, 1, 2], [3, 1, 6.5])
    boxes = list(_furniture(random, low, high))
    depth, axis, parts, bodies = _cast(rays, low, high, boxes)

    points = rays * depth[:, None]
    u = np.where(axis == 0, points[:, 2], points[:, 0])
    v = np.where(axis == 1, points[:, 2], points[:, 1])
    image = np.empty(points.shape)
    styles = {FLOOR: (0.2, 0.8, 0.2), WALL: (0.5, 0.95, 0.08), CEILING: (0.7, 1, 0.03)}
    for body in np.unique(bodies):
        on = bodies == body
        colour = _colour(random, *styles.get(body, (0.08, 0.85, 0.35)))
        image[on] = _paint(random, u[on], v[on], colour, random.random() < (0.8 if body == FLOOR else 0.25))
    for _ in range(random.integers(2, 14)):  # Pictures, windows and doors
        left, top, width, height = random.uniform([-3, -0.6, 0.2, 0.2], [5, 0.2, 0.8, 0.7])
        bottom = 1 if random.random() < 0.3 else top + height
        on = (parts == WALL) & (u > left) & (u < left + width) & (v > top) & (v < bottom)
        image[on] = _paint(random, u[on], v[on], _colour(random, 0.1, 1, 0.25), random.random() < 0.6)
    image[(parts == WALL) & (v > 1 - random.uniform(0, 0.08))] *= random.uniform(0.4, 1.2)  # A skirting board

    lamp = random.uniform(low, high) * [0.7, 0, 0.7] + [0, 0.5 * low[1], 0]
    light = random.uniform(0.7, 1, 3)[axis] * (0.65 + 0.7 / (1 + 0.3 * np.square(points - lamp).sum(axis=1)))
    return _photographed(random, image * (light * _shadows(points, bodies, boxes))[:, None], depth, parts, shape)


def _blotches(random, shape, sizes):
    """Noise of unit variance, with as much at each of some sizes."""
    layers = [ndimage.gaussian_filter(random.normal(size=shape), size).ravel() for size in sizes]
    return sum(layer / layer.std() for layer in layers) / len(layers) ** 0.5


def _sky(random, drops, shape):
    """Blue, grey or white, and bluer higher up. `drops` say how far each pixel is below the horizon."""
    blueness = random.uniform(0.03, 0.6) * random.random() * (1 - drops[:, None])
    clouds = 1 + random.uniform(0, 0.15) * _blotches(random, shape, [(3, 7), (8, 20), (20, 40)])
    return random.uniform(0.65, 1.15) * clouds[:, None] * (1 - blueness * [1, 0.5, 0])


def random_street(seed, shape=(300, 400)):
    """Houses and trees along both sides, under a sky that is blue, grey or white."""
    random = np.random.default_rng(seed)
    rays = _rays(random, shape, 0, 0.08)
    low = -random.uniform([2, 99, 1], [7, 99, 1])
    high = random.uniform([2, 1, 20], [7, 1, 45])
    boxes = list(_furniture(random, low, np.minimum(high, 14)))
    depth, axis, parts, bodies = _cast(rays, low, high, boxes)
    points = rays * depth[:, None]
    u = np.where(axis == 0, points[:, 2], points[:, 0])
    v = np.where(axis == 1, points[:, 2], points[:, 1])

    image = np.empty(points.shape)
    for body in np.unique(bodies):
        on = bodies == body
        colour = _colour(random, 0.25, 0.55, 0.06) if body == FLOOR else _colour(random, 0.08, 0.85, 0.35)
        image[on] = _paint(random, u[on], v[on], colour, body == FLOOR)
    plots = (u // random.uniform(2.5, 6) + 8 * (points[:, 0] > 0)).astype(int) % 16
    leaves = _blotches(random, shape, (0.8, 2, 6))
    for plot in range(16):
        on = (parts == WALL) & (plots == plot)
        roof = -random.uniform(1.5, 7)
        if random.random() < 0.35:
            image[on] = np.exp(0.4 * leaves[on, None]) * _colour(random, 0.1, 0.35, 0.2) * [0.9, 1.1, 0.7]
            roof += 0.04 * depth[on] * leaves[on]
        else:
            is_window = (u[on] % 1 < random.uniform(0.3, 0.6)) & (v[on] % 1.6 < 0.8)
            front = _paint(random, u[on] / 3, v[on] / 3, _colour(random, 0.2, 0.85, 0.2), True)
            image[on] = front * np.where(is_window, random.uniform(0.15, 0.6), 1)[:, None]
            roof += random.uniform(0, 0.8) * abs(u[on] % 3 - 1.5)
        parts[on] = np.where(v[on] < roof, SKY, WALL)
    image *= (random.uniform(0.5, 1, 3)[axis] * _shadows(points, bodies, boxes))[:, None]

    image[parts == SKY] = _sky(random, rays[:, 1], shape)[parts == SKY]
    depth[parts == SKY] = np.inf
    return _photographed(random, image, depth, parts, shape)


_GRASS, _EARTH, _SAND, _ROCK = (0.35, 0.45, 0.2), (0.45, 0.36, 0.25), (0.72, 0.63, 0.48), (0.45, 0.44, 0.42)
_WATER, _SNOW, _FOREST = (0.25, 0.36, 0.45), (0.85, 0.87, 0.92), (0.16, 0.24, 0.12)


def _cover(random, kinds, texture):
    """The colours of one of some `kinds` of land, whose lightness and hue vary with a `texture`."""
    colour = random.choice(kinds) * np.exp(random.normal(0, 0.2) + random.normal(0, 0.07, 3))
    contrast = random.uniform(0.05, 0.5) * max(1 - colour.mean(), 0.1)
    return colour * np.exp(contrast * texture[:, None] * random.normal(1, 0.15, 3))


def _figure(random, x, y, foot, size):
    """The masks of some overlapping ellipses, like a body and its limbs, whose lowest point is near the row `foot`."""
    radii = size * np.array([random.uniform(0.15, 0.6), 0.5])
    centre = np.array([random.normal(0, 0.2), foot - radii[1]])
    for number in range(random.integers(2, 8)):
        across, down = centre + radii * random.uniform(-0.9, 0.7, 2) * (number > 0)
        width, height = radii * (random.uniform(0.15, 0.7, 2) if number else 1)
        yield np.hypot((x - across + random.normal(0, 0.3) * (y - down)) / width, (y - down) / height) < 1


def random_landscape(seed, shape=(300, 400)):
    """Rounded figures on open ground before hills and woods, or close up before a blurred background."""
    random = np.random.default_rng(seed)
    y, x = (np.indices(shape).reshape(2, -1) - np.array(shape)[:, None] / 2) / max(shape)
    is_close_up = random.random() < 0.25
    horizon = 1 if is_close_up else random.uniform(-0.55, 0.25)
    drops = y - horizon + random.normal(0, 0.03) * x
    fine, coarse = _blotches(random, shape, (0.7, 1.5, 4)), _blotches(random, shape, (5, 14))

    image = _sky(random, drops, shape)
    haze = image.mean(axis=0)
    depth, parts = np.full(len(x), np.inf), np.full(len(x), SKY)

    def paint(on, colours, distance, part):
        image[on], depth[on], parts[on] = colours[on], distance, part

    if is_close_up:
        texture = coarse + random.choice([0, 0.7]) * fine
        paint(drops < 0, _cover(random, [_GRASS, _EARTH, _ROCK, _FOREST], texture), 8, WALL)
    else:
        for distance in np.sort(random.uniform(10, 50, random.integers(1, 4)))[::-1]:
            skyline = sum(random.normal(0, 0.4 / k) * np.sin(3 * k * x + 7 * random.random()) for k in range(1, 20))
            heights = random.exponential(0.15) * (1 + skyline) + random.uniform(0, 0.012) * fine
            colours = _cover(random, [_GRASS, _EARTH, _ROCK, _FOREST, _FOREST], fine + random.random() * coarse)
            paint(drops > -heights, colours + random.random() * distance / 80 * (haze - colours), distance, WALL)
        on = drops > 0.02
        reach = 1 / (drops.clip(0.02) + 0.1)  # The grain shrinks with distance, but not to nothing.
        grain = ndimage.map_coordinates(fine.reshape(shape), [70 * reach, 130 * x * reach], order=1, mode="mirror")
        patches = _blotches(random, shape, [(1.5, 8), (5, 30)])
        colours = _cover(random, [_GRASS, _GRASS, _EARTH, _SAND, _ROCK, _WATER, _SNOW], grain + 0.5 * patches)
        paint(on, colours, 1 / drops[on], FLOOR)

    nearest = random.uniform(0.3, 0.6, 4) if is_close_up else random.uniform(max(horizon + 0.08, -0.1), 0.45, 4)
    for foot in np.sort(nearest[: random.integers(is_close_up, 5)]):
        size = random.uniform(0.4, 0.9) if is_close_up else random.uniform(0.1, 0.55)
        colour = _colour(random, 0.08, 0.8, 0.35)
        for on in _figure(random, x + random.uniform(0, 0.004) * coarse, y, foot, size):
            own = colour if random.random() < 0.5 else _colour(random, 0.08, 0.9, 0.35)
            shading = random.uniform(0, 0.3) * coarse + random.uniform(0, 0.2) * fine
            paint(on, own * np.exp(shading)[:, None], 1 / (foot if is_close_up else foot - horizon), FURNITURE)
    return _photographed(random, image, depth, parts, shape)
