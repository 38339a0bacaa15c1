"""Telling a video from a picture, and opening a file, a clip in memory or a program's own frames as one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from common.errors import DgsegError
from common.io.files import PathLike, existing
from common.io.formats import file_format
from common.io.grid import describe
from common.io.read import scan_from_array
from common.io.scan import Scan
from common.io.series_rule import SeriesRule
from common.io.video.stream import HIGHEST_RATE, USUAL_RATE, Video, VideoFrame


def is_video(path: Path) -> bool:
    """Whether this is a video file, or a DICOM photograph of several frames."""
    found = file_format(path) if os.path.isfile(path) else None  # noqa: PTH113 - Path.is_file() may raise
    if found != "dicom":
        return found == "video"
    from common.io.dicom.clips import clip_frames

    return bool(clip_frames(path))


def open_video(
    source: PathLike | Scan | Iterable[ArrayLike], *, rate: float | None = None, rule: SeriesRule | None = None
) -> Video:
    """A video file, a DICOM clip, or pictures as (rows, columns[, channels]).

    Args:
        rate: of pictures, how many come in a second. The default is 25.
        rule: what the task asks of DICOM.

    Example:
        ``for time, frame in open_video("clip.mp4"): print(time, frame.shape)``
    """
    if isinstance(source, str | os.PathLike):
        if rate is not None:
            raise DgsegError(f"{source} has its own frame rate. Give a rate only with arrays.")
        return _open_file(existing(source), rule or SeriesRule())
    rate = USUAL_RATE if rate is None else rate
    if not 0 < rate <= HIGHEST_RATE:
        raise DgsegError(f"The rate is {rate}. Give the frames in a second, up to {HIGHEST_RATE:g}.")
    if isinstance(source, Scan):
        return _of_clip(source, rate)
    if isinstance(source, np.ndarray) and source.ndim < 4 and (source.ndim < 3 or source.shape[2] <= 4):
        raise DgsegError(f"The array is {describe(source.shape)}, which is one picture. Give a sequence of pictures.")
    pictures = (scan_from_array(array, "picture").pixels for array in source)
    return Video("The stream", (VideoFrame(pixels, number / rate) for number, pixels in enumerate(pictures)), rate)


def _open_file(path: Path, rule: SeriesRule) -> Video:
    if not is_video(path):
        raise DgsegError(f"{path} is not a video. Give MP4, AVI, MKV or a DICOM clip.")
    if file_format(path) == "dicom":
        from common.io.dicom.clips import open_clip

        return open_clip(path, rule)
    from common.io.video.decoding import open_encoded

    return open_encoded(path, lambda: path.open("rb"))


def _of_clip(clip: Scan, rate: float) -> Video:
    pictures = clip.pixels.swapaxes(0, 1)
    if clip.header is None:
        video = Video(clip.name, (VideoFrame(each, number / rate) for number, each in enumerate(pictures)), rate)
    else:
        from common.io.dicom.clips import timed

        video = timed(clip.name, pictures, clip.header)
    video.notes[:0] = clip.notes
    return video
