"""A small picture of a mask's outlines on its image, for checking by eye."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from nibabel import orientations
from nibabel.affines import voxel_sizes
from PIL import Image, ImageFilter

from common.io.description import Descriptions, colour_of
from common.io.files import PathLike, atomic_path
from common.io.grid import reorient
from common.io.scan import Scan
from common.io.write import check_on_grid

REFERENCE_COLOUR = (0, 110, 255)


def write_preview(
    path: PathLike,
    classes: np.ndarray,
    scan: Scan,
    structures: Mapping[str, Sequence[int]],
    reference: np.ndarray | None = None,
    *,
    descriptions: Descriptions | None = None,
) -> None:
    preview = render_preview(classes, scan, structures, reference, descriptions=descriptions)
    with atomic_path(path) as temporary:
        preview.save(temporary, "PNG", compress_level=3)


def render_preview(
    classes: np.ndarray,
    scan: Scan,
    structures: Mapping[str, Sequence[int]],
    reference: np.ndarray | None = None,
    *,
    size: int = 320,
    slices: int = 3,
    descriptions: Descriptions | None = None,
) -> Image.Image:
    """Outlines on a picture, or on a row of frames or of axial slices seen from the feet.

    Args:
        reference: a label on the same grid, outlined in blue.
        size: the longer side of each panel, in pixels.
        slices: the most panels, spread over the slices or frames that hold the label, or else the mask.
        descriptions: the structures' colours.
    """
    masks = [classes] if reference is None else [classes, reference]
    for mask in masks:
        check_on_grid(mask, scan)
    pixels, masks, extent = _as_stacks(scan, masks)
    width, height = (max(1, round(size * side / max(extent))) for side in extent)
    # By the label alone, so that every model's preview of a case shows the same slices.
    chosen = _choose(masks[-1:] if masks[-1].any() else masks, slices)
    planes = pixels[chosen] if scan.affine is None else _window(pixels[chosen])

    sheet = Image.new("RGB", (width * len(chosen), height))
    for place, (index, plane) in enumerate(zip(chosen, planes, strict=True)):
        panel = Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR).convert("RGB")
        for number, (structure, members) in enumerate(structures.items()):
            if reference is not None:
                _outline(panel, np.isin(masks[1][index], members), REFERENCE_COLOUR)
            _outline(panel, np.isin(masks[0][index], members), colour_of(structure, number, descriptions))
        sheet.paste(panel, (place * width, 0))
    return sheet


def _as_stacks(scan: Scan, masks: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray], Sequence[float]]:
    """Views as (planes, rows, columns), and a plane's true width and height."""
    if scan.affine is None:
        stack = (-1, *scan.shape[-2:])
        pixels = np.moveaxis(scan.pixels.reshape(3, *stack), 0, -1)
        return pixels, [mask.reshape(stack) for mask in masks], (stack[2], stack[1])
    turn = orientations.ornt_transform(orientations.io_orientation(scan.affine), orientations.axcodes2ornt("SPL"))
    pixels, affine = reorient(scan.pixels[0], scan.affine, turn)
    _, height, width = voxel_sizes(affine) * pixels.shape
    return pixels, [reorient(mask, scan.affine, turn)[0] for mask in masks], (width, height)


def _choose(masks: list[np.ndarray], count: int) -> np.ndarray:
    marked = np.flatnonzero(np.any([mask.any(axis=(1, 2)) for mask in masks], axis=0))
    pool = marked if marked.size else np.arange(len(masks[0]))
    return np.unique(pool[((np.arange(count) + 0.5) * len(pool) / count).astype(int)])


def _window(planes: np.ndarray) -> np.ndarray:
    # CT pads outside its field of view with values far below air, which would take the contrast.
    low, high = np.percentile(np.maximum(planes, -1024), (0.5, 99.5))
    return (np.clip((planes - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)


def _outline(panel: Image.Image, region: np.ndarray, colour: tuple[int, ...]) -> None:
    inside = Image.fromarray(region.astype(np.uint8) * 255).resize(panel.size, Image.Resampling.NEAREST)
    edge = np.asarray(inside) > np.asarray(inside.filter(ImageFilter.MinFilter(3)))
    panel.paste(colour, mask=Image.fromarray(edge))
