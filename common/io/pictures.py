"""Photographs and video frames, through Pillow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from common.errors import DgsegError
from common.io.files import reading
from common.io.formats import picture_formats
from common.io.grid import describe
from common.io.picture_layers import deep_colour, has_deep_colour, main_page
from common.io.scan import Scan

MAX_PIXELS = 80_000_000


@dataclass(frozen=True)
class PictureHeader:
    """The EXIF orientation that was applied (1 is none), whether the file was JPEG-compressed, and what was mended."""

    orientation: int = 1
    lossy: bool = False
    notes: tuple[str, ...] = ()


def check_picture_size(shape: Sequence[int], name: object) -> None:
    if not 0 < math.prod(shape) <= MAX_PIXELS:
        raise DgsegError(f"{name} is {describe(shape)}; a picture has 1 to {MAX_PIXELS:,} pixels. Resize it.")


def open_picture(path: Path) -> tuple[Image.Image, PictureHeader]:
    """The upright picture in its own mode: images and labels both start here."""
    # Given a name, Pillow maps a grey TIFF into memory, and scrambles it if it has a quarter turn.
    with reading(path, "a picture"), path.open("rb") as file:
        try:
            image = Image.open(file, formats=picture_formats())
        except UnidentifiedImageError as error:
            raise DgsegError(
                f"{path} is damaged, or is not a {', '.join(picture_formats())} or DICOM picture. Export it as one."
            ) from error
        except Image.DecompressionBombError as error:
            raise DgsegError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Resize it.") from error
        with image:
            # Cameras put thumbnails after the picture, which Pillow then calls MPO.
            if image.format == "TIFF":
                image.seek(main_page(image, path))
            elif getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise DgsegError(f"{path} holds several pictures. Save one picture a file.")
            check_picture_size(image.size, path)
            is_deep = has_deep_colour(image, path)  # First, since looking for EXIF loads a PNG.
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            lossy = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
            header = PictureHeader(orientation if orientation in range(2, 9) else 1, lossy)
            if not is_deep:
                return ImageOps.exif_transpose(image), header
            colour, notes = to_bytes(deep_colour(path, image.tell(), orientation), path, is_colour=True)
            return Image.fromarray(colour), replace(header, notes=notes)


def read_picture(path: Path) -> Scan:
    image, header = open_picture(path)
    # Pillow's conversion clips deep pixels to white instead of scaling them.
    deep = image.mode.startswith(("I", "F"))
    with reading(path, "a picture"):
        array = np.asarray(image if deep else image.convert("RGB"))
    pixels, notes = to_rgb(array, path)
    notes += header.notes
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
    array, notes = to_bytes(array[..., : 3 if array.shape[2] >= 3 else 1], name, is_colour=array.shape[2] >= 3)
    return np.broadcast_to(np.moveaxis(array, 2, 0), (3, *array.shape[:2])).copy(), notes


def to_bytes(array: np.ndarray, name: object, *, is_colour: bool) -> tuple[np.ndarray, tuple[str, ...]]:
    """Cameras store 10, 12 or 14 bits in 16 without saying so: scale by the first depth that holds the values."""
    if array.dtype == np.uint8:
        return array, ()
    whites = (255, 1023, 4095, 16383, 65535) if array.dtype.kind in "ui" else (1, 255)
    low, high = float(array.min()), float(array.max())
    if not (low >= 0 and high <= whites[-1]):
        raise DgsegError(f"{name} has values from {low:g} to {high:g}. Give 8-bit or 16-bit pixels, or 0 to 1.")
    white = next(white for white in whites if high <= white)
    # The top eight bits give back an 8-bit picture, whether it was widened by shifting or by scaling.
    if is_colour and array.dtype.kind in "ui":
        scaled = (array >> (white.bit_length() - 8)).astype(np.uint8)
    else:
        scaled = np.rint(array * np.float32(255 / white)).astype(np.uint8)
    return scaled, (f"Its values were scaled to 8 bits, with {white} as white.",)
