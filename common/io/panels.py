"""A scan's slices or frames as a person looks at them, with outlines drawn on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from nibabel import orientations
from nibabel.affines import voxel_sizes
from PIL import Image

from common.io.description import Descriptions, colour_of
from common.io.grid import reorient
from common.io.scan import Scan
from common.io.write import check_on_grid

REFERENCE_COLOUR = (0, 110, 255)
# For sagittal, coronal and axial slices: where the slices, the rows and the columns run to.
_VIEWS = ("LIP", "PIL", "SPL")

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in the pixels of a plane."""


class Panels:
    """Views of a scan and its masks as (plane, row, column). Axial slices are seen from the feet.

    Args:
        reference: a label on the same grid, outlined in blue.
        as_stored: show a volume's own slices, which may be sagittal or coronal, in place of axial ones.

    Attributes:
        masks: the mask, and then any reference.
        extent: a plane's true width and height.
        directions: of a volume, the side of the patient at a panel's right edge and at its bottom edge.
        stored_order: with ``as_stored``, each plane's index among the scan's own slices or frames.

    Example:
        ``Panels(classes, scan, {"gland": [1]}).draw([12], (320, 320))``
    """

    def __init__(
        self,
        classes: np.ndarray,
        scan: Scan,
        structures: Mapping[str, Sequence[int]],
        *,
        reference: np.ndarray | None = None,
        descriptions: Descriptions | None = None,
        as_stored: bool = False,
    ) -> None:
        masks = [classes] if reference is None else [classes, reference]
        for mask in masks:
            check_on_grid(mask, scan)
        self.structures = structures
        self.colours = {name: colour_of(name, number, descriptions) for number, name in enumerate(structures)}
        if scan.affine is None:
            stack = (-1, *scan.shape[-2:])
            self._pixels = np.moveaxis(scan.pixels.reshape(3, *stack), 0, -1)
            self.masks = [mask.reshape(stack) for mask in masks]
            self.extent, self.directions, step = (stack[2], stack[1]), "", 1
        else:
            stored = orientations.io_orientation(scan.affine)
            view = _VIEWS[int(stored[2, 0]) if as_stored else 2]
            turn = orientations.ornt_transform(stored, orientations.axcodes2ornt(view))
            self._pixels, affine = reorient(scan.pixels[0], scan.affine, turn)
            self.masks = [reorient(mask, scan.affine, turn)[0] for mask in masks]
            _, height, width = voxel_sizes(affine) * self._pixels.shape
            self.extent, self.directions, step = (width, height), view[:0:-1], int(turn[2, 1])
        self.stored_order = range(len(self._pixels))[::step]

    @cached_property
    def guide(self) -> np.ndarray:
        """The label where it marks anything, so that every model's preview of a case shows the same places."""
        return self.masks[-1] if self.masks[-1].any() else self.masks[0]

    def size(self, longer_side: int) -> tuple[int, int]:
        width, height = (max(1, round(longer_side * side / max(self.extent))) for side in self.extent)
        return width, height

    def spread(self, count: int) -> list[int]:
        """At most ``count`` planes, spread evenly over those that are marked, or else over all."""
        marked = np.flatnonzero(self.guide.any(axis=(1, 2)))
        pool = marked if marked.size else np.arange(len(self._pixels))
        return np.unique(pool[((np.arange(count) + 0.5) * len(pool) / count).astype(int)]).tolist()

    def draw(self, indices: Sequence[int], size: tuple[int, int], box: Box | None = None) -> list[Image.Image]:
        """These planes, or a part of them, in one window of grey levels."""
        planes = self._pixels[list(indices)]
        panels = []
        for index, plane in zip(indices, _window(planes) if self.directions else planes, strict=True):
            panel = Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, box).convert("RGB")
            classes, *references = (
                np.asarray(Image.fromarray(mask[index].astype(np.uint8)).resize(size, Image.Resampling.NEAREST, box))
                for mask in self.masks
            )
            for name, members in self.structures.items():
                for reference in references:
                    _outline(panel, np.isin(reference, members, kind="sort"), REFERENCE_COLOUR)
                _outline(panel, np.isin(classes, members, kind="sort"), self.colours[name])
            panels.append(panel)
        return panels


def _window(planes: np.ndarray) -> np.ndarray:
    # CT pads outside its field of view with values far below air, which would take the contrast.
    low, high = np.percentile(np.maximum(planes, -1024), (0.5, 99.5)).astype(np.float32)
    return (np.clip((planes - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)


def _outline(panel: Image.Image, region: np.ndarray, colour: tuple[int, ...]) -> None:
    core = region
    for _ in range(1 + max(panel.size) // 700):  # A viewer that shrinks a large picture would lose a thin line.
        padded = np.pad(core, 1, "edge")
        across = padded[:, :-2] & padded[:, 1:-1] & padded[:, 2:]
        core = across[:-2] & across[1:-1] & across[2:]
    panel.paste(colour, mask=Image.fromarray(region & ~core))
