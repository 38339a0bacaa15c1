"""A DICOM clip as a stream of frames, whether they are stored one by one or as MPEG or HEVC video."""

from __future__ import annotations

import bisect
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import dcmread, uid
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.pixels import iter_pixels

from common.errors import DgsegError
from common.io.dicom.headers import DicomHeader, Frame, read_frames
from common.io.dicom.read import DECODERS, colours, is_mpeg, read_dicom
from common.io.dicom.series import Series
from common.io.dicom.suitability import patient_doubts
from common.io.files import reading
from common.io.notes import Doubt
from common.io.pictures import check_picture_size
from common.io.scan import Scan
from common.io.series_rule import SeriesRule
from common.io.video.stream import HIGHEST_RATE, DamagedVideoError, Video, VideoFrame

# Bytes before the value of Pixel Data, and before that of each item in it.
_ELEMENT_HEADER, _ITEM_HEADER = 12, 8


def clip_frames(path: Path) -> list[Frame]:
    """The frames of a clip; none for any other DICOM file, or one whose header cannot be read."""
    try:
        frames = read_frames(path)
    except DgsegError:
        return []
    return frames if frames and frames[0].is_photograph and (len(frames) > 1 or is_mpeg(frames[0])) else []


def open_clip(path: Path, rule: SeriesRule) -> Video:
    frames = read_frames(path)
    first, header = frames[0].dataset, DicomHeader(tuple(frames))
    with reading(path, "DICOM"):
        check_picture_size((first.Rows, first.Columns), path)
        syntax = first.file_meta.get("TransferSyntaxUID")
        notes: tuple[str, ...] = patient_doubts(Series(frames), rule)
        if is_mpeg(frames[0]):
            video = _mpeg(header)
        elif first.BitsAllocated == 8 and syntax not in (None, uid.DeflatedExplicitVRLittleEndian):
            video = timed(str(path), _pictures(frames), header)
        else:
            # Deep pixels are scaled by the brightest frame, and pydicom cannot read the other two in parts.
            clip = read_dicom(path, "picture", channels=None, rule=rule, series=None)
            video, notes = timed(str(path), clip.pixels.swapaxes(0, 1), header), clip.notes
    video.notes[:0] = notes
    return video


def read_mpeg(header: DicomHeader, name: str) -> Scan:
    """All of an MPEG clip in memory, with as many frames as it both holds and states."""
    video, first = _mpeg(header), header.frames[0].dataset
    pixels = np.empty((3, len(header.frames), first.Rows, first.Columns), np.uint8)
    count = 0
    for _, frame in video:
        if count == len(header.frames):
            video.note(Doubt(f"It holds more than the {count} frames that it states. Only those were read."))
            break
        pixels[:, count] = frame.pixels
        count += 1
    return Scan(pixels[:, :count], None, name, DicomHeader(header.frames[:count]), tuple(video.notes))


def timed(name: str, pictures: Iterable[np.ndarray], header: DicomHeader) -> Video:
    """``pictures`` at the times that the Cine module gives them."""
    first, count = header.frames[0], len(header.frames)
    rate = first.get("CineRate") or first.get("RecommendedDisplayFrameRate")
    steps = np.array(first.get("FrameTimeVector", ()), float, ndmin=1)[1:count]
    if len(steps) < count - 1:
        steps = np.full(count - 1, float(first.get("FrameTime") or (1000 / rate if rate else 0)))
    steps, notes = steps / 1000, []
    if not (np.isfinite(steps) & (steps >= 1 / HIGHEST_RATE)).all():
        steps = np.ones(count - 1)
        notes.append("It states no frame rate, so its frames were taken as separate pictures, a second apart.")
    frames = map(VideoFrame, pictures, itertools.accumulate(steps.tolist(), initial=0.0))
    return Video(name, frames, 1 / float(np.median(steps)) if count > 1 else 1, count, header, notes=notes)


def _pictures(frames: list[Frame]) -> Iterator[np.ndarray]:
    first = frames[0].dataset
    planes = iter_pixels(frames[0].path, decoding_plugin=DECODERS.get(first.file_meta.TransferSyntaxUID, ""))
    for frame in frames:
        try:
            pixels = colours(next(planes), frame)
        except Exception as error:  # Each decoder has its own way to say no.
            raise DamagedVideoError(f"frame {frame.index} of {frame.count} cannot be decoded") from error
        yield np.broadcast_to(pixels, (3, first.Rows, first.Columns)).astype(np.uint8, order="C")


def _mpeg(header: DicomHeader) -> Video:
    from common.io.video.decoding import open_encoded

    first = header.frames[0]
    # A SEG lies on the stored rows and columns, so the frames are not turned.
    video = open_encoded(first.path, lambda: _PixelData(first.path), turn=False)
    return replace(video, frames=_as_stated(video.frames, first), length=first.count, header=header)


def _as_stated(frames: Iterable[VideoFrame], first: Frame) -> Iterator[VideoFrame]:
    rows, columns, count = first.dataset.Rows, first.dataset.Columns, 0
    for frame in frames:
        if frame.pixels.shape[1:] != (rows, columns):
            raise DamagedVideoError(f"a frame is not the {rows} x {columns} that its header states")
        yield frame
        count += 1
    if count < first.count:
        raise DamagedVideoError(f"its header states {first.count} frames")


class _PixelData(io.RawIOBase):
    """The fragments of a file's encapsulated pixels as one file, which may be too large for memory."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        dcmread(self._file, stop_before_pixels=True, force=True)
        self._file.seek(_ELEMENT_HEADER, io.SEEK_CUR)
        parse_basic_offsets(self._file)
        self._places = [item + _ITEM_HEADER for item in parse_fragments(self._file)[1]]
        self._starts = [0]
        for place in self._places:
            self._file.seek(place - 4)
            self._starts.append(self._starts[-1] + int.from_bytes(self._file.read(4), "little"))
        self._position = 0

    def readinto(self, buffer: Any) -> int:
        index = bisect.bisect_right(self._starts, self._position) - 1
        if not 0 <= index < len(self._places):
            return 0
        self._file.seek(self._places[index] + self._position - self._starts[index])
        count = self._file.readinto(memoryview(buffer)[: self._starts[index + 1] - self._position])
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
