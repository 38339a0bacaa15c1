"""A DICOM file or folder to a Scan: decoding frames and giving them their true values."""

from __future__ import annotations

import filecmp
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels

from common.errors import DgsegError, UnsuitableError
from common.io.dicom.choice import choose_series
from common.io.dicom.headers import DicomHeader, Frame, read_frames, study_of
from common.io.dicom.series import Series
from common.io.dicom.stack import stack
from common.io.dicom.suitability import patient_doubts
from common.io.files import claims_dicom, is_out_of_reach, may_be_slice, reading, walk
from common.io.grid import MAX_VOXELS, check_affine, describe, volume_shape
from common.io.notes import Doubt
from common.io.pictures import check_picture_size, to_bytes
from common.io.scan import Scan
from common.io.series_rule import SeriesRule

MAX_CLIP_PIXELS = 2**30
_IDENTITY = ("SeriesInstanceUID", "SOPInstanceUID", "ImagePositionPatient")
# pydicom tries GDCM first, which is the least strict about damaged data; it is left with lossless JPEG.
DECODERS = {
    uid.JPEGBaseline8Bit: "pillow",
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}


def read_dicom(
    path: Path, kind: str, *, channels: Sequence[str] | None, rule: SeriesRule, series: str | int | None
) -> Scan:
    entries = list(walk(path, lenient=True)) if path.is_dir() else [path]
    lost = set(filter(is_out_of_reach, entries)) if path.is_dir() else set()
    frames, copies = _without_copies([read_frames(file) for file in entries if file not in lost and claims_dicom(file)])
    if not frames:
        raise DgsegError(f"{path} holds no DICOM image. Give an image file or the folder of a series.")
    if kind != "picture" and channels is not None and len(channels) > 1:
        raise DgsegError(
            f"{path} is DICOM, but this bundle takes {len(channels)} channels ({', '.join(channels)}), which are not "
            "read from DICOM. Convert the series to NIfTI, in that order, as CASE_0000, CASE_0001 and so on."
        )
    with reading(path, "DICOM"):
        if kind == "picture":
            scan = _picture(frames, path)
            notes: tuple[str, ...] = patient_doubts(Series(frames), rule) + _check_copies(frames, copies)
        else:
            frames, notes = choose_series(frames, kind, path, rule=rule, asked=series)
            notes += _check_copies(frames, copies) + _lost_slices(frames, lost)
            scan = _volume(frames, path)
    return replace(scan, notes=notes + scan.notes)


def _without_copies(files: list[list[Frame]]) -> tuple[list[Frame], list[tuple[list[Frame], list[Frame]]]]:
    """Each image's frames once, and each (original, copy) of those that were sent twice."""
    originals: dict[object, list[Frame]] = {}
    copies = []
    for frames in filter(None, files):
        first = frames[0]
        # With the position, since careless de-identification gives every slice one UID.
        with reading(first.path, "DICOM"):
            identity = tuple(str(first.get(key)) for key in _IDENTITY)
        original = originals.setdefault((study_of(first), identity) if first.get("SOPInstanceUID") else first, frames)
        if original is not frames:
            copies.append((original, frames))
    return [frame for frames in originals.values() for frame in frames], copies


def _check_copies(taken: list[Frame], copies: list[tuple[list[Frame], list[Frame]]]) -> tuple[str, ...]:
    paths = {frame.path for frame in taken}
    copies = [(original, copy) for original, copy in copies if original[0].path in paths]
    for original, copy in copies:
        one, other = original[0].path, copy[0].path
        if not filecmp.cmp(one, other, shallow=False) and not np.array_equal(_values(original), _values(copy)):
            raise DgsegError(f"{one} and {other} are duplicates by their UID, but differ in their pixels. Keep one.")
    return (f"{len(copies)} of its files came twice, with the same pixels, and were used once.",) if copies else ()


def _values(frames: list[Frame]) -> np.ndarray:
    first = frames[0].dataset
    shape = (len(frames), first.Rows, first.Columns, *([3] if first.get("SamplesPerPixel") == 3 else []))
    if math.prod(shape) > MAX_VOXELS:
        raise DgsegError(f"{frames[0].path} is {describe(shape)}, over the limit of {MAX_VOXELS:,} voxels. Crop it.")
    values = np.empty(shape, np.float32)
    _decode(frames, _true_values, values)
    return values


def _lost_slices(frames: list[Frame], lost: set[Path]) -> tuple[str, ...]:
    """A gap shows a missing slice, but not one from either end."""
    folders = {frame.path.parent for frame in frames if frame.count == 1}
    if any(link.parent in folders and may_be_slice(link) for link in lost):
        return (Doubt("A dead link lies among its slices and is named like them, so a slice may be missing."),)
    return ()


def _volume(frames: list[Frame], path: Path) -> Scan:
    frames, affine, notes = stack(frames, path)
    first = frames[0].dataset
    if not first.PhotometricInterpretation.startswith("MONOCHROME"):
        raise DgsegError(f"{frames[0]} is in colour, as a screen capture is. Give the original series.")
    shape = volume_shape((first.Columns, first.Rows, len(frames)), path)
    check_affine(affine, shape, path)
    voxels = np.empty(shape[::-1], np.float32)
    _decode(frames, _true_values, voxels)
    return Scan(voxels.T[None], affine, str(path), DicomHeader(tuple(frames)), notes)


def _true_values(stored: np.ndarray, frame: Frame) -> np.ndarray:
    # Hounsfield units stay what they are, however a viewer is told to show them.
    if frame.get("Modality") != "CT":
        stored = _bright_is_high(stored, frame.dataset)
    if frame.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, frame.dataset)
    slope, intercept = float(frame.get("RescaleSlope", 1)), float(frame.get("RescaleIntercept", 0))
    # The usual case is exact in float32, which is several times faster.
    return stored + np.float32(intercept) if slope == 1 and intercept.is_integer() else stored * slope + intercept


def _bright_is_high(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    if dataset.PhotometricInterpretation != "MONOCHROME1":
        return stored
    return (-1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1) - stored


def _picture(frames: list[Frame], path: Path) -> Scan:
    first = frames[0].dataset
    if not frames[0].is_photograph:
        raise UnsuitableError(f"{path} is {first.Modality}, but this bundle takes a photograph. Check the bundle.")
    if len(frames) > frames[0].count:
        raise DgsegError(f"{path} holds several DICOM pictures. Give them as files, one a case.")
    shape = (len(frames), first.Rows, first.Columns)
    check_picture_size(shape[1:], path)
    if not fits_in_memory(frames):
        raise DgsegError(
            f"{path} is {describe(shape)}, over {MAX_CLIP_PIXELS:,} pixels. Export a shorter clip, or give the file "
            "to `dgseg predict`, which reads a clip of any length."
        )
    if is_mpeg(frames[0]):
        from common.io.dicom.clips import read_mpeg

        return read_mpeg(DicomHeader(tuple(frames)), str(path))
    planes = np.empty((3, *shape), np.uint8 if first.BitsAllocated <= 8 else np.int32)
    _decode(frames, colours, planes.swapaxes(0, 1))
    pixels, notes = to_bytes(planes, path, is_colour=first.get("SamplesPerPixel") == 3)
    return Scan(pixels if len(frames) > 1 else pixels[:, 0], None, str(path), DicomHeader(tuple(frames)), notes)


def colours(stored: np.ndarray, frame: Frame) -> np.ndarray:
    """Channels first, or one grey plane. pydicom has already turned YBR into RGB."""
    if frame.dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, frame.dataset)[..., :3]
        if stored.itemsize == 2 and stored.max() > 255:  # 8-bit palettes are also stored in 16-bit words
            stored = stored >> 8
    return np.moveaxis(stored, 2, 0) if stored.ndim == 3 else _bright_is_high(stored, frame.dataset)


def is_mpeg(frame: Frame) -> bool:
    """Whether its file holds one stream of MPEG or HEVC video."""
    return frame.dataset.file_meta.get("TransferSyntaxUID") in uid.MPEGTransferSyntaxes


def fits_in_memory(clip: Sequence[Frame]) -> bool:
    return len(clip) * clip[0].dataset.Rows * clip[0].dataset.Columns <= MAX_CLIP_PIXELS


def _decode(frames: list[Frame], convert: Callable[[np.ndarray, Frame], np.ndarray], out: np.ndarray) -> None:
    """Fill ``out[i]`` from ``frames[i]``, holding one file and one decoded frame at a time."""
    places: dict[Path, dict[int, int]] = defaultdict(dict)
    for place, frame in enumerate(frames):
        places[frame.path][frame.index] = place
    for path, wanted in places.items():
        with reading(path, "DICOM"):
            dataset = dcmread(path, force=True)
            if "TransferSyntaxUID" not in dataset.file_meta:  # a bare data set, as old archives keep them
                implicit, _ = dataset.original_encoding
                bare = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
                dataset.file_meta.TransferSyntaxUID = bare
            decoder = DECODERS.get(dataset.file_meta.TransferSyntaxUID, "")
            planes = iter_pixels(dataset, decoding_plugin=decoder)
            for index, plane in zip(range(len(wanted)), planes, strict=True):
                out[wanted[index]] = convert(plane, frames[wanted[index]])
