"""A small picture of a mask's outlines on its image, for checking by eye."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from common.io.caption import GREY, caption, stacked, write_on
from common.io.description import Descriptions
from common.io.files import PathLike, atomic_path
from common.io.findings import Findings
from common.io.panels import Box, Panels
from common.io.scan import Scan

_SMALL = 0.3  # of a panel's width and height
_SURROUND = 1.8  # what an enlargement shows, as a multiple of the structure
_MOST_ENLARGED = 12
_LETTERS = 13


def write_preview(
    path: PathLike,
    classes: np.ndarray,
    scan: Scan,
    structures: Mapping[str, Sequence[int]],
    reference: np.ndarray | None = None,
    *,
    descriptions: Descriptions | None = None,
    findings: Findings | None = None,
) -> None:
    preview = render_preview(classes, scan, structures, reference, descriptions=descriptions, findings=findings)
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
    findings: Findings | None = None,
) -> Image.Image:
    """Outlines on a picture, or on a row of frames or of axial slices seen from the feet.

    Args:
        reference: a label on the same grid, outlined in blue.
        size: the longer side of each panel, in pixels.
        slices: the most panels, spread over the slices or frames that hold the label, or else the mask.
        descriptions: the structures' colours.
        findings: their flag and measurements are written below, and a last panel shows a small structure enlarged.
    """
    panels = Panels(classes, scan, structures, reference=reference, descriptions=descriptions)
    width, height = panels.size(size)
    chosen = panels.spread(slices)
    if findings and (small := _small_part(panels)):
        index, box = small
        nearest = min(chosen, key=lambda other: abs(other - index))
        chosen[chosen.index(nearest)] = index
        drawn = panels.draw(chosen, (width, height)) + panels.draw([index], (width, height), box)
        rows, columns = panels.guide.shape[1:]
        frame = np.multiply(box, [(width - 1) / columns, (height - 1) / rows] * 2)
        ImageDraw.Draw(drawn[chosen.index(index)]).rectangle(frame.tolist(), outline=GREY)
        ImageDraw.Draw(drawn[-1]).rectangle((0, 0, width - 1, height - 1), outline=GREY)
        write_on(drawn[-1], (6, 4), f"Enlarged {columns / (box[2] - box[0]):.1f} times", _LETTERS)
    else:
        drawn = panels.draw(chosen, (width, height))
    sheet = Image.new("RGB", (width * len(drawn), height))
    for place, panel in enumerate(drawn):
        sheet.paste(panel, (place * width, 0))
    return stacked(sheet, caption(findings, panels.colours, max(sheet.width, size), _LETTERS)) if findings else sheet


def _small_part(panels: Panels) -> tuple[int, Box] | None:
    """The plane and the box in which to enlarge the first small structure, or the largest part of a scattered one."""
    from common.regions import extent, largest_component, select  # It loads SciPy.

    guide = panels.guide
    sides = np.array(guide.shape[:0:-1])
    for members in panels.structures.values():
        areas = [np.count_nonzero(select(plane, members)) for plane in guide]
        index = int(np.argmax(areas))
        region = select(guide[index], members)
        for part in (region, largest_component(region, corners=True)) if areas[index] else ():
            first, last = np.transpose([(span.start, span.stop) for span in (extent(part, 1), extent(part, 0))])
            if (share := max((last - first) / sides)) <= _SMALL:
                shown = sides * max(share * _SURROUND, 1 / _MOST_ENLARGED)
                left, top = corner = np.clip((first + last - shown) / 2, 0, sides - shown)
                right, bottom = np.minimum(corner + shown, sides)
                return index, (left, top, right, bottom)
    return None
