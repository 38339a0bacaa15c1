"""Between the marked pixels of a slice and its outlines. A point is (column, row), whole at a pixel's centre."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

Point = tuple[int, int]

_ON_A_CENTRE = 0.02  # pixels


def trace(region: np.ndarray) -> list[np.ndarray]:
    """One outline for each part, along the pixels' edges, so that it encloses exactly the part's area.

    A hole is joined to the outline around it by a channel of no width. That is DICOM's keyhole technique (PS3.3
    C.8.8.6.3), which reads the same whether a program adds outlines up or lets one cancel another.
    """
    marked = np.pad(region.astype(bool), 1)
    channel = _channels(marked)
    # Each edge runs clockwise round a marked pixel: its direction, its first corner, and the pixels that have it.
    sides = (
        ((1, 0), (0, 0), ~np.roll(marked, 1, 0)),
        ((0, 1), (1, 0), ~np.roll(marked, -1, 1) | np.roll(channel, -1, 1)),
        ((-1, 0), (1, 1), ~np.roll(marked, -1, 0)),
        ((0, -1), (0, 1), ~np.roll(marked, 1, 1) | channel),
    )
    edges: dict[tuple[Point, Point], bool] = {}
    for direction, (right, down), is_open in sides:
        edges |= {((x + right, y + down), direction): True for y, x in np.argwhere(marked & is_open).tolist()}
    outlines = []
    for edge in edges:
        corners = []
        while edges[edge]:
            edges[edge] = False
            (x, y), (dx, dy) = edge
            end = (x + dx, y + dy)
            # Turning right first keeps to the same pixel.
            edge = next((end, turn) for turn in ((-dy, dx), (dx, dy), (dy, -dx)) if (end, turn) in edges)
            if edge[1] != (dx, dy):
                corners.append(end)
        if corners:
            outlines.append(np.array(corners) - 1.5)
    return outlines


def _channels(marked: np.ndarray) -> np.ndarray:
    """The pixels along whose left edge a channel runs: from each hole straight up to the next outline."""
    channel = np.zeros_like(marked)
    gaps, _ = ndimage.label(~marked, np.ones((3, 3)))
    for number, (rows, columns) in enumerate(ndimage.find_objects(gaps)[1:], 2):  # The first is the outside.
        x, y = columns.start + np.argmax(gaps[rows.start, columns] == number), rows.start - 1
        while marked[y, x - 1] and marked[y, x]:
            channel[y, x] = True
            y -= 1
    return channel


def fill(outlines: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of outlines, so that one within another is a hole.

    Some programs trace a mask through the centres of its outermost pixels. Those pixels then count too.
    """
    starts = np.concatenate(outlines)
    ends = np.concatenate([np.roll(outline, -1, axis=0) for outline in outlines])
    first, last = (np.ceil(y).clip(0, shape[0]).astype(int) for y in np.sort([starts[:, 1], ends[:, 1]], axis=0))
    edge, nth = _spread(last - first)
    rows = first[edge] + nth
    (x, y), (dx, dy) = starts[edge].T, (ends - starts)[edge].T
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    np.bitwise_xor.at(crossings, (rows, np.ceil(x + (rows - y) * dx / dy).clip(0, shape[1]).astype(int)), 1)
    inside = np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1].astype(bool)
    if np.abs(starts - np.rint(starts)).max() < _ON_A_CENTRE:
        steps = (np.rint(ends) - np.rint(starts)).astype(int)
        counts = np.maximum(np.gcd(*steps.T), 1)
        edge, nth = _spread(counts)
        points = np.rint(starts[edge]).astype(int) + steps[edge] // counts[edge, None] * nth[:, None]
        columns, rows = points[((points >= 0) & (points < shape[::-1])).all(axis=1)].T
        inside[rows, columns] = True
    return inside


def _spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index as often as its count says, and 0, 1, 2 and so on for its repeats."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]
