"""Parting pictures that touch or overlap on a screen, along the straight seams where they meet."""

import itertools

import numpy as np

from common.regions import extent

# How many times the usual difference between adjacent columns there is where two pictures meet.
_SEAM = 6
# The share of a column that is a step where two pictures meet. Within one picture it reaches 0.47.
_LEAST_SEAM = 0.58
# Of a region's side: the shortest seam, and the least that lies to either side of one.
_SHORTEST = 0.12
# An inset spans at most this share of each side, and its outline shows along at least this share of its length.
_LARGEST_INSET, _LEAST_OUTLINE = 0.5, 0.8


def parted(region: np.ndarray, level: np.ndarray) -> list[np.ndarray]:
    """The pictures that make up a region. ``level`` is the frame's brightness."""
    for turn in (np.asarray, np.transpose):
        view = turn(region)
        column = _seam(view, turn(level)) or _ledge(view, turn(level))
        if column:
            before = np.arange(view.shape[1]) < column
            return [part for side in (before, ~before) for part in parted(turn(view & side), level)]
    return [region]


def _seam(region: np.ndarray, level: np.ndarray) -> int | None:
    """The column at which most rows of the region change abruptly, as they do in none of the columns around."""
    both = region[:, 1:] & region[:, :-1]
    contact = both.sum(axis=0)
    abrupt = (both & _steps(level)[:, :-1]).sum(axis=0)
    span = extent(region, 1)
    spare = round(_SHORTEST * max(span.stop - span.start, min(region.shape)))
    columns = np.arange(span.start + spare, span.stop - spare - 1)
    columns = columns[contact[columns] > _SHORTEST * min(region.shape)]
    shares = abrupt[columns] / contact[columns]
    return int(columns[shares.argmax()]) + 1 if shares.size and shares.max() > _LEAST_SEAM else None


def _ledge(region: np.ndarray, level: np.ndarray) -> int | None:
    """The column at which a smaller picture touches a side: a low ledge that ends in a step, along a seam.

    Without a seam, it is the rest of a picture whose corner has been blacked out.
    """
    columns = extent(region, 1)
    for direction in (1, -1):
        part, seen = region[:, columns][:, ::direction], level[:, columns][:, ::direction]
        heights = len(part) - part.argmax(axis=0) - part[::-1].argmax(axis=0)
        rises = (heights[2:] - heights[:-2])[: len(heights) // 2]
        if not rises.size or rises.max() < 0.2 * heights.max():
            continue
        end = int(rises.argmax())
        if end < 0.08 * len(heights) or heights[:end].max() > 0.55 * heights.max() or not part[:, end].any():
            continue
        changes = np.median(np.abs(np.diff(seen[part[:, end]], axis=1)), axis=0)
        if changes[max(end - 2, 0) : end + 3].max() > _SEAM * max(np.median(changes), 1):
            return columns.start + end + 1 if direction == 1 else columns.stop - end - 1
    return None


def inset(region: np.ndarray, level: np.ndarray, is_tissue: np.ndarray) -> tuple[slice, slice] | None:
    """The rows and columns of a small picture of tissue that is laid over a corner of the region."""
    box = extent(region, 0), extent(region, 1)
    within, seen, tissue = region[box], level[box], is_tissue[box]
    # A step is marked on both its sides, since the corners are seen from either.
    upright, lying = (steps | np.roll(steps, 1, axis=1) for steps in (_steps(seen), _steps(seen.T)))
    best, found = _LEAST_OUTLINE, None
    for down, across in itertools.product((1, -1), repeat=2):
        corner = np.s_[::down, ::across]
        side, top = _outlined(upright[corner], within[corner]), _outlined(lying.T[corner].T, within[corner].T).T
        outline = np.minimum(side, top)
        if outline.max() <= best:
            continue
        # Of those that are outlined as well, the largest takes in a line drawn round the inset.
        rows, columns = np.argwhere(outline >= outline.max() - 0.03).max(axis=0) + 1
        if tissue[corner][:rows, :columns].mean() > 0.4:
            best, found = outline.max(), (_end(box[0], rows, down), _end(box[1], columns, across))
    return found


def _steps(level: np.ndarray) -> np.ndarray:
    """Where the level changes to the next column much more than it does a little to either side."""
    changes = np.abs(np.diff(level, axis=1, append=level[:, -1:]))
    around = sum(np.roll(changes, offset, axis=1) for offset in (-3, -2, 2, 3))
    return 4 * changes > 3 * np.maximum(around, 6)


def _outlined(steps: np.ndarray, within: np.ndarray) -> np.ndarray:
    """For each rectangle at the top left, the share of its right side that is a step, where it meets the region."""
    rows, columns = (max(int(_LARGEST_INSET * length), 1) for length in within.shape)
    judged = (np.roll(within[:rows], -2, axis=1) | np.roll(within[:rows], 2, axis=1))[:, :columns]
    lengths = judged.cumsum(axis=0)
    shares = (steps[:rows, :columns] & judged).cumsum(axis=0) / np.maximum(lengths, 1)
    return shares * (lengths > _SHORTEST * len(within))


def _end(span: slice, length: int, direction: int) -> slice:
    return slice(span.start, span.start + length) if direction == 1 else slice(span.stop - length, span.stop)
