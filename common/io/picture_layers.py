"""What Pillow leaves to its caller: which page of a TIFF is the picture, and the low bytes of 16-bit colour."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from common.errors import DgsegError

_TAG = ExifTags.Base
_REDUCED_OR_MASK = 0b101  # bits of a TIFF page's NewSubfileType
_THUMBNAIL_PIXELS = 256
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def main_page(tiff: Any, path: Path) -> int:
    """The index of the one page that is not a thumbnail or a reduced copy."""
    sequence: Any = ImageSequence.Iterator(tiff)
    pages = [
        (page.size, bool(page.tag_v2.get(_TAG.NewSubfileType, 0) & _REDUCED_OR_MASK), _TAG.SubIFDs in page.tag_v2)
        for page in sequence
    ]
    main = max(range(len(pages)), key=lambda index: (math.prod(pages[index][0]), not pages[index][1]))
    size, is_marked, has_nested_pages = pages.pop(main)
    if is_marked and has_nested_pages:
        raise DgsegError(f"{path} shows only a thumbnail, as a camera's raw file does. Export the picture as PNG.")
    if not all(is_marked or _is_reduction(other, size) for other, is_marked, _ in pages):
        raise DgsegError(f"{path} holds several pictures. Save one picture a file.")
    return main


def _is_reduction(size: tuple[int, int], whole: tuple[int, int]) -> bool:
    across, down = size[0] / whole[0], size[1] / whole[1]
    return max(across, down) < 0.51 and (math.isclose(across, down, rel_tol=0.1) or max(size) <= _THUMBNAIL_PIXELS)


def has_deep_colour(image: Any, path: Path) -> bool:
    """Whether a picture that is not yet loaded has 16 bits a colour, of which Pillow would keep the high 8."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(image.tag_v2.get(_TAG.BitsPerSample, (8,))[0] == 16)
    if image.format == "JPEG2000":
        import openjpeg

        return bool(openjpeg.get_parameters(path.read_bytes())["precision"] == 16)
    if image.format == "PPM":
        return bool(image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] == 65535)
    return image.format == "PNG" and ";16" in image.tile[0].args


def deep_colour(path: Path, page: int, orientation: int) -> np.ndarray:
    """Upright uint16 (rows, columns, 3)."""
    with Image.open(path) as image:
        if image.format == "JPEG2000":
            import openjpeg

            return np.asarray(openjpeg.decode(path.read_bytes()))[..., :3]
        if image.format == "PPM":
            shape = (image.height, image.width, 3)
            return np.fromfile(path, ">u2", math.prod(shape), offset=image.tile[0].offset).reshape(shape)
        image.seek(page)
        is_planar = getattr(image, "tag_v2", {}).get(_TAG.PlanarConfiguration) == 2
    if is_planar:  # Pillow does not let its unpacking of separate planes be chosen.
        import tifffile

        return np.dstack([turn_upright(plane, orientation) for plane in tifffile.imread(path, key=page)[:3]])
    high, low = (_one_byte(path, page, is_low) for is_low in (False, True))
    return high.astype(np.uint16) << 8 | low


def _one_byte(path: Path, page: int, is_low: bool) -> np.ndarray:
    """Told that the bytes are in the other order, Pillow's decoders keep the low one."""
    with path.open("rb") as file, Image.open(file) as image:
        image.seek(page)
        stored: Any = image.tile[0].args
        mode = stored if isinstance(stored, str) else stored[0]
        bands = [0, 1, 2]
        if mode == "LA;16B":  # Grey with alpha has no other order, but its four bytes read as four bands.
            mode, bands = "RGBA", [int(is_low)] * 3
        elif is_low:
            mode = mode[:-1] + _OTHER_ORDER[mode[-1]]
        tiles: list[Any] = image.tile
        image.tile = [tile._replace(args=mode if isinstance(stored, str) else (mode, *tile.args[1:])) for tile in tiles]
        return np.asarray(ImageOps.exif_transpose(image))[..., bands]


def turn_upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an array that was stored without one."""
    image = Image.fromarray(values)
    image.getexif()[_TAG.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(image))
