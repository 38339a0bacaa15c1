"""Telling a file's format by its content. The extension decides only for a file that is damaged."""

from __future__ import annotations

import re
import zlib
from contextlib import suppress
from pathlib import Path

from PIL import Image

from common.io.files import (
    NIFTI_SUFFIXES,
    PICTURE_SUFFIXES,
    VIDEO_SUFFIXES,
    claims_dicom,
    has_suffix,
)

VOLUME_FORMATS = ("nifti", "nrrd", "metaimage")
PICTURE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
GZIP = b"\x1f\x8b"
_SIGNATURES = {
    "nifti": rb"(?s).{344}n\+1\0|.{4}n\+2\0",
    "nrrd": rb"NRRD000\d",
    "metaimage": rb"ObjectType *= *Image|NDims *=",
    "picture": rb"(?s).{4}ftyp(avif|hei[cx]|mif1)",
    "video": rb"(?s).{4}ftyp|RIFF.{4}AVI |\x1a\x45\xdf\xa3|\0\0\x01[\xb3\xba]|\x30\x26\xb2\x75",
}
_SUFFIXES = {
    "nifti": NIFTI_SUFFIXES,
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
    "picture": PICTURE_SUFFIXES,
    "video": VIDEO_SUFFIXES,
}


def file_format(path: Path) -> str | None:
    """One of ``VOLUME_FORMATS``, "dicom", "picture" or "video"; None for a file that is no image."""
    if claims_dicom(path):
        return None if path.name.upper() == "DICOMDIR" else "dicom"
    start = first_bytes(path)
    for name, signature in _SIGNATURES.items():
        if re.match(signature, start):
            return name
    named = next((name for name, suffixes in _SUFFIXES.items() if has_suffix(path, suffixes)), None)
    return "picture" if named != "picture" and start and _is_picture(path) else named


def first_bytes(path: Path) -> bytes:
    """The start of a file, or of what it holds if it is gzipped. Nothing if it cannot be read."""
    with suppress(OSError, zlib.error):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4096)
            return zlib.decompressobj(wbits=31).decompress(start, 4096) if start.startswith(GZIP) else start
    return b""


def picture_formats() -> list[str]:
    """Those that this build of Pillow reads."""
    Image.init()
    return [name for name in PICTURE_FORMATS if name in Image.OPEN]


def _is_picture(path: Path) -> bool:
    try:
        with Image.open(path, formats=picture_formats()):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Each of Pillow's readers has its own way to say no.
        return False
