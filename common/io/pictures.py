"""Photographs and video frames, through Pillow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from common.errors import DgsegError
from common.io.files import reading
from common.io.grid import describe
from common.io.scan import Scan

MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")


@dataclass(frozen=True)
class PictureHeader:
    """The EXIF orientation that was applied (1 is none), and whether the file was JPEG-compressed."""

    orientation: int = 1
    lossy: bool = False


def check_picture_size(shape: Sequence[int], name: object) -> None:
    if not 0 < math.prod(shape) <= MAX_PIXELS:
        raise DgsegError(f"{name} is {describe(shape)}; a picture has 1 to {MAX_PIXELS:,} pixels. Resize it.")


def open_picture(path: Path) -> tuple[Image.Image, PictureHeader]:
    """The upright picture in its own mode: images and labels both start here."""
    # Given a name, Pillow maps a grey TIFF into memory, and scrambles it if it has a quarter turn.
    with reading(path, "a picture"), path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise DgsegError(
                f"{path} is damaged, or is not a {', '.join(_FORMATS)} or DICOM picture. Export it as one."
            ) from error
        except Image.DecompressionBombError as error:
            raise DgsegError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Resize it.") from error
        with image:
            check_picture_size(image.size, path)
            # Cameras put thumbnails after the picture, which Pillow then calls MPO.
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise DgsegError(f"{path} holds several pictures. Save one picture a file.")
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            lossy = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
            header = PictureHeader(orientation if orientation in range(2, 9) else 1, lossy)
            return ImageOps.exif_transpose(image), header


def turn_upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an array that was stored without one."""
    image = Image.fromarray(values)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(image))


def read_picture(path: Path) -> Scan:
    image, header = open_picture(path)
    # Pillow's conversion clips deep pixels to white instead of scaling them.
    deep = image.mode.startswith(("I", "F"))
    with reading(path, "a picture"):
        array = np.asarray(image if deep else image.convert("RGB"))
    pixels, notes = to_rgb(array, path)
    if header.orientation != 1:
        notes += ("It was turned upright by its EXIF orientation, and its mask is upright.",)
    return Scan(pixels, None, str(path), header, notes)


def to_rgb(array: np.ndarray, name: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """(rows, columns[, channels]) of any depth as uint8 (3, rows, columns), with notes."""
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 2, 3, 4):
        raise DgsegError(f"{name} is {describe(array.shape)}. Give a picture as (rows, columns[, channels]).")
    check_picture_size(array.shape[:2], name)
    array, notes = to_bytes(array[..., : 3 if array.shape[2] >= 3 else 1], name)
    return np.broadcast_to(np.moveaxis(array, 2, 0), (3, *array.shape[:2])).copy(), notes


def to_bytes(array: np.ndarray, name: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """Cameras store 10 or 12 bits in 16 without saying so: scale by the first depth that holds the values."""
    if array.dtype == np.uint8:
        return array, ()
    whites = (255, 1023, 4095, 65535) if array.dtype.kind in "ui" else (1, 255)
    low, high = float(array.min()), float(array.max())
    if not (low >= 0 and high <= whites[-1]):
        raise DgsegError(f"{name} has values from {low:g} to {high:g}. Give 8-bit or 16-bit pixels, or 0 to 1.")
    white = next(white for white in whites if high <= white)
    scaled = np.rint(array * np.float32(255 / white)).astype(np.uint8)
    return scaled, (f"Its values were scaled to 8 bits, with {white} as white.",)
