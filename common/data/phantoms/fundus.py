"""A retina with vessels and an optic disc, as a crop or as a whole photograph."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from common.data.phantoms.drawing import colour, paint, photograph, radius, texture
from common.io.scan import Mask, Scan


class _Camera(NamedTuple):
    crop: tuple[int, int]
    tint: tuple[float, float, float]
    gamma: float
    bias: float
    noise: float


_CAMERAS = (
    _Camera((120, 128), (1.0, 1.0, 1.0), gamma=1.0, bias=0.06, noise=0.01),
    _Camera((152, 140), (0.75, 0.7, 0.5), gamma=1.2, bias=0.12, noise=0.015),
    _Camera((96, 108), (0.9, 1.0, 1.3), gamma=0.75, bias=0.08, noise=0.025),
    _Camera((136, 128), (1.0, 0.8, 0.85), gamma=0.9, bias=0.14, noise=0.02),
)


def draw(rng: np.random.Generator, site: int, case: int) -> tuple[Scan, Mask]:
    """A crop whose disc is about half as wide as it is."""
    camera = _CAMERAS[site]
    centre = np.array(camera.crop) * rng.uniform(0.42, 0.58, 2)
    light, classes = _retina(rng, camera, camera.crop, centre, camera.crop[1] * rng.uniform(0.22, 0.28))
    return photograph(rng, light, camera.noise), Mask(classes)


def fundus_photograph(
    shape: tuple[int, int] = (600, 800),
    disc_centre: tuple[float, float] | None = (280, 560),
    *,
    disc_diameter: float | None = None,
    site: int = 0,
    seed: int = 0,
) -> tuple[Scan, Mask]:
    """A whole photograph in a round aperture, which looks like its site's crops around the disc.

    Args:
        shape: rows and columns. The aperture's diameter is 95% of the longer side.
        disc_centre: row and column, or None for a retina with no disc in view.
        disc_diameter: in pixels; by default an eighth of the longer side.
        site: which camera, from 0 to 3.
        seed: which eye.
    """
    rng, camera = np.random.default_rng(seed), _CAMERAS[site]
    disc_radius = (disc_diameter or max(shape) / 8) / 2
    centre = np.array((shape[0] / 2, -3 * disc_radius) if disc_centre is None else disc_centre)
    light, classes = _retina(rng, camera, shape, centre, disc_radius)
    aperture = radius(np.indices(shape, np.float32), np.array(shape) / 2, 0.475 * max(shape)) < 1
    return photograph(rng, light, camera.noise, aperture), Mask(classes * aperture)


def _retina(
    rng: np.random.Generator, camera: _Camera, shape: tuple[int, int], centre: np.ndarray, disc_radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Light and classes. Every length is in disc radii, so that crops and photographs agree."""
    points = np.indices(shape, np.float32)
    half_axes = disc_radius * rng.uniform((1.0, 0.92), (1.1, 1.0))
    wobble = 1 + 0.025 * texture(rng, shape, 0.6 * disc_radius)
    disc = radius(points, centre, half_axes) * wobble
    cup_centre = centre + disc_radius * rng.uniform((-0.08, 0.03), (0.08, 0.14))
    cup = radius(points, cup_centre, half_axes * rng.uniform(0.4, 0.68)) * wobble

    light = colour((0.68, 0.32, 0.16)) * (1 + 0.04 * texture(rng, shape, 0.2 * disc_radius))
    paint(light, colour((0.88, 0.55, 0.3)), disc, softness=0.08)
    paint(light, colour((0.96, 0.78, 0.52)), cup, softness=0.15)
    for angle in rng.uniform(0, 2 * np.pi, 2):  # exudates, as bright as the cup
        spot = centre + disc_radius * rng.uniform(1.5, 2.0) * np.array((np.sin(angle), np.cos(angle)))
        paint(light, colour((0.93, 0.72, 0.42)), radius(points, spot, 0.11 * disc_radius), softness=0.4)
    light *= 1 - colour((0.25, 0.5, 0.45)) * _vessels(rng, shape, centre, disc_radius)
    light *= colour(camera.tint) * np.exp(camera.bias * texture(rng, shape, 4 * disc_radius))
    return light**camera.gamma, (disc < 1).astype(np.uint8) + (cup < 1)


def _vessels(rng: np.random.Generator, shape: tuple[int, int], centre: np.ndarray, unit: float) -> np.ndarray:
    canvas = Image.new("1", shape[::-1])
    for start in np.linspace(0, 2 * np.pi, 7, endpoint=False):
        headings = start + rng.normal(0, 0.3) + np.cumsum(rng.normal(0, 0.12, 60))
        path = centre[::-1] + 0.25 * unit * np.cumsum([np.cos(headings), np.sin(headings)], axis=1).T
        ImageDraw.Draw(canvas).line(path.ravel().tolist(), 1, round(unit * rng.uniform(0.05, 0.11)))
    return np.asarray(canvas)
