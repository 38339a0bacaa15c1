"""Frames with their outlines, for the video and for the sheet of best frames."""

import math
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from common.data import Task
from common.engines.prediction.video.findings import Finding, FramePrediction
from common.engines.prediction.video.view import CLEAR
from common.io.description import colour_of
from common.regions import extent, select
from common.transforms.resize import resize

_LONGEST_SIDE, _PANEL_SIDE = 640, 320
_LINE = 2
_PANELS_A_ROW, _MOST_PANELS = 4, 48
_FONT = ImageFont.load_default(16)


def outlined(frame: FramePrediction, task: Task, pixel_aspect: float) -> Image.Image:
    """A frame as a player shows it, at most 640 pixels across and with even sides."""
    rows, columns = frame.mask.shape
    scale = min(_LONGEST_SIDE / max(rows, columns * pixel_aspect), 1)
    height, width = (max(2 * round(scale * side / 2), 2) for side in (rows, columns * pixel_aspect))
    pixels = resize(frame.scan.pixels, (height, width)).round_().byte().numpy()
    picture = Image.merge("RGB", [Image.fromarray(plane) for plane in pixels])
    if frame.findings:
        classes = np.asarray(Image.fromarray(frame.mask).resize(picture.size, Image.Resampling.NEAREST))
        for number, (structure, members) in enumerate(task.structures.items()):
            _draw_edge(picture, select(classes, members), colour_of(structure, number, task.described))
    for number, (left, top, _, _) in frame.findings.items():
        _write(picture, (left * width / columns, max(top * height / rows - 20, 0)), str(number))
    if frame.view != CLEAR:
        _write(picture, (6, 4), frame.view.replace("_", " "))
    return picture


def _draw_edge(picture: Image.Image, region: np.ndarray, colour: tuple[int, ...]) -> None:
    rows, columns = extent(region, 0), extent(region, 1)
    inside = region[rows, columns]
    if inside.size:
        padded, far = np.pad(inside, _LINE), 2 * _LINE
        core = padded[far:, _LINE:-_LINE] & padded[:-far, _LINE:-_LINE]
        core &= padded[_LINE:-_LINE, far:] & padded[_LINE:-_LINE, :-far]
        picture.paste(colour, (columns.start, rows.start), Image.fromarray(inside & ~core))


def _write(picture: Image.Image, place: tuple[float, float], text: str) -> None:
    ImageDraw.Draw(picture).text(place, text, "white", _FONT, stroke_width=1, stroke_fill="black")


class BestFrames:
    """Keeps a small picture of each finding's best frame so far, and of the first clear frame."""

    def __init__(self) -> None:
        self._panels: dict[int, bytes] = {}
        self._first: Image.Image | None = None
        self._is_first_clear = False

    def add(self, frame: FramePrediction, picture: Image.Image, findings: Sequence[Finding]) -> None:
        if self._first is None or (frame.view == CLEAR and not self._is_first_clear):
            self._first, self._is_first_clear = _panel(picture), frame.view == CLEAR
        for number in frame.findings:
            if findings[number - 1].best_frame == frame.number:
                panel, (minutes, seconds) = _panel(picture), divmod(round(frame.time, 1), 60)
                _write(panel, (6, panel.height - 22), f"Finding {number} at {minutes:.0f}:{seconds:04.1f}")
                panel.save(file := BytesIO(), "JPEG", quality=90)
                self._panels[number] = file.getvalue()

    def sheet(self, findings: Sequence[Finding]) -> Image.Image:
        """The findings that were seen longest, in their order. With none, the first clear frame."""
        assert self._first
        longest = sorted(findings, key=lambda finding: -finding.frames_seen)[:_MOST_PANELS]
        panels = [Image.open(BytesIO(self._panels[number])) for number in sorted(each.number for each in longest)]
        if not panels:
            return self._first
        width, height = np.max([panel.size for panel in panels], axis=0).tolist()
        across = min(len(panels), _PANELS_A_ROW)
        sheet = Image.new("RGB", (width * across, height * math.ceil(len(panels) / across)))
        for place, panel in enumerate(panels):
            sheet.paste(panel, (place % across * width, place // across * height))
        return sheet


def _panel(picture: Image.Image) -> Image.Image:
    panel = picture.copy()
    panel.thumbnail((_PANEL_SIDE, _PANEL_SIDE), Image.Resampling.BILINEAR)
    return panel
