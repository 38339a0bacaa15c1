"""Finding what a camera saw, within a screen, a page or a frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from common.io.seams import inset, parted
from common.regions import components, convex_hull, extent

# Pixels on the shorter side that are enough to find the picture.
_SIDE = 192
# Of 255. Video black is 16, and some frames are dark grey.
_LIGHTEST_BLACK = 32
# JPEG tints a white border with the colour beside it.
WHITE = 215
# Of the way from black to well-lit tissue. Being a share, it holds for a dim frame too.
_LIT = 0.06
# Of the shorter side. Lettering and status bars are thinner.
_THINNEST = 0.06
# How much the values of a flat area, and the channels of a grey one, may differ.
_FLAT, _GREY = 2, 3
_WELL_LIT = 160
# The least share of each side that a picture spans within its usual margin: a black one, and one with text in it.
_USUAL_SPAN, _USUAL_SPAN_WITH_TEXT = 0.7, 0.88
# The share of a frame that may be bright beside its picture without being text or a panel.
_MOST_STRAY = 0.003
# The least share of a frame that a panel of any colour covers.
_SMALLEST_PANEL = 0.01
# How much more red than blue tissue has, and cream paper has not.
_RED_AS_TISSUE = 40


@dataclass(frozen=True, eq=False)
class LivePicture:
    """One camera's picture within a frame: the convex hull of a lit region, which takes in a dark lumen.

    Attributes:
        coarse: the hull, at every ``step``-th pixel of a frame of ``shape``.
        has_neighbours: text, a panel, a page or another picture lies beside it.
        hidden: the frame's rows and columns in which a thumbnail is laid over it. They are left out of the hull.
    """

    coarse: np.ndarray
    step: int
    shape: tuple[int, ...]
    has_neighbours: bool
    hidden: tuple[slice, ...] | None = None

    @cached_property
    def inside(self) -> np.ndarray:
        rows, columns = self.shape
        return self.coarse.repeat(self.step, axis=0).repeat(self.step, axis=1)[:rows, :columns]

    @cached_property
    def box(self) -> tuple[slice, ...]:
        """The rows and columns that it spans."""
        spans = zip((extent(self.coarse, 0), extent(self.coarse, 1)), self.shape, strict=True)
        return tuple(slice(span.start * self.step, min(span.stop * self.step, length)) for span, length in spans)

    @property
    def is_framed(self) -> bool:
        """Whether the frame holds more than this picture and the usual black margin."""
        spans = [(span.stop - span.start) / length for span, length in zip(self.box, self.shape, strict=True)]
        return min(spans) < (_USUAL_SPAN_WITH_TEXT if self.has_neighbours else _USUAL_SPAN)


def find_live_pictures(pixels: np.ndarray) -> list[LivePicture]:
    """The pictures in a ``(3, rows, columns)`` frame of values from 0 to 255, the largest first."""
    step = max(min(pixels.shape[1:]) // _SIDE, 1)
    small = pixels[:, ::step, ::step].astype(np.int16)
    level = small.max(axis=0)
    well_lit = _tissue_level(small, level)
    # In a dim frame, colours differ as much less as the light is.
    tolerance = _GREY * min(well_lit / _WELL_LIT, 1)
    drawn = _drawn_areas(small, level, tolerance)
    lit = _lit(level, level - small.min(axis=0) <= tolerance, well_lit)
    width = int(_THINNEST * min(level.shape)) | 1
    thick = ndimage.maximum_filter(ndimage.minimum_filter(lit & ~drawn, width, mode="constant"), width)
    numbered, sizes = components(thick, corners=True)
    regions = [part for number in range(len(sizes)) for part in parted(numbered == number + 1, level)]
    is_tissue = lit & (small[0] > small[2] + tolerance) & (small[0] >= small[1])
    pictures = []
    covered = np.zeros_like(thick)
    for region in sorted(regions, key=np.count_nonzero, reverse=True):
        if covered[region].mean() >= 0.5:
            continue
        shown = np.ones_like(region)
        if corner := inset(region, level, is_tissue):
            shown[corner] = False
        hull = convex_hull(region & shown) & shown
        covered |= hull
        hidden = corner and tuple(slice(span.start * step, span.stop * step) for span in corner)
        pictures.append(LivePicture(hull, step, pixels.shape[1:], _has_neighbours(hull, lit, level), hidden))
    return pictures


def _tissue_level(small: np.ndarray, level: np.ndarray) -> float:
    """How bright well-lit tissue is. Under any light, it has more red or green than blue."""
    tissue = level[level > small[2] + _GREY]
    return float(np.percentile(tissue, 75) if tissue.size > 0.02 * level.size else np.percentile(level, 90))


def _drawn_areas(small: np.ndarray, level: np.ndarray, tolerance: float) -> np.ndarray:
    """Panels, pages and borders: flat, not warm as tissue is, and reaching the frame's edge."""
    is_cold = small[0] <= small[2] + tolerance
    is_flat_along = [np.abs(np.diff(level, axis=axis, append=level.take([-1], axis))) <= _FLAT for axis in (0, 1)]
    flat = is_cold & is_flat_along[0] & is_flat_along[1]
    # Streaks and specks of tissue are flat too, and a wide area of it changes slowly.
    numbered, count = ndimage.label(ndimage.minimum_filter(flat, 5))
    is_drawn = np.zeros(count + 1, bool)
    for number in set(_edge(numbered).tolist()) - {0}:
        is_drawn[number] = level[numbered == number].std() <= tolerance
    drawn = ndimage.maximum_filter(is_drawn[numbered], 7) & is_cold
    # A border may be too thin for that: whole rows or columns of one colour.
    for axis in (0, 1):
        is_even = (np.ptp(level, axis=axis, keepdims=True) <= 2 * tolerance) & is_cold.all(axis=axis, keepdims=True)
        drawn |= is_even | (small.min(axis=(0, 1 + axis), keepdims=True)[0] > WHITE)
    drawn |= _panels(small, level, tolerance)
    return drawn if drawn.mean() < 0.99 else np.zeros_like(drawn)


def _panels(small: np.ndarray, level: np.ndarray, tolerance: float) -> np.ndarray:
    """Panels, bars and pages of any one colour, wherever they lie."""
    changes = [np.abs(np.diff(small, axis=axis, append=small.take([-1], axis))).max(axis=0) for axis in (1, 2)]
    flat = (np.maximum(*changes) <= _FLAT) & (level > _LIGHTEST_BLACK)
    numbered, sizes = components(ndimage.minimum_filter(flat, 3))
    panels = np.zeros_like(flat)
    for number in np.flatnonzero(sizes > _SMALLEST_PANEL * flat.size) + 1:
        area = numbered == number
        colour = small[:, area].mean(axis=1)
        if _is_panel(area, colour) and small[:, area].std(axis=1).max() <= tolerance / 2:
            is_alike = np.abs(small - colour[:, None, None]).max(axis=0) <= 8 * tolerance
            panels |= ndimage.maximum_filter(area, 9) & is_alike
    return panels


def _is_panel(area: np.ndarray, colour: np.ndarray) -> bool:
    """Whether it has a long, straight side, as glare has not. With the colour of tissue, only a bar counts."""
    boxed = area[extent(area, 0), extent(area, 1)]
    if colour[0] - colour[2] > _RED_AS_TISSUE and max(boxed.shape) < 3 * min(boxed.shape):
        return False
    sides = [side.any(axis=0) for side in (boxed[:3], boxed[-3:], boxed.T[:3], boxed.T[-3:])]
    return any(side.mean() > 0.9 and side.sum() > min(area.shape) / 3 for side in sides)


def _edge(plane: np.ndarray) -> np.ndarray:
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])


def _lit(level: np.ndarray, is_grey: np.ndarray, well_lit: float) -> np.ndarray:
    margin = _edge(level)[_edge(is_grey & (level <= _LIGHTEST_BLACK))]
    black = np.median(margin) if margin.size > 0.1 * _edge(level).size else 0
    least = max(_LIT * (well_lit - black), 1)
    # Tissue in shadow may be darker than a grey margin, but it still has a colour.
    return level > np.where(is_grey, black + least, max(least, black / 2))


def _has_neighbours(hull: np.ndarray, lit: np.ndarray, level: np.ndarray) -> bool:
    beside = lit & (level > _LIGHTEST_BLACK)
    rows, columns = extent(hull, 0), extent(hull, 1)
    beside[rows, columns] = False
    return bool(beside.mean() > _MOST_STRAY)
