"""From a stream of frames to a stream of predictions."""

import weakref
from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from common import io
from common.engines.prediction.candidates import DOUBTFUL, SURE
from common.engines.prediction.predictor import Assessment, Output, Prediction, Predictor
from common.engines.prediction.video import view
from common.engines.prediction.video.findings import FLICKER, Finding, FramePrediction, Tally
from common.engines.prediction.video.tracks import Mark, Marks, Track, Tracker, joint_box
from common.engines.prediction.workers import stream_in_threads
from common.errors import DgsegError
from common.io.video import Video

# Of an endoscope's picture, for a task that does not state the smallest part that it counts.
_LEAST_SHARE = 0.001


@dataclass(frozen=True)
class _Seen:
    """A frame as a picture, before the frames after it have shown which of its marks last."""

    time: float
    view: str
    output: Output
    suspicions: list[str]
    prediction: Prediction
    marks: Marks


class VideoPrediction:
    """Iterating segments a video, and gives each frame's prediction in turn. The rest holds for the frames so far.

    Example:
        >>> video = load_bundle("polyp").segment_video("clip.mp4")
        >>> counts = [frame.measurements["polyp_count"] for frame in video]
        >>> video.status, [(finding.first_time, finding.last_time) for finding in video.findings]
    """

    def __init__(self, predictor: Predictor, video: Video, *, probabilities: bool = False) -> None:
        if predictor.task.kind != "picture":
            raise DgsegError(f"{video.name} is a video, but this bundle takes a volume. Check the bundle.")
        self.video = video
        self.findings: list[Finding] = []
        self._predictor = predictor
        self._probabilities = probabilities
        self._is_endoscopy = any(getattr(step, "live_picture", False) for step in predictor.preprocessing.steps)
        counts = [described.measurements.get("count", {}) for described in predictor.task.described.values()]
        self._least_share = min(count.get("min_share", _LEAST_SHARE if self._is_endoscopy else 0) for count in counts)
        self._tally = Tally()
        self._findings: weakref.WeakKeyDictionary[Track, Finding] = weakref.WeakKeyDictionary()
        self._has_begun = False

    def __iter__(self) -> Generator[FramePrediction, None, None]:
        if self._has_begun:
            raise DgsegError(f"{self.video.name} has been read already. Call segment_video again.")
        self._has_begun = True
        return self._frames()

    @property
    def scan(self) -> io.Scan:
        """The video's name, header and notes, with no frames."""
        return io.Scan(np.empty((3, 0, 0, 0), np.uint8), None, self.video.name, self.video.header, self._notes)

    @property
    def frame_count(self) -> int:
        return self._tally.frames

    @property
    def measurements(self) -> dict[str, float | int | None]:
        return self._tally.measurements

    @property
    def assessment(self) -> dict[str, str | float | None]:
        return self._tally.assessment

    @property
    def doubts(self) -> tuple[str, ...]:
        if not self.frame_count:
            return ("No frame has been segmented yet.",)
        return (*(note for note in self.video.notes if isinstance(note, io.Doubt)), *self._tally.doubts(self.findings))

    @property
    def _notes(self) -> tuple[str, ...]:
        return (*self.video.notes, *self._tally.notes())

    @property
    def status(self) -> str:
        return "review" if self.doubts else "ok"

    @property
    def reason(self) -> str:
        nothing = [] if self.findings or self.doubts else ["Nothing was found, which does not rule out disease."]
        return " ".join(dict.fromkeys([*self.doubts, *self._notes, *nothing]))

    def _frames(self) -> Generator[FramePrediction, None, None]:
        self._predictor.require_weights()
        frames = view.with_steady_screen(self.video) if self._is_endoscopy else self.video
        tracker = Tracker(self.video.rate)
        waiting: deque[_Seen] = deque()
        with closing(stream_in_threads(self._see, self._predictor, frames)) as seen_frames:
            for number, seen in enumerate(seen_frames):
                tracker.follow(number, seen.marks.parts)
                waiting.append(seen)
                if len(waiting) == tracker.window:
                    yield self._settle(waiting.popleft())
        if self.frame_count + len(waiting) < tracker.needed and any(seen.marks.parts for seen in waiting):
            tracker.accept_all()
            self.video.note(io.Doubt("It is too short to tell a finding from flicker, so every mark was kept."))
        while waiting:
            yield self._settle(waiting.popleft())

    def _see(self, predictor: Predictor, timed: tuple[float, io.Scan]) -> _Seen:
        time, frame = timed
        output, assessment, suspicions = predictor.assess(frame, probabilities=self._probabilities)
        novelty, calibration = assessment.get("novelty"), predictor.calibration
        strangeness = float(novelty) / calibration.novelty_limit if calibration and novelty is not None else None
        shown = view.view_of(frame, is_endoscopy=self._is_endoscopy, strangeness=strangeness)
        is_judged = shown in (view.CLEAR, view.BLURRED)
        if not is_judged:
            output, assessment = _reduced_to(np.zeros_like(output.classes), output, assessment)
            suspicions = []
        prediction = predictor.judge(frame, output, assessment, suspicions)
        if not is_judged:
            prediction = replace(prediction, measurements=dict.fromkeys(prediction.measurements))
        options = {"least_share": self._least_share, "is_endoscopy": self._is_endoscopy}
        return _Seen(
            time, shown, output, suspicions, prediction, Marks(prediction.mask, frame, predictor.task, **options)
        )

    def _settle(self, seen: _Seen) -> FramePrediction:
        prediction = seen.prediction
        classes = seen.marks.lasting(prediction.mask)
        if classes is not prediction.mask:
            output, assessment = _reduced_to(classes, seen.output, prediction.assessment)
            prediction = self._predictor.judge(prediction.scan, output, assessment, seen.suspicions)
        doubts = [view.DOUBTS[seen.view]] if seen.view in view.DOUBTS else []
        if not all(mark.lasts for mark in seen.marks.parts):
            doubts.append(FLICKER)
        shown: dict[int, list[Mark]] = {}
        for mark in seen.marks.parts:
            if mark.track and mark.lasts:
                shown.setdefault(self._finding_of(mark.track, mark.structure, seen.time).number, []).append(mark)
        frame = FramePrediction(
            **vars(replace(prediction, doubts=(*doubts, *prediction.doubts))),
            number=self.frame_count,
            time=seen.time,
            view=seen.view,
            findings={number: _pixels(marks, classes.shape) for number, marks in sorted(shown.items())},
        )
        for number, marks in shown.items():
            self.findings[number - 1].add(frame, sum(mark.size for mark in marks))
        self._tally.add(frame)
        return frame

    def _finding_of(self, track: Track, structure: str, time: float) -> Finding:
        if track not in self._findings:
            self.findings.append(Finding(len(self.findings) + 1, structure, self.frame_count, time))
            self._findings[track] = self.findings[-1]
        return self._findings[track]


def _reduced_to(classes: np.ndarray, output: Output, assessment: Assessment) -> tuple[Output, Assessment]:
    """With only ``classes`` left of the mask, and without what was said of the marks that are gone."""
    if classes.any():
        # The centre of a curved candidate may lie outside the mask.
        candidates = tuple(one for one in output.candidates if classes[one.centre] or not output.classes[one.centre])
    else:
        candidates, assessment = (), assessment | {"expected_dice": None}
    is_doubtful = any(one.confidence < SURE for one in candidates)
    doubts = [doubt for doubt in output.doubts if is_doubtful or doubt != DOUBTFUL]
    return replace(output, classes=classes, doubts=doubts, candidates=candidates), assessment


def _pixels(marks: list[Mark], shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    top, left, bottom, right = np.rint(joint_box([mark.box for mark in marks]) * (shape * 2)).astype(int).tolist()
    return left, top, right, bottom
