"""The files that a video gets in a results folder."""

import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from common import io
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.video.clip import WholeClip
from common.engines.prediction.video.findings import FINDING_COLUMNS, FramePrediction
from common.engines.prediction.video.outlines import BestFrames, outlined
from common.engines.prediction.video.stream import VideoPrediction
from common.engines.progress_bar import progress_bar
from common.io.probabilities import probabilities_suffix
from common.io.video import Video
from common.io.video.writing import stack_writer, video_writer


class VideoFiles:
    """Writes a video's files as its frames are segmented.

    Args:
        draft: gives a new path with an extension.

    Attributes:
        drafts: the files, by the column of results that names each.
    """

    def __init__(
        self,
        predictor: Predictor,
        video: Video,
        draft: Callable[[str], Path],
        *,
        previews: bool,
        masks: bool,
        probabilities: bool,
        nifti: bool,
    ) -> None:
        self.result = VideoPrediction(predictor, video, probabilities=probabilities)
        self._predictor, self._draft, self._nifti = predictor, draft, nifti
        table = draft(".csv")
        # The ledger files a draft under the last column that names it.
        self.drafts = {"output": table, "frames": table, "findings": draft(".csv")}
        if previews:
            self.drafts |= {"preview": draft(".png"), "video": draft(".mp4")}
        self._mask_columns = ["masks"] if masks else []
        self._whole = None
        if video.header:
            from common.io.dicom.read import fits_in_memory, is_mpeg

            frames = video.header.frames
            if fits_in_memory(frames) and (masks or not is_mpeg(frames[0])):
                self._whole = WholeClip(len(frames))
                self._mask_columns += [] if is_mpeg(frames[0]) else ["output"]
        if not self._whole:
            wanted = {"masks": masks, "probabilities": probabilities}
            self.drafts |= {column: draft(".tif") for column, is_wanted in wanted.items() if is_wanted}

    def write(self, stop: threading.Event) -> None:
        """Segment the video. Once ``stop`` is set, this raises ``CancelledError``."""
        best, video = BestFrames(), self.result.video
        with ExitStack() as stack:
            takers = self._takers(stack, best)
            bar = stack.enter_context(progress_bar(Path(video.name).name, video.length, "frame"))

            def rows() -> Iterator[dict[str, Any]]:
                for frame in frames:
                    if stop.is_set():
                        raise CancelledError
                    for take in takers:
                        take(frame)
                    bar.update()
                    yield frame.row()

            frames = stack.enter_context(closing(iter(self.result)))
            first = next(table := rows())
            io.write_table(self.drafts["frames"], list(first), itertools.chain([first], table))
        io.write_table(self.drafts["findings"], FINDING_COLUMNS, (finding.row() for finding in self.result.findings))
        if "preview" in self.drafts:
            with io.atomic_path(self.drafts["preview"]) as temporary:
                best.sheet(self.result.findings).save(temporary, "PNG", compress_level=3)
        if self._whole:
            self._write_whole(self._whole)

    def _takers(self, stack: ExitStack, best: BestFrames) -> list[Callable[[FramePrediction], None]]:
        """What is to be done with each frame."""
        video = self.result.video
        takers: list[Callable[[Any], None]] = [self._whole.add] if self._whole else []
        if "video" in self.drafts:
            add_picture = stack.enter_context(video_writer(self.drafts["video"], video.rate))

            def show(frame: FramePrediction) -> None:
                picture = outlined(frame, self._predictor.task, video.pixel_aspect)
                add_picture(np.asarray(picture), frame.time)
                best.add(frame, picture, self.result.findings)

            takers.append(show)
        if "masks" in self.drafts:
            add_mask = stack.enter_context(stack_writer(self.drafts["masks"]))
            takers.append(lambda frame: add_mask(frame.mask))
        if "probabilities" in self.drafts:
            add_maps = stack.enter_context(stack_writer(self.drafts["probabilities"]))
            takers.append(lambda frame: add_maps(frame.probabilities))
        return takers

    def _write_whole(self, whole: WholeClip) -> None:
        prediction = whole.prediction(self.result)
        mask = self._draft(io.mask_suffix(prediction.scan, self._nifti))
        self._predictor.save(prediction, mask, self._nifti)
        self.drafts |= dict.fromkeys(self._mask_columns, mask)
        if prediction.probabilities is not None:
            self.drafts["probabilities"] = self._draft(probabilities_suffix(prediction.scan))
            self._predictor.save_probabilities(prediction, self.drafts["probabilities"])
