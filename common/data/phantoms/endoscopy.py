"""Endoscopy frames: folded mucosa and a dark lumen in a black frame, with or without a lesion."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from common.data.phantoms.drawing import colour, paint, photograph, radius, texture
from common.io.scan import Mask, Scan

CLEAR_EVERY = 6  # every sixth frame has no lesion


class _Scope(NamedTuple):
    shape: tuple[int, int]
    tint: tuple[float, float, float]
    gamma: float
    bias: float
    noise: float


_SCOPES = (
    _Scope((128, 160), (1.0, 1.0, 1.0), gamma=1.0, bias=0.08, noise=0.01),
    _Scope((144, 192), (1.0, 0.85, 0.7), gamma=1.2, bias=0.14, noise=0.02),
    _Scope((120, 136), (0.9, 0.95, 1.15), gamma=0.8, bias=0.1, noise=0.03),
    _Scope((136, 176), (0.72, 1.0, 0.95), gamma=1.1, bias=0.12, noise=0.015),  # towards narrow-band light
)


def draw_polyp(rng: np.random.Generator, site: int, case: int) -> tuple[Scan, Mask]:
    """One or two pitted domes beside the lumen."""
    view = _View(rng, _SCOPES[site], mucosa=(0.78, 0.47, 0.38))
    view.open_lumen()
    polyps = np.zeros(view.shape, bool)
    for side in (1, -1)[: rng.choice((1, 1, 2)) if _has_lesion(case) else 0]:
        angle = np.arctan2(*-view.lumen) + side * rng.uniform(0.3, 1.0)
        centre = rng.uniform(0.35, 0.55) * np.array((np.sin(angle), np.cos(angle)))
        dome = radius(view.points, centre, rng.uniform(0.22, 0.42, 2)) * (1 + 0.06 * view.texture(0.25))
        paint(view.light, 0.65 * view.light, dome / 1.12, softness=0.1)  # its shadow
        surface = colour((0.88, 0.42, 0.3)) * (1.08 - 0.25 * dome**2 + 0.08 * view.texture(0.03))
        paint(view.light, surface, dome)
        polyps |= dome < 1
    return view.record(polyps)


def draw_barrett(rng: np.random.Generator, site: int, case: int) -> tuple[Scan, Mask]:
    """Salmon tongues that spread from the lumen over pale mucosa."""
    view = _View(rng, _SCOPES[site], mucosa=(0.8, 0.62, 0.56))
    lining = np.zeros(view.shape, bool)
    if _has_lesion(case):
        centre = view.lumen * rng.uniform(0, 0.6)
        tongues = radius(view.points, centre, rng.uniform(0.55, 0.8, 2)) * np.exp(0.18 * view.texture(0.22))
        paint(view.light, colour((0.78, 0.4, 0.33)) * (1 + 0.07 * view.texture(0.03)), tongues)
        lining = tongues < 1
    return view.record(lining & ~view.open_lumen())


def _has_lesion(case: int) -> bool:
    return (case + 1) % CLEAR_EVERY != 0


class _View:
    """A frame being drawn. Lengths are in radii of the field of view, from its centre."""

    def __init__(self, rng: np.random.Generator, scope: _Scope, mucosa: tuple[float, float, float]) -> None:
        self.rng, self.scope, self.shape = rng, scope, scope.shape
        rows, columns = scope.shape
        self.unit = 0.46 * rows
        centre = np.array((rows / 2, columns - 1.12 * self.unit))  # the field sits to the right
        self.points = (np.indices(scope.shape) - centre[:, None, None]) / self.unit
        angle = rng.uniform(0, 2 * np.pi)
        self.lumen = rng.uniform(0.3, 0.5) * np.array((np.sin(angle), np.cos(angle)))
        self.depth = radius(self.points, self.lumen, rng.uniform(0.17, 0.26, 2))
        folds = np.sin(3.5 * self.depth + 1.2 * self.texture(0.5))
        self.light = colour(mucosa) * (1 + 0.06 * folds + 0.03 * self.texture(0.1))

    def texture(self, grain: float) -> np.ndarray:
        return texture(self.rng, self.shape, grain * self.unit)

    def open_lumen(self) -> np.ndarray:
        paint(self.light, 0.15 * self.light, self.depth, softness=0.4)
        return self.depth < 1

    def record(self, lesion: np.ndarray) -> tuple[Scan, Mask]:
        light = self.light * colour(self.scope.tint) * np.exp(self.scope.bias * self.texture(1.0))
        for glint in self.rng.uniform(-0.8, 0.8, (5, 2)):
            paint(light, 1.0, radius(self.points, glint, self.rng.uniform(0.015, 0.04, 2)), softness=0.4)
        down, across = np.abs(self.points)
        octagon = (down < 1) & (across < 1.05) & (down + across < 1.65)
        scan = photograph(self.rng, light**self.scope.gamma, self.scope.noise, octagon)
        return scan, Mask((lesion & octagon).astype(np.uint8))
