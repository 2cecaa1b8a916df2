"""Random changes of identity, surroundings, light, pose and lens, which make a few hundred faces into many.

The background gets the same changes, so that none of them is a sign of a face. Lengths are in sides of the patch, from
its centre, and canvases are tensors shaped (examples, 1, rows, columns).
"""

import torch
from face_examples import CANVAS
from torch.nn import functional

from fieldwalk.parsing.likelihoods.face_network import SIDE

# The greatest standard deviations of a patch's error in pose. Each example has some share of them.
SHIFT = 0.11
LOG_GROWTH = 0.18
ANGLE = 0.3


def coordinates(pixels):
    steps = (torch.arange(pixels) + 0.5 - pixels / 2) / SIDE
    return steps[None, :], steps[:, None]


X, Y = coordinates(CANVAS)
PATCH_X, PATCH_Y = coordinates(SIDE)


def normal(like, deviation):
    return deviation * torch.randn(len(like), 1, 1, 1)


def uniform(like, low, high):
    return low + (high - low) * torch.rand(len(like), 1, 1, 1)


def sometimes(like, probability):
    return (uniform(like, 0, 1) < probability).float()


def smooth_field(like, knots, pixels=CANVAS):
    spline = functional.interpolate(torch.eye(knots)[None], pixels, mode="linear", align_corners=True)[0]
    return spline.T @ torch.randn(len(like), 1, knots, knots) @ spline


def oval(x, y, half_width, half_height, sharpness=6):
    return (sharpness * (1 - (x / half_width) ** 2 - (y / half_height) ** 2) + 0.5).clamp(0, 1)


def relief(x, y):
    """A head's height towards the camera: a dome with a nose."""
    dome = (1 - (x / 0.45) ** 2 - (y / 0.8) ** 2).clamp(0)
    nose = torch.exp(-((x / 0.09) ** 2) - ((y - 0.07) / 0.15) ** 2)
    return dome + 0.35 * nose


def blended(canvases, relatives):
    """A new person, who has parts of two."""
    share = sometimes(canvases, 0.3) * (0.4 + 0.5 * smooth_field(canvases, 4)).clamp(0, 1)
    exposure = canvases.mean((2, 3), keepdim=True) / (relatives.mean((2, 3), keepdim=True) + 0.01)
    return torch.lerp(canvases, exposure * relatives, share)


def dressed(canvases):
    """Darker skin, dark glasses, and a beard."""
    skin = sometimes(canvases, 0.15) * uniform(canvases, 0.2, 0.7) * oval(X, Y, 0.42, 0.6)
    glasses = sometimes(canvases, 0.06) * uniform(canvases, 0.4, 0.9) * oval(X.abs() - 0.17, Y + 0.13, 0.15, 0.1)
    beard = sometimes(canvases, 0.06) * uniform(canvases, 0.3, 0.7) * oval(X, Y - 0.4, 0.33, 0.24, 2)
    return canvases * (1 - skin) * (1 - glasses) * (1 - beard)


def surrounded(canvases, scenery, cropped):
    """Other hair and scenery, as `cropped` examples must have, and something in front."""
    head = oval(X, Y - normal(canvases, 0.04), uniform(canvases, 0.4, 0.65), uniform(canvases, 0.52, 0.75))
    replaced = torch.maximum(sometimes(canvases, 0.3), cropped[:, None, None, None]) * (1 - head)
    centre_x, centre_y = (uniform(canvases, -0.6, 0.6) for _ in range(2))
    obstacle = oval(X - centre_x, Y - centre_y, uniform(canvases, 0.1, 0.35), uniform(canvases, 0.1, 0.35))
    hidden = torch.maximum(replaced, sometimes(canvases, 0.15) * obstacle)
    return torch.lerp(canvases, scenery * uniform(canvases, 0.2, 1.4), hidden)


def relit(canvases):
    slope_y, slope_x = torch.gradient(relief(X, Y), spacing=1 / SIDE)
    shading = normal(canvases, 0.1) * slope_x + normal(canvases, 0.07) * slope_y
    light = torch.exp(uniform(canvases, 0, 1.1) * (shading + 0.3 * smooth_field(canvases, 5)))
    return (canvases * light).clamp(1e-3, 1.1) ** normal(canvases, 0.3).exp()


def posed(canvases):
    """Patches of heads that are turned and misplaced, and the shift and log turn that would put each right."""
    error = uniform(canvases, 0.1, 1)
    shift = error * torch.complex(normal(canvases, SHIFT), normal(canvases, SHIFT))
    log_turn = error * torch.complex(normal(canvases, LOG_GROWTH), normal(canvases, ANGLE))
    mirror = 1 - 2 * sometimes(canvases, 0.5)
    places = shift + log_turn.exp() * (PATCH_X + 1j * PATCH_Y)
    x, y = places.real, places.imag
    # A turn of the head moves each point sideways in proportion to its height.
    yaw = normal(canvases, 0.085).clamp(-0.17, 0.17)
    pitch = normal(canvases, 0.04)
    height = relief(x - yaw, y - pitch)
    x = mirror * (x - yaw * height) * normal(canvases, 0.06).exp() + 0.015 * smooth_field(canvases, 5, SIDE)
    y = y - pitch * height + 0.015 * smooth_field(canvases, 5, SIDE)
    grid = torch.stack([x, y], dim=-1)[:, 0] * (2 * SIDE / CANVAS)
    patches = functional.grid_sample(canvases, grid, padding_mode="border", align_corners=False)
    correction = torch.cat([-shift / log_turn.exp(), -log_turn], dim=1)
    return patches, torch.view_as_real(correction).flatten(1)


def photographed(patches):
    """Sharper or softer, and noisy."""
    blur = torch.exp(-0.5 * ((PATCH_X - PATCH_Y) * SIDE) ** 2)
    blur /= blur.sum(dim=1, keepdim=True)
    patches = torch.lerp(patches, blur @ patches @ blur.T, uniform(patches, -1.5, 0.6))
    noise = 0.15 * uniform(patches, 0, 1) ** 3 * patches.std((2, 3), keepdim=True)
    return patches + noise * torch.randn_like(patches)


def varied(canvases, relatives, scenery, cropped):
    """Patches shaped (examples, rows, columns), and their corrections of pose."""
    changed = relit(surrounded(dressed(blended(canvases, relatives)), scenery, cropped))
    patches, corrections = posed(changed)
    return photographed(patches)[:, 0], corrections
