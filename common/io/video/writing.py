"""Writing a video, or a stack of masks, one frame at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import tifffile
from av.video.reformatter import VideoReformatter

from common.io.files import atomic_path

_TICKS_A_SECOND = 90_000
_BT601 = 6  # FFmpeg's number for the matrix with which it converts from RGB. Untagged, players would guess another.


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Gives a function that adds uint8 (rows, columns, 3) at a time in seconds, to an MP4 that browsers play.

    The first frame sets the size, whose sides must be even.
    """
    with atomic_path(path) as temporary, av.open(str(temporary), "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(rate).limit_denominator(1001), {"preset": "superfast"})
        codec, converter = stream.codec_context, VideoReformatter()
        codec.time_base, codec.thread_count = Fraction(1, _TICKS_A_SECOND), 1
        codec.colorspace, codec.max_b_frames = _BT601, 0
        last = -1

        def add(pixels: np.ndarray, time: float) -> None:
            nonlocal last
            if last < 0:
                codec.height, codec.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = converter.reformat(frame, codec.width, codec.height, "yuv420p", threads=1)
            frame.pts = last = max(round(time * _TICKS_A_SECOND), last + 1)
            frame.time_base = codec.time_base
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode(None))


@contextmanager
def stack_writer(path: Path) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds a page to a TIFF, or one for each index of a third, first axis."""
    with atomic_path(path) as temporary, tifffile.TiffWriter(temporary, bigtiff=True) as file:

        def add(planes: np.ndarray) -> None:
            options = {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": 1}
            file.write(planes, photometric="minisblack", metadata=None, **options)  # type: ignore[arg-type]

        yield add
