"""Compressed video, through PyAV."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from common.errors import DgsegError
from common.io.files import reading
from common.io.notes import Doubt
from common.io.pictures import check_picture_size
from common.io.video.stream import HIGHEST_RATE, USUAL_RATE, DamagedVideoError, Video, VideoFrame

# FFmpeg also knows playlists, which would have it open other files and addresses.
_CONTAINERS = "mov,avi,matroska,asf,flv,mpeg,mpegts,mpegvideo,m4v,h264,hevc"
# The others' lengths are guessed from the file as it is.
_STATE_THEIR_LENGTH = ("mov", "avi", "matroska")
# Frames by which a sound file's header may be off, and that may be dropped in a row.
_LENGTH_TOLERANCE, _LONGEST_GAP = 1.5, 12
_MOST_GAPS_NAMED = 3


def open_encoded(path: Path, open_file: Callable[[], Any], *, turn: bool = True) -> Video:
    """The video in the bytes that ``open_file`` gives.

    Args:
        turn: follow the file's rotation, as a player does.
    """
    with reading(path, "a video"), _opened(path, open_file) as (_, stream):
        check_picture_size((stream.codec_context.height, stream.codec_context.width), path)
        # For uneven times, FFmpeg guesses a rate that holds them all, which may be many times the camera's.
        rates = (stream.guessed_rate, stream.average_rate)
        rate = float(min((rate for rate in rates if rate and rate < HIGHEST_RATE), default=USUAL_RATE))
        aspect = float(stream.sample_aspect_ratio or 1)
        video = Video(str(path), (), rate, stream.frames or None, pixel_aspect=aspect)
    video.frames = _frames(video, path, open_file, turn=turn)
    return video


@contextmanager
def _opened(path: Path, open_file: Callable[[], Any]) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    options = {"format_whitelist": _CONTAINERS}
    with open_file() as file, av.open(file, "r", container_options=options) as container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise DgsegError(f"{path} holds no video that can be decoded. Export it as H.264 in MP4.")
        # On several threads, decoders do not report the frames that they had to patch.
        stream.codec_context.thread_count = 1
        if stream.codec_context.name == "mjpeg":  # It reports none unless it is told to stop at them.
            stream.codec_context.options = {"err_detect": "explode"}
        yield container, stream


def _frames(video: Video, path: Path, open_file: Callable[[], Any], *, turn: bool) -> Iterator[VideoFrame]:
    converter, period, gaps = VideoReformatter(), 1 / video.rate, itertools.count()
    start, time, matrix = 0.0, -period, None
    try:
        with _opened(path, open_file) as (container, stream):
            is_avi = container.format.name == "avi"
            for number, frame in enumerate(_decoded(container, stream, period)):
                if frame.is_corrupt:
                    raise DamagedVideoError("a frame is incomplete")
                # AVI has only the times at which to decode.
                stamp = frame.dts if is_avi else frame.pts
                stated = None if stamp is None else _seconds(stamp, stream)
                if number == 0:
                    start, matrix = stated or 0.0, _display_matrix(frame) if turn else None
                    if matrix is not None and not matrix[0, 0]:
                        video.pixel_aspect = 1 / video.pixel_aspect
                if stated is None or stated - start <= time:
                    time += period
                else:
                    if stated - start - time > _LONGEST_GAP * period and next(gaps) < _MOST_GAPS_NAMED:
                        video.note(Doubt(f"It has no frames from {time:.2f} to {stated - start:.2f} s."))
                    time = stated - start
                pixels = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                if matrix is not None:
                    pixels = _as_displayed(pixels, matrix)
                    video.note("It was turned upright as its header asks, and its masks are upright.")
                yield VideoFrame(np.moveaxis(pixels, 2, 0), time, frame.interlaced_frame)
    except (av.FFmpegError, OSError) as error:
        raise DamagedVideoError(error.strerror) from error


def _decoded(container: InputContainer, stream: av.VideoStream, period: float) -> Iterator[av.VideoFrame]:
    """Frames in the order of showing, up to any damage."""
    reached, has_begun, shown = 0.0, False, 0.0
    try:
        for packet in container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            # Where the video states no length of its own, the file's is that of its longest stream.
            if stamp is not None and (packet.stream_index == stream.index or not stream.duration):
                reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
            # A capture may begin between two key frames.
            if packet.stream_index == stream.index and packet.size and (has_begun := has_begun or packet.is_keyframe):
                if packet.is_corrupt:
                    raise DamagedVideoError("a frame is incomplete")
                for frame in stream.decode(packet):
                    shown = _seconds(frame.pts, stream)
                    yield frame
        if (stated := _stated_seconds(container, stream)) > reached + _LENGTH_TOLERANCE * period:
            raise DamagedVideoError(f"its header states {stated:.2f} s")
    except (av.FFmpegError, DamagedVideoError):
        # The decoder still holds a few frames, of which some may come after the one that was lost.
        for frame in stream.decode(None):
            if not 0 < _seconds(frame.pts, stream) - shown < _LENGTH_TOLERANCE * period:
                break
            shown = _seconds(frame.pts, stream)
            yield frame
        raise
    yield from stream.decode(None)


def _seconds(ticks: int | None, stream: av.VideoStream) -> float:
    return float((ticks or 0) * (stream.time_base or 0))


def _stated_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    name = container.format.name.partition(",")[0]
    if name not in _STATE_THEIR_LENGTH:
        return 0
    # FFmpeg scales an AVI's duration to what is left of the file.
    ticks = stream.frames if name == "avi" else stream.duration
    return _seconds(ticks, stream) or (container.duration or 0) / av.time_base


def _display_matrix(frame: av.VideoFrame) -> np.ndarray | None:
    """The turn or mirror that takes a stored (x, y) to the one shown, as ``(x, y) @ matrix``. None is no change."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return None
    matrix = np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].astype(float)
    matrix = np.rint(matrix / np.maximum(np.abs(matrix).max(axis=0), 1))
    return None if np.array_equal(matrix, np.eye(2)) else matrix


def _as_displayed(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if not matrix[0, 0]:
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    across, down = (-1 if sign < 0 else 1 for sign in matrix.diagonal())
    return np.ascontiguousarray(pixels[::down, ::across])
