"""Train the network behind `segment`'s learned cues, on the 200 training photographs of BSDS500.

    python training/train_cues.py BSDS_FOLDER/train src/fieldwalk/parsing/proposals/network.npz

It predicts how many people drew a boundary at each pixel, and an embedding in which the distance between two
pixels says how many people put them in one region. It needs the `train` extra.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import nn
from torch.nn import functional

WIDTHS = (24, 40, 64, 96, 96)  # At strides 2 to 32
EMBEDDING = 12
CROP, BATCH, PEOPLE, POINTS = 192, 8, 5, 192


class Layer(nn.Sequential):
    def __init__(self, inputs, outputs, size=3, stride=1):
        convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Network(nn.Module):
    """A U-Net. `fieldwalk.parsing.proposals.network` is the same in NumPy."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(Layer(a, b, 4 if a == 3 else 3, 2) for a, b in zip((3, *WIDTHS), WIDTHS))
        self.level = nn.ModuleList(Layer(width, width) for width in WIDTHS)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(WIDTHS))
        self.up = nn.ModuleList(Layer(width, width) for width in WIDTHS[:-1])
        self.boundary, self.embedding = nn.Conv2d(WIDTHS[0], 4, 1), nn.Conv2d(WIDTHS[1], EMBEDDING, 1)

    def forward(self, x):
        skips = []
        for down, level in zip(self.down, self.level):
            x = down(x)
            x = x + level(x)
            skips.append(x)
        for i in reversed(range(len(self.up))):
            x = skips[i] + functional.interpolate(self.narrow[i](x), scale_factor=2)
            x = x + self.up[i](x)
            if i == 1:
                embedding = self.embedding(x)
        return functional.pixel_shuffle(self.boundary(x), 2), embedding

    def weights(self):
        """Each convolution as (rows, columns, inputs, outputs) and a bias, with its normalisation folded in."""
        found, layers = {}, {name: part for name, part in self.eval().named_modules() if isinstance(part, Layer)}
        for name, part in self.named_modules():
            if isinstance(part, Layer):
                part = nn.utils.fuse_conv_bn_eval(part[0], part[1])
            elif not isinstance(part, nn.Conv2d) or name.rpartition(".")[0] in layers:
                continue
            found[name] = part.weight.detach().permute(2, 3, 1, 0).numpy().astype(np.float16)
            found[f"{name}.bias"] = part.bias.detach().numpy()
        return found


def boundaries(people):
    """The share of people who drew a boundary within about a pixel."""
    edge = np.zeros(people.shape, bool)
    across, down = people[:, :, 1:] != people[:, :, :-1], people[:, 1:] != people[:, :-1]
    edge[:, :, 1:] |= across
    edge[:, :, :-1] |= across
    edge[:, 1:] |= down
    edge[:, :-1] |= down
    return np.minimum(1.6 * ndimage.gaussian_filter(edge.mean(0), 0.8), 1).astype(np.float32)


def example(pictures, rng):
    """A crop at a random place, size, tilt, flip and colour balance."""
    image, edge, people = pictures[rng.integers(len(pictures))]
    zoom, angle = np.exp(rng.uniform(-0.4, 0.42)), rng.normal(0, 0.2)
    turn = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [rng.choice([-1, 1]), 1]
    size = np.array(image.size)
    reach = np.minimum(abs(turn).sum(1) * CROP / 2, size / 2)
    centre = rng.uniform(reach * 0.7, size - reach * 0.7).clip(reach, size - reach)
    affine = np.column_stack([turn, centre - turn @ [CROP / 2, CROP / 2]])
    crop, target = (
        np.asarray(part.transform((CROP, CROP), Image.AFFINE, affine.ravel(), Image.BILINEAR), np.float32)
        for part in (image, edge)
    )
    cells = rng.integers(CROP // 4, size=(2, POINTS))
    x, y = (affine @ np.vstack([4 * cells[::-1] + 2, np.ones(POINTS)])).astype(int).clip(0, size[:, None] - 1)
    regions = people[rng.choice(len(people), PEOPLE, replace=len(people) < PEOPLE)][:, y, x]
    crop = (crop / 255) ** np.float32(np.exp(rng.normal(0, 0.2))) * np.exp(rng.normal(0, 0.08, 3) + rng.normal(0, 0.12))
    grey = crop.mean(-1, keepdims=True)
    crop = grey + (crop - grey) * (0 if rng.random() < 0.1 else np.exp(rng.normal(0, 0.25)))
    crop = crop[..., rng.permutation(3)] if rng.random() < 0.2 else crop
    crop = crop + rng.normal(0, 0.03 * rng.random(), crop.shape) if rng.random() < 0.1 else crop
    together = (regions[:, :, None] == regions[:, None]).mean(0, dtype=np.float32)
    return (4 * crop.clip(0, 1) - 2).astype(np.float32), target, cells[0] * (CROP // 4) + cells[1], together


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=16_000)
    options = parser.parse_args()
    pictures = []
    for path in sorted(options.folder.glob("*.jpg")):
        people = np.load(path.with_suffix(".npz"))["segmentations"]
        pictures.append((Image.open(path).convert("RGB"), Image.fromarray(boundaries(people)), people))
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), Network().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.08)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=options.steps, pct_start=0.08)
    losses = []
    for step in range(options.steps):
        batch = zip(*(example(pictures, rng) for _ in range(BATCH)))
        crops, targets, cells, together = (torch.from_numpy(np.stack(part)) for part in batch)
        with torch.autocast("cpu", torch.bfloat16):
            logits, embedding = network(crops.permute(0, 3, 1, 2))
        edge_loss = functional.binary_cross_entropy_with_logits(logits[:, 0].float(), targets)
        points = embedding.float().flatten(2).gather(2, cells[:, None].expand(-1, EMBEDDING, -1)).transpose(1, 2)
        # The log odds that two pixels share a region are 3 less the distance between their embeddings.
        lengths = points.square().sum(-1)
        distance = (lengths[:, :, None] + lengths[:, None] - 2 * points @ points.transpose(1, 2)).clamp(1e-4).sqrt()
        region_loss = functional.binary_cross_entropy_with_logits(3 - distance, together)
        optimiser.zero_grad()
        (edge_loss + 0.15 * region_loss).backward()
        optimiser.step()
        schedule.step()
        losses.append((edge_loss.item(), region_loss.item()))
        if step % 200 == 19:
            print(step + 1, np.mean(losses[-200:], axis=0), flush=True)
    np.savez_compressed(options.output, **network.weights())


if __name__ == "__main__":
    main()
