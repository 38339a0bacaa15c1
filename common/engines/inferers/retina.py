"""What can be told of a fundus picture with no network: where its photographs are, and where a disc may be."""

import math

import numpy as np
import torch
from scipy import linalg, ndimage
from torch import Tensor

from common.io.live_picture import WHITE, LivePicture, find_live_pictures
from common.regions import largest_component
from common.transforms.disc import Circle
from common.transforms.resize import resize_planes

_OVERVIEW_SIDE = 192
# The disc's diameter as a share of the retina's, from 60-degree to 20-degree cameras.
_DISC_SHARES = (0.07, 0.1, 0.14, 0.2, 0.28)
_SMALLEST_SHARE, _LARGEST_SHARE = 0.06, 0.33
_PROPOSALS = 6
# A second picture under this share of the first is a logo or a thumbnail.
_SECOND_EYE = 0.1
# The share of a disc's outline that may lie where the retina ends.
_MOST_CUT = 0.12


class Overview:
    """A small copy of a picture, for telling retina from the black around it and for proposing bright spots."""

    def __init__(self, picture: Tensor) -> None:
        self.scale = max(picture.shape[1:]) / _OVERVIEW_SIDE
        size = [max(round(length / self.scale), 1) for length in picture.shape[1:]]
        small = resize_planes(picture[None], size)[0].cpu().numpy()
        peak = small.max(axis=0)
        self.lit = ndimage.binary_fill_holes(largest_component(peak > 0.12 * np.percentile(peak, 99)))
        self.brightness = small[:2].mean(axis=0)
        self.width = 2 * math.sqrt(self.lit.sum() / math.pi)
        self.shows_aperture = not self.lit[[0, 0, -1, -1], [0, -1, 0, -1]].any()

    def bright_spots(self) -> list[Circle]:
        """Round patches that are brighter than the retina around them, the most so first."""
        # The aperture's rim often glares.
        inside = ndimage.binary_erosion(self.lit, iterations=2).astype(np.float32)

        def mean(sigma: float) -> np.ndarray:
            rows, columns = (_blur(length, sigma) for length in inside.shape)
            return rows @ (self.brightness * inside) @ columns / (rows @ inside @ columns + 1e-6)

        diameters = [share * self.width for share in _DISC_SHARES]
        contrast = np.stack([(mean(diameter / 4) - mean(diameter / 2)) * inside for diameter in diameters])
        peaks = np.argwhere((contrast == ndimage.maximum_filter(contrast, (3, 9, 9))) & (contrast > 1e-3))
        strongest = peaks[np.argsort(-contrast[tuple(peaks.T)], kind="stable")[:_PROPOSALS]]
        return [
            Circle(self.scale * (row + 0.5), self.scale * (column + 0.5), self.scale * diameters[level])
            for level, row, column in strongest.tolist()
        ]

    def cuts(self, circle: Circle) -> bool:
        """Whether the retina ends within the circle, at the aperture or at the photograph's edge."""
        angles = np.linspace(0, 2 * math.pi, 64, endpoint=False)
        reach = circle.diameter / 2 + self.scale
        points = [(circle.row + reach * np.sin(angles)), (circle.column + reach * np.cos(angles))]
        lit = ndimage.map_coordinates(self.lit, np.array(points) / self.scale - 0.5, order=0, mode="grid-constant")
        return bool(1 - lit.mean() > _MOST_CUT)

    def could_be_disc(self, circle: Circle) -> bool:
        """Whether the circle has a disc's size for this retina, and mostly retina around it."""
        size = circle.diameter / self.scale
        if size < _SMALLEST_SHARE * self.width or (self.shows_aperture and size > _LARGEST_SHARE * self.width):
            return False
        rows, columns = (np.indices(self.lit.shape) + 0.5) * self.scale
        distance = np.hypot(rows - circle.row, columns - circle.column) / (circle.diameter / 2)
        ring = (distance > 1.1) & (distance < 1.5)
        return bool(self.lit[ring].sum() > 0.55 * ring.sum())


def _blur(length: int, sigma: float) -> np.ndarray:
    """A Gaussian blur along one axis as a matrix, which at these widths is many times as fast as a filter."""
    distance = np.arange(length, dtype=np.float32)
    weights = np.exp(-0.5 * (distance / max(sigma, 0.1)) ** 2) * (distance <= int(4 * sigma + 0.5))
    return linalg.toeplitz(weights / (2 * weights.sum() - 1))


def photographs(picture: Tensor) -> list[tuple[tuple[slice, ...], Tensor]]:
    """Each photograph in a picture, with where it lies. One with just the usual black around it stays as it is."""
    step = max(min(picture.shape[1:]) // (2 * _OVERVIEW_SIDE), 1)
    small = 255 * picture[:, ::step, ::step].cpu().numpy()
    found = find_live_pictures(small)
    found = [live for live in found if live.coarse.sum() >= _SECOND_EYE * found[0].coarse.sum()]
    if not found or (len(found) == 1 and not _has_border(found[0], small)):
        return [((slice(0, picture.shape[1]), slice(0, picture.shape[2])), picture)]
    return [_cut_out(picture, live, step) for live in found]


def _has_border(live: LivePicture, pixels: np.ndarray) -> bool:
    is_inset = any(span.start > 0 and span.stop < length for span, length in zip(live.box, live.shape, strict=True))
    has_white_corners = (pixels.min(axis=0) > WHITE)[~live.inside].sum() > 0.05 * live.inside.size
    return (
        live.is_framed
        or has_white_corners
        or (is_inset and (live.has_neighbours or live.inside[live.box].mean() > 0.97))
    )


def _cut_out(picture: Tensor, live: LivePicture, step: int) -> tuple[tuple[slice, ...], Tensor]:
    # One step inwards, since a border's edge may lie anywhere between two samples.
    spare = live.step * step
    box = tuple(slice(span.start * step + (spare if span.start else 0), span.stop * step - spare) for span in live.box)
    part = picture[:, *box]
    inside = torch.from_numpy(live.inside[live.box]).to(part)
    if inside.mean() > 0.97:
        return box, part
    return box, part * resize_planes(inside[None, None], part.shape[1:])[0]
