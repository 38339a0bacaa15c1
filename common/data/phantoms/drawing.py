"""Grids, shapes and textures that the phantoms share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from nibabel.orientations import axcodes2ornt
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from common.io.scan import Scan


def volume_grid(
    shape: Sequence[int], spacing: Sequence[float], axes: str, tilt: float, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's RAS millimetres from the grid's centre, as ``(3, *shape)``, and the affine.

    Args:
        shape: voxels along each array axis.
        spacing: millimetres along each array axis.
        axes: where the array axes point, as "LPS".
        tilt: degrees about the left-right axis.
        origin: where the grid's centre lies in the scanner.
    """
    steps = np.zeros((3, 3))
    for axis, (towards, sign) in enumerate(axcodes2ornt(axes)):
        steps[int(towards), axis] = sign * spacing[axis]
    steps = Rotation.from_euler("x", tilt, degrees=True).as_matrix() @ steps
    corner = -steps @ (np.array(shape) - 1) / 2
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps, corner + origin
    points = np.tensordot(steps, np.indices(shape), 1) + corner[:, None, None, None]
    return points.astype(np.float32), affine


def radius(points: np.ndarray, centre: ArrayLike, half_axes: ArrayLike) -> np.ndarray:
    """Distance from a centre, scaled so that 1 is the surface of the ellipsoid with these half-axes."""
    centres, scales = (np.broadcast_to(values, len(points)).tolist() for values in (centre, half_axes))
    return np.sqrt(sum(((axis - c) / s) ** 2 for axis, c, s in zip(points, centres, scales, strict=True)))


def texture(rng: np.random.Generator, shape: Sequence[int], grain: ArrayLike) -> np.ndarray:
    """Smooth noise of unit variance, whose features are about ``grain`` pixels wide on each axis."""
    grains = np.broadcast_to(grain, len(shape))
    knots = [np.arange(-1, size / step + 2) for size, step in zip(shape, grains, strict=True)]
    field = rng.standard_normal([len(positions) for positions in knots], dtype=np.float32)
    # Interpolating one axis at a time keeps a 2000-pixel photograph quick.
    for size, step, positions in zip(shape, grains, knots, strict=True):
        weights = np.exp(-((positions[:, None] - np.arange(size) / step) ** 2))
        field = np.tensordot(field, (weights / np.linalg.norm(weights, axis=0)).astype(np.float32), (0, 0))
    return field


def paint(image: np.ndarray, value: ArrayLike, distance: np.ndarray, softness: float = 0.06) -> None:
    """Blend a value in where ``distance`` is under 1, with an edge as soft as partial volume makes it."""
    image += (np.asarray(value, np.float32) - image) * np.clip(0.5 + (1 - distance) / (2 * softness), 0, 1)


def colour(rgb: Sequence[float]) -> np.ndarray:
    """A colour that broadcasts over a ``(3, rows, columns)`` picture."""
    return np.array(rgb, np.float32)[:, None, None]


def photograph(rng: np.random.Generator, light: np.ndarray, noise: float, aperture: ArrayLike = True) -> Scan:
    """What a camera records of light from 0 to 1: noisy 8-bit colour, black outside the aperture."""
    noisy = light + noise * rng.standard_normal(light.shape, dtype=np.float32)
    return Scan((255 * np.clip(noisy, 0, 1) * aperture).astype(np.uint8), name="phantom")
