"""Writing a case's flag and measurements below a picture of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from common.io.findings import RESEARCH_ONLY, REVIEW, Findings

Colour = tuple[int, ...]
Phrase = tuple[str, Colour]

WHITE, GREY, REVIEW_COLOUR = (255, 255, 255), (190, 190, 190), (190, 0, 0)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, as Pillow's own has few letters beyond English. Importing Matplotlib would take long."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf", size)


def write_on(picture: Image.Image, place: tuple[float, float], text: str, size: int, anchor: str = "la") -> None:
    ImageDraw.Draw(picture).text(place, text, WHITE, font(size), anchor, stroke_width=1, stroke_fill="black")


def caption(
    findings: Findings, colours: Mapping[str, Colour], width: int, size: int, *, details: Sequence[str] = ()
) -> Image.Image:
    """A band with the flag, and then the structures in their colours, the measurements and any ``details``.

    Args:
        size: of the letters, in pixels.
    """
    band = [(f"{REVIEW}: {RESEARCH_ONLY}" if findings.needs_review else RESEARCH_ONLY.capitalize(), WHITE)]
    legend = [(f"■ {name}  ", colour) for name, colour in colours.items()]
    texts = map(findings.text, findings.measurements)
    paragraphs: list[Sequence[Phrase]] = [band, legend + [(f"{text}  ", WHITE) for text in texts if text]]
    paragraphs += [[(word, GREY) for word in detail.split()] for detail in details]
    margin, pitch = size // 2, round(1.5 * size)
    lines = [line for paragraph in paragraphs for line in _wrapped(paragraph, width - 2 * margin, size)]
    picture = Image.new("RGB", (width, pitch * len(lines) + margin // 2))
    picture.paste(REVIEW_COLOUR if findings.needs_review else (60, 60, 60), (0, 0, width, pitch))
    for number, line in enumerate(lines):
        for left, (text, colour) in line:
            ImageDraw.Draw(picture).text((margin + left, (number + 0.5) * pitch), text, colour, font(size), "lm")
    return picture


def _wrapped(phrases: Sequence[Phrase], width: int, size: int) -> list[list[tuple[float, Phrase]]]:
    """Lines of phrases, each with its distance from the left. One that is too long for a line is split into words."""
    lines: list[list[tuple[float, Phrase]]] = []
    left = 0.0
    for phrase, colour in phrases:
        for text in [phrase] if font(size).getlength(phrase) <= width else phrase.split():
            if not lines or left + font(size).getlength(text.rstrip()) > width:
                lines.append([])
                left = 0
            lines[-1].append((left, (text, colour)))
            left += font(size).getlength(f"{text} ")
    return lines


def stacked(picture: Image.Image, below: Image.Image) -> Image.Image:
    whole = Image.new("RGB", (below.width, picture.height + below.height))
    whole.paste(picture, ((below.width - picture.width) // 2, 0))
    whole.paste(below, (0, picture.height))
    return whole
