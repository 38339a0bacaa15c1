"""A T2-like pelvis: a two-zone gland among tissues that share its intensities."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from common.data.phantoms.drawing import paint, radius, texture, volume_grid
from common.io.scan import Mask, Scan


class _Scanner(NamedTuple):
    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    axes: str
    tilt: float
    gain: float
    gamma: float
    bias: float
    noise: float


_SCANNERS = (
    _Scanner((104, 96, 12), (1.2, 1.2, 3.6), "RAS", tilt=0, gain=400, gamma=1.0, bias=0.05, noise=0.02),
    _Scanner((112, 124, 14), (1.0, 1.0, 3.0), "LPS", tilt=0, gain=1500, gamma=1.3, bias=0.16, noise=0.03),
    _Scanner((80, 86, 11), (1.5, 1.5, 4.0), "PLI", tilt=0, gain=250, gamma=0.8, bias=0.08, noise=0.05),
    _Scanner((98, 90, 13), (1.3, 1.3, 3.3), "LAS", tilt=9, gain=900, gamma=1.1, bias=0.12, noise=0.04),
)


def draw(rng: np.random.Generator, site: int, case: int) -> tuple[Scan, Mask]:
    scanner = _SCANNERS[site]
    shape, millimetre = scanner.shape, 1 / np.array(scanner.spacing)
    points, affine = volume_grid(shape, scanner.spacing, scanner.axes, scanner.tilt, rng.uniform(-60, 60, 3))
    centre = rng.uniform((3, -9, -2), (11, -2, 2))
    size = rng.uniform((19, 15, 12), (26, 20, 15))
    wobble = 1 + 0.06 * texture(rng, shape, 14 * millimetre)

    def around(offset: tuple[float, float, float], half_axes: tuple[float, float, float]) -> np.ndarray:
        return radius(points, centre + offset, half_axes) * wobble

    image = 0.8 + 0.06 * texture(rng, shape, 6 * millimetre)  # fat
    paint(image, 0.22, around((size[0] + 19, 0, 0), (10, 34, 90)))  # the obturator muscles, unequal
    paint(image, 0.22, around((-size[0] - 17, 5, 0), (8, 28, 90)))
    paint(image, 0.5, around((-52, 26, 0), (12, 14, 60)))  # marrow, as bright as the gland
    bladder = around((-4, size[1] + 15, 14), (25, 16, 24))
    paint(image, 0.25, bladder)
    paint(image, 1.0, bladder * 1.2)
    rectum = around((2, -size[1] - 12, 0), (13, 10, 90))
    paint(image, 0.4, rectum)
    paint(image, 0.05, rectum * 1.5)

    gland = radius(points, centre, size) * wobble
    paint(image, 0.25, gland / 1.07)  # capsule
    paint(image, 0.62, gland)  # peripheral zone
    nodules = 0.44 + 0.07 * texture(rng, shape, 3 * millimetre)
    paint(image, nodules, radius(points, centre + size * (0.08, 0.22, 0), 0.68 * size) * wobble)

    image = image**scanner.gamma * np.exp(scanner.bias * texture(rng, shape, 60 * millimetre))
    pixels = np.rint(scanner.gain * np.abs(image + rng.normal(0, scanner.noise, shape))).astype(np.float32)
    return Scan(pixels[None], affine, "phantom"), Mask((gland < 1).astype(np.uint8), affine)
