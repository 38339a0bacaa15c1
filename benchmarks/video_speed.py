"""The part of the speed benchmark on video. Its peer is the camera, which gives 25 frames a second."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from timing import DATA, DGSEG, Row, whole_process

RATE = 25


def _enlarged_clip(path: Path, count: int) -> Path:
    """The labelled clip at 1280 x 1024 and 10 Mbit/s, played forwards and backwards for ``count`` frames."""
    with av.open(str(DATA / "polyp_video" / "clip.mp4")) as source:
        frames = [frame.reformat(1280, 1024).to_ndarray() for frame in source.decode(video=0)]
    frames += frames[::-1]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", RATE, {"preset": "veryfast"}, width=1280, height=1024, bit_rate=10**7)
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frames[number % len(frames)], "yuv420p")))
        container.mux(stream.encode(None))
    return path


def video(work: Path, few: int = 25, many: int = 1025) -> Iterator[Row]:
    clips = [_enlarged_clip(work / f"{count}.mp4", count) for count in (few, many)]
    for title, options in {"to its table": ["--no-previews"], "to its table and its outlines": []}.items():
        runs = [whole_process(DGSEG, "predict", "polyp", clip, "-o", work / title, *options) for clip in clips]
        seconds, gigabytes = np.transpose(runs)
        each = 1000 * (seconds[1] - seconds[0]) / (many - few)
        yield Row(
            f"1280 x 1024 video {title}: {1000 / each:.0f} frames a second", each, "the camera", 1000 / RATE, "ms"
        )
    yield Row(f"Peak memory, for {many} frames", gigabytes[1], f"for {few} frames", gigabytes[0], "GB")
