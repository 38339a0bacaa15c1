"""A whole clip as one prediction, which a DICOM SEG needs."""

from dataclasses import replace

import numpy as np

from common import io
from common.engines.prediction.predictor import Prediction, Predictor
from common.engines.prediction.video.findings import FramePrediction
from common.engines.prediction.video.stream import VideoPrediction
from common.io.video import open_video


class WholeClip:
    """Gathers the masks of a clip's frames, and not its pixels."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._count = 0
        self._masks = np.empty(0, np.uint8)
        self._probabilities: np.ndarray | None = None

    def add(self, frame: FramePrediction) -> None:
        if self._count == 0:
            self._masks = np.zeros((self._length, *frame.mask.shape), np.uint8)
            if frame.probabilities is not None:
                self._probabilities = np.zeros((len(frame.probabilities), *self._masks.shape), np.float32)
        if self._count < self._length:
            self._masks[self._count] = frame.mask
            if self._probabilities is not None:
                self._probabilities[:, self._count] = frame.probabilities
            self._count += 1

    def prediction(self, result: VideoPrediction, pixels: np.ndarray | None = None) -> Prediction:
        """Of the frames that were read. With no ``pixels``, its scan is black."""
        masks, header = self._masks[: self._count], result.video.header
        if result.frame_count > self._length:
            result.video.note(io.Doubt(f"It states only {self._length} frames, so only those have a mask."))
        if header:
            header = replace(header, frames=header.frames[: self._count])
        if pixels is None:
            pixels = np.broadcast_to(np.uint8(0), (3, *masks.shape))
        scan = replace(result.scan, pixels=pixels, header=header)
        probabilities = None if self._probabilities is None else self._probabilities[:, : self._count]
        return Prediction(masks, scan, result.doubts, result.measurements, result.assessment, probabilities)


def segment_clip(predictor: Predictor, clip: io.Scan, *, probabilities: bool = False) -> Prediction:
    """A clip that is in memory, by the route of any other video."""
    result, whole = VideoPrediction(predictor, open_video(clip), probabilities=probabilities), WholeClip(clip.shape[0])
    for frame in result:
        whole.add(frame)
    return whole.prediction(result, clip.pixels)
