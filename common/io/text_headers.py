"""The text headers of NRRD and MetaImage, for what SimpleITK does not tell."""

from __future__ import annotations

import os
import re
from pathlib import Path

from common.io.files import has_suffix

_MOST_HEADER_BYTES = 2**20
_DATA_FILE = re.compile(r"^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.*?)\s*$", re.IGNORECASE | re.MULTILINE)
_NRRD_SPACE = r"^space: *(right|left|ras|las|lps)"
# RAI is MetaImage's name for the axes that ITK assumes.
_METAIMAGE_AXES = r"^\s*((TransformMatrix|Orientation|Rotation)\s*=|AnatomicalOrientation\s*=\s*RAI)"


def _header(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_MOST_HEADER_BYTES)
    end = re.search(rb"\n\r?\n" if start.startswith(b"NRRD") else rb"(?i)ElementDataFile\s*=\s*LOCAL", start)
    return os.fsdecode(start[: end.end() if end else None])


def states_orientation(path: Path) -> bool:
    """Whether a header places its axes in the patient. ITK makes up what it lacks."""
    text = _header(path)
    needed = (_NRRD_SPACE, r"^space directions:") if text.startswith("NRRD") else (_METAIMAGE_AXES,)
    return all(re.search(field, text, re.IGNORECASE | re.MULTILINE) for field in needed)


def names_segments(path: Path) -> bool:
    """Whether an NRRD header names its segments, as 3D Slicer's do."""
    return re.search(r"^Segment\d+_Name:=", _header(path), re.MULTILINE) is not None


def detached_voxels(header: Path) -> list[Path]:
    """The files that hold a header's voxels: one, a list, or a pattern with its range of numbers."""
    if has_suffix(header, (".hdr",)):
        return [file for suffix in (".img", ".IMG", ".img.gz") if (file := header.with_suffix(suffix)).is_file()]
    if not has_suffix(header, (".mhd", ".nhdr", ".mha", ".nrrd")) or not os.access(header, os.R_OK):
        return []
    text = _header(header)
    found = _DATA_FILE.search(text)
    if not found or found[1].upper() in ("", "LOCAL"):
        return []
    names = [found[1]]
    if found[1].split()[0] == "LIST":
        names = [line.strip() for line in text[found.end() :].splitlines() if line.strip()]
    elif pattern := re.fullmatch(
        r"([^%]*%\d{0,2}d[^%\s]*)\s+(-?\d{1,5})\s+(-?\d{1,5})\s+(-?[1-9]\d*)(\s+\d+)?", found[1]
    ):
        first, last, step = map(int, pattern.group(2, 3, 4))
        names = [pattern[1] % number for number in range(first, last + (1 if step > 0 else -1), step)]
    return [header.parent / name for name in names]
