"""An image whose channels are the files CASE_0000, CASE_0001 and so on, as nnU-Net keeps them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.orientations import io_orientation

from common.errors import DgsegError
from common.io.files import PICTURE_SUFFIXES, VOLUME_SUFFIXES, PathLike, case_name, has_suffix, is_folder
from common.io.grid import MAX_VOXELS, reorient, same_grid
from common.io.notes import Doubt
from common.io.plausibility import lost_header
from common.io.scan import Scan
from common.io.volumes import read_grid, read_volume

NNUNET_FOLDERS = ("imagesTr", "imagesTs")
MAX_CHANNELS = 16
_USUAL_CHANNELS = 4
_LEAST_COVERED = 0.9  # share of the first channel's grid that another must reach


def channel_files(path: Path, channels: Sequence[str] | None) -> dict[int, Path]:
    """The files of the image that ``path`` is a channel of, by number; none if its number is part of its name.

    Patients and video frames are numbered in the same way, so a file's labels, folder and neighbours decide.
    """
    name = case_name(path)
    match = re.fullmatch(r"(.+)_([0-9]{4})", name)
    if not match or int(match[2]) >= MAX_CHANNELS or not has_suffix(path, VOLUME_SUFFIXES + PICTURE_SUFFIXES):
        return {}
    folder = path.absolute().parent
    if is_folder(path) or not os.path.lexists(path) or _has_label(folder, name):
        return {}
    case, suffix = match[1], path.name.removeprefix(name)
    numbered = {number: path.with_name(f"{case}_{number:04}{suffix}") for number in range(MAX_CHANNELS + 1)}
    files = {number: file for number, file in numbered.items() if os.path.lexists(file)}
    is_laid_out = folder.name in NNUNET_FOLDERS or _has_label(folder, case)
    if MAX_CHANNELS in files or not (is_laid_out or has_suffix(path, VOLUME_SUFFIXES)):
        return {}
    if files.keys() == {0}:
        return files
    if channels is not None and len(channels) > 1 and has_suffix(path, VOLUME_SUFFIXES):
        return {} if _has_fourth_axis(path) else files
    if 0 not in files:
        return files if _has_label(folder, case) else {}
    if is_laid_out or channels is None:
        return {} if _has_fourth_axis(path) else files
    return files if len(files) <= _USUAL_CHANNELS and _lie_together(list(files.values())) else {}


def input_name(path: PathLike, channels: Sequence[str] | None = ("image",)) -> str:
    """What an input's results are called: its case name, without the number of a channel.

    Example:
        ``input_name("imagesTs/prostate_07_0000.nii.gz")`` is ``"prostate_07"``.
    """
    name = case_name(path)
    return name.rpartition("_")[0] if channel_files(Path(path), channels) else name


def first_channel(path: Path, channels: Sequence[str] | None) -> Path:
    """The file that stands for the input that ``path`` is part of."""
    return next(iter(channel_files(path, channels).values()), path)


def read_channels(path: Path, channels: Sequence[str] | None) -> Scan:
    """A volume file, with the other channels of its image on the first one's grid."""
    files = channel_files(path, channels)
    if files.keys() <= {0}:
        return read_volume(path, channels)
    _check_complete(files, channels, path)
    first = read_volume(files[0])
    if len(files) * first.pixels.size > MAX_VOXELS:
        raise DgsegError(f"The channels of {path} are over the limit of {MAX_VOXELS:,} voxels. Crop them.")
    pixels = np.empty((len(files), *first.shape[::-1]), np.float32).transpose(0, 3, 2, 1)
    notes: tuple[str, ...] = ()
    for number, file in files.items():
        channel = _on_grid_of(first, read_volume(file)) if number else first
        pixels[number] = channel.pixels[0]
        notes += channel.notes
    return replace(first, pixels=pixels, notes=tuple(dict.fromkeys(notes)))


def _check_complete(files: dict[int, Path], channels: Sequence[str] | None, path: Path) -> None:
    count = max(files) + 1 if channels is None else len(channels)
    names = ", ".join(file.name for file in files.values())
    if count == 1 and len(files) > 1:
        raise DgsegError(
            f"{path} is one of the {len(files)} channels {names}, but this bundle takes one. Give the right one under "
            "a name that does not end in a channel's number. If they are different patients, rename them likewise."
        )
    if files.keys() != set(range(count)):
        listed = f" ({', '.join(channels)})" if channels else ""
        raise DgsegError(
            f"{path} needs the channels _0000 to _{count - 1:04}{listed}, but its folder has {names}. "
            "Give each channel once, with the same extension."
        )


def _on_grid_of(first: Scan, channel: Scan) -> Scan:
    assert first.affine is not None and channel.affine is not None
    if same_grid(channel.shape, channel.affine, first.shape, first.affine):
        return channel
    problem = f"{channel.name} is not on the grid of {first.name}"
    remedy = "Check that they are of one study, and resample it to that grid."
    is_doubted = any(isinstance(note, Doubt) for note in first.notes + channel.notes)
    if is_doubted or not first.affine[:3, 3].any() or lost_header(channel, first):
        raise DgsegError(f"{problem}, and their headers do not show how to align them. {remedy}")
    turn = io_orientation(np.linalg.solve(first.affine, channel.affine))
    voxels, affine = reorient(channel.pixels[0], channel.affine, turn)
    if same_grid(voxels.shape, affine, first.shape, first.affine):
        return replace(channel, pixels=voxels[None])

    from scipy import ndimage

    matrix = np.linalg.solve(affine, first.affine)
    reached = ndimage.affine_transform(
        np.ones(voxels.shape, np.uint8), matrix, output_shape=first.shape, order=0, mode="grid-constant"
    )
    if reached.mean() < _LEAST_COVERED:
        raise DgsegError(f"{problem}, and covers only {reached.mean():.0%} of it. {remedy}")
    moved = ndimage.affine_transform(voxels, matrix, output_shape=first.shape, order=1, mode="nearest")
    note = f"{Path(channel.name).name} was resampled to the first channel's grid, by their headers."
    return replace(channel, pixels=moved[None], notes=(note,))


def _has_label(folder: Path, name: str) -> bool:
    if not folder.name.startswith("images"):
        return False
    labels = folder.with_name(folder.name.replace("images", "labels", 1))
    return any(os.path.lexists(labels / (name + suffix)) for suffix in VOLUME_SUFFIXES + PICTURE_SUFFIXES)


def _has_fourth_axis(path: Path) -> bool:
    try:
        return has_suffix(path, VOLUME_SUFFIXES) and math.prod(read_grid(path).shape[3:]) > 1
    except DgsegError:
        return False


def _lie_together(files: list[Path]) -> bool:
    """Whether volumes have one tilt and about one centre, as a study's series do and different patients seldom."""
    try:
        grids = [read_grid(file) for file in files]
    except DgsegError:
        return False
    centres = [apply_affine(affine, (np.array(shape[:3]) - 1) / 2) for shape, affine in grids]
    tilts = [np.sort(np.abs(affine[:3, :3] / voxel_sizes(affine))) for _, affine in grids]
    return bool(np.ptp(centres, axis=0).max() < 15 and np.ptp(tilts, axis=0).max() < 0.01)
