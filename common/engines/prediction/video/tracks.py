"""Following the parts of a mask from frame to frame, to tell what lasts from flicker."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from common.data import Task
from common.io import Scan
from common.regions import select

# A finding is seen for this long in all, within half as long again.
LEAST_SECONDS = 0.2
# It ends once it has been out of sight for this long.
_LOST_SECONDS = 1.0
# Of the frame's sides: how far a mark may lie from where it was last seen.
_REACH = 0.08
# Pixels on the shorter side at which marks are told apart, and the share of that side within which two are one.
_SIDE, _GAP = 256, 0.015


@dataclass(eq=False)
class Track:
    """Marks that are taken for one thing.

    Attributes:
        box: where it was last seen, as top, left, bottom and right in shares of the frame.
        seen: the numbers of the last frames that showed it.
    """

    box: np.ndarray
    seen: deque[int] = field(default_factory=deque)
    lasts: bool = False


@dataclass(eq=False)
class Mark:
    """A connected part of one frame's mask. Its ``box`` is as a track's, and its ``size`` a share of the picture."""

    label: int
    structure: str
    box: np.ndarray
    size: float
    track: Track | None = None

    @property
    def lasts(self) -> bool:
        return self.track is not None and self.track.lasts


class Marks:
    """The parts of a mask that are large enough to follow.

    Args:
        least_share: of the picture. A smaller part is a speck.
        is_endoscopy: the picture is the live one, and not the screen around it.
    """

    def __init__(self, classes: np.ndarray, frame: Scan, task: Task, *, least_share: float, is_endoscopy: bool) -> None:
        self.parts: list[Mark] = []
        self._step = max(min(classes.shape) // _SIDE, 1)
        coarse = np.ascontiguousarray(classes[:: self._step, :: self._step])
        if not coarse.any():
            return
        live = frame.live_picture if is_endoscopy else None
        picture = classes[live.box] if live and live.is_framed else classes
        region, gap = coarse > 0, max(round(_GAP * min(picture.shape) / self._step), 3)
        self._labels, _ = ndimage.label(ndimage.maximum_filter(region, gap), np.ones((3, 3)))
        for label, box in enumerate(ndimage.find_objects(self._labels * region), 1):
            own = coarse[box][self._labels[box] == label]
            if (size := np.count_nonzero(own) * self._step**2 / picture.size) >= least_share:
                structure = max(task.structures, key=lambda name: np.count_nonzero(select(own, task.structures[name])))
                corners = np.array([[span.start for span in box], [span.stop for span in box]]) / coarse.shape
                self.parts.append(Mark(label, structure, corners.ravel(), size))

    def lasting(self, classes: np.ndarray) -> np.ndarray:
        """``classes`` itself if all of it stays. Specks stay only beside a part that lasts."""
        flicker = [part.label for part in self.parts if not part.lasts]
        if len(flicker) == len(self.parts):
            return np.zeros_like(classes) if classes.any() else classes
        if not flicker:
            return classes
        dropped = np.isin(self._labels, flicker).repeat(self._step, axis=0).repeat(self._step, axis=1)
        return np.where(dropped[: classes.shape[0], : classes.shape[1]], 0, classes)


class Tracker:
    """Gives each mark a track.

    Attributes:
        needed: in how many of ``window`` consecutive frames a track must be seen, to last.
    """

    def __init__(self, rate: float) -> None:
        self.needed = max(round(LEAST_SECONDS * rate), 1)
        self.window = self.needed * 3 // 2
        self._patience = max(round(_LOST_SECONDS * rate), 1)
        self._tracks: list[Track] = []

    def follow(self, number: int, marks: list[Mark]) -> None:
        """Take the marks of the next frame."""
        self._tracks = [
            track
            for track in self._tracks
            if number - track.seen[-1] <= (self._patience if track.lasts else self.window - self.needed + 1)
        ]
        if marks and self._tracks:
            self._match(marks)
        for mark in marks:
            if mark.track is None:
                mark.track = Track(mark.box)
                self._tracks.append(mark.track)
            track = mark.track
            if track.seen and track.seen[-1] == number:
                track.box = joint_box([track.box, mark.box])
                continue
            track.box = mark.box
            track.seen.append(number)
            while track.seen[0] <= number - self.window:
                track.seen.popleft()
            track.lasts |= len(track.seen) >= self.needed

    def accept_all(self) -> None:
        for track in self._tracks:
            track.lasts = True

    def _match(self, marks: list[Mark]) -> None:
        """Nearest first and one to one, so that neighbours stay apart. Then a mark that broke up keeps its pieces."""
        new, old = np.array([mark.box for mark in marks])[:, None], np.array([track.box for track in self._tracks])
        gaps = np.maximum(new[..., :2] - old[:, 2:], old[:, :2] - new[..., 2:]).max(axis=-1)
        distances = np.abs(new - old).sum(axis=-1)
        near = np.argwhere(gaps <= _REACH).tolist()
        near.sort(key=lambda pair: (not self._tracks[pair[1]].lasts, distances[*pair]))
        taken = set()
        for mark, track in near:
            if marks[mark].track is None and track not in taken:
                marks[mark].track = self._tracks[track]
                taken.add(track)
        for mark, track in near:
            if marks[mark].track is None and gaps[mark, track] < 0:
                marks[mark].track = self._tracks[track]


def joint_box(boxes: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.min(boxes, axis=0)[:2], np.max(boxes, axis=0)[2:]])
