"""What is known of a frame, of a finding, and of all the frames so far."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from common.engines.prediction.predictor import Prediction
from common.engines.prediction.video.view import BLURRED, CLEAR, DARK, OUT_OF_BODY
from common.io.findings import INTERVAL_ENDS

Box = tuple[int, int, int, int]

FLICKER = "A mark was left out, as it did not last."
FINDING_COLUMNS = (
    *("finding", "structure", "first_time", "last_time", "best_time", "first_frame", "last_frame", "best_frame"),
    *("frames_seen", "left", "top", "right", "bottom", "status", "reason"),
)
_VIEWS = {BLURRED: "blurred", DARK: "too dark", OUT_OF_BODY: "outside the body"}


@dataclass(frozen=True, kw_only=True)
class FramePrediction(Prediction):
    """A frame's prediction, without the marks that did not last.

    Attributes:
        number: counted from 0.
        time: in seconds from the first frame.
        view: ``clear``, ``blurred``, ``dark`` or ``out_of_body``.
        findings: under the number of each finding that it shows, its left, top, right and bottom in pixels.
    """

    number: int
    time: float
    view: str
    findings: dict[int, Box]

    def row(self) -> dict[str, Any]:
        cells = {"frame": self.number, "time": round(self.time, 4), **self.measurements, "status": self.status}
        cells |= {"reason": self.reason, "view": self.view, "findings": " ".join(map(str, self.findings))}
        return cells | self.assessment


@dataclass
class Finding:
    """Something that stayed in sight, with its ``box`` in its best frame. It is ``ok`` if most of its frames are."""

    number: int
    structure: str
    first_frame: int
    first_time: float
    last_frame: int = 0
    last_time: float = 0.0
    frames_seen: int = 0
    best_frame: int = 0
    best_time: float = 0.0
    box: Box = (0, 0, 0, 0)
    status: str = "review"
    reason: str = ""
    _doubted: int = field(default=0, repr=False)
    _example: str = field(default="", repr=False)
    _merit: tuple[Any, ...] = field(default=(), repr=False)

    def add(self, frame: FramePrediction, size: float) -> None:
        self.last_frame, self.last_time = frame.number, frame.time
        self.frames_seen += 1
        # Another mark's flicker says nothing of this one.
        doubts = [doubt for doubt in frame.doubts if doubt != FLICKER]
        merit = (not doubts, frame.view == CLEAR, frame.assessment.get("expected_dice") or 0, size)
        if merit > self._merit:
            self._merit, self.best_frame, self.best_time = merit, frame.number, frame.time
            self.box = frame.findings[self.number]
        if doubts:
            self._doubted += 1
            self._example = self._example or f"Frame {frame.number}: {' '.join(doubts)}"
        doubt = _if_most(self._doubted, self.frames_seen, self._example)
        self.status, self.reason = "review" if doubt else "ok", doubt

    def row(self) -> dict[str, Any]:
        cells = {name: round(value, 4) if name.endswith("_time") else value for name, value in vars(self).items()}
        return cells | dict(zip(("finding", "left", "top", "right", "bottom"), (self.number, *self.box), strict=True))


def _if_most(doubted: int, frames: int, example: str) -> str:
    return f"Frames that need review: {doubted} of {frames}. {example}" if doubted > frames / 2 else ""


class Tally:
    """Figures over frames, in a memory that does not grow with them.

    Attributes:
        measurements: the largest value in any frame.
    """

    def __init__(self) -> None:
        self.frames = 0
        self.measurements: dict[str, float | int | None] = {}
        self._views: Counter[str] = Counter()
        self._flickers = self._reviews = 0
        self._example: dict[bool, str] = {}
        self._intervals: dict[str, str | float | None] = {}
        self._totals: dict[str, tuple[float, int]] = {}
        self._words: dict[str, Counter[str]] = {}

    def add(self, frame: FramePrediction) -> None:
        self.frames += 1
        self._views[frame.view] += 1
        self._flickers += FLICKER in frame.doubts
        if frame.doubts:
            self._reviews += 1
            self._example.setdefault(frame.view == CLEAR, f"Frame {frame.number}: {' '.join(frame.doubts)}")
        for column, value in frame.measurements.items():
            largest = self.measurements.get(column)
            if largest is None or (value is not None and value > largest):
                self.measurements[column] = value
                ends = [f"{column}_{end}" for end in INTERVAL_ENDS]
                self._intervals |= {end: frame.assessment[end] for end in ends if end in frame.assessment}
        for column, figure in frame.assessment.items():
            words = self._words.setdefault(column, Counter())
            if frame.view != CLEAR or figure is None:
                continue
            if isinstance(figure, str):
                words[figure] += 1
            else:
                total, count = self._totals.get(column, (0.0, 0))
                self._totals[column] = total + figure, count + 1

    @property
    def assessment(self) -> dict[str, str | float | None]:
        """Over the clear frames, the mean of each figure and the most common of each word.

        A measurement's interval is that of the frame which gave the measurement.
        """
        words = {column: max(counts, key=counts.__getitem__, default=None) for column, counts in self._words.items()}
        means = {column: total / count for column, (total, count) in self._totals.items()}
        return {**words, **means, **self._intervals}

    def doubts(self, findings: Sequence[Finding]) -> list[str]:
        doubts = []
        if unsure := sum(finding.status != "ok" for finding in findings):
            doubts.append(f"Findings that need review: {unsure} of {len(findings)}.")
        if doubt := _if_most(self._reviews, self.frames, self._example.get(True) or self._example.get(False, "")):
            doubts.append(doubt)
        return doubts

    def notes(self) -> list[str]:
        counts = {words: self._views[view] for view, words in _VIEWS.items()} | {"with flicker": self._flickers}
        listed = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
        return [f"Of {self.frames} frames: {listed}."] if listed else []
