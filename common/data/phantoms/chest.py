"""A small chest in Hounsfield units: body, spine, heart, lungs, vessels and ground-glass lesions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from common.data.phantoms.drawing import paint, radius, texture, volume_grid
from common.io.scan import Mask, Scan


class _Scanner(NamedTuple):
    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    axes: str
    lung: float
    lesion: float
    noise: float


_SCANNERS = (
    _Scanner((80, 72, 48), (3.0, 3.0, 3.5), "RAS", lung=-860, lesion=-450, noise=15),
    _Scanner((88, 76, 42), (2.7, 2.7, 4.0), "LPS", lung=-800, lesion=-350, noise=45),
    _Scanner((64, 72, 54), (3.4, 3.4, 3.0), "PLI", lung=-890, lesion=-520, noise=25),
    _Scanner((76, 68, 46), (3.2, 3.2, 3.8), "LAS", lung=-830, lesion=-400, noise=60),
)


def draw(rng: np.random.Generator, site: int, case: int) -> tuple[Scan, Mask]:
    scanner = _SCANNERS[site]
    shape, millimetre = scanner.shape, 1 / np.array(scanner.spacing)
    points, affine = volume_grid(shape, scanner.spacing, scanner.axes, 0, rng.uniform(-200, 200, 3))
    points -= rng.uniform((2, -12, -6), (7, -3, 6))[:, None, None, None]
    points *= rng.uniform(1.0, 1.1)

    image = np.full(shape, -1000, np.float32)
    body = radius(points[:2], 0, (112, 86))
    paint(image, -100, body, softness=0.03)  # fat
    paint(image, 45, body * 1.08, softness=0.03)
    paint(image, 500, radius(points[:2], (0, -55), (13, 15)))  # spine
    lungs = np.minimum(radius(points, (50, 0, 0), (42, 62, 76)), radius(points, (-52, -4, 4), (38, 58, 70)))
    lungs = np.maximum(lungs, 2 - radius(points, (-16, 28, -20), (34, 32, 40)))  # less the heart
    lung_tissue = scanner.lung + 25 * texture(rng, shape, 25 * millimetre)
    # Two textures are both near zero along curves, which pass for vessels as dense as a lesion.
    vessels = np.hypot(*(texture(rng, shape, 22 * millimetre) for _ in range(2)))
    paint(lung_tissue, -150, vessels / 0.2, softness=0.6)

    seats = points[:, (lungs > 0.5) & (lungs < 0.75)].T
    spots = [radius(points, seat, rng.uniform(17, 30, 3)) for seat in rng.choice(seats, rng.integers(3, 6))]
    lesions = np.min(spots, axis=0) * (1 + 0.12 * texture(rng, shape, 12 * millimetre))
    paint(lung_tissue, scanner.lesion + 70 * texture(rng, shape, 8 * millimetre), lesions, softness=0.12)
    paint(image, lung_tissue, lungs, softness=0.04)

    pixels = np.rint(np.maximum(image + rng.normal(0, scanner.noise, shape), -1024)).astype(np.float32)
    return Scan(pixels[None], affine, "phantom"), Mask(((lesions < 1) & (lungs < 1)).astype(np.uint8), affine)
