"""Which entries of a folder are images, and which DICOM files belong together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from common.io.channels import channel_files, first_channel
from common.io.files import (
    PathLike,
    claims_dicom,
    entries,
    existing,
    is_folder,
    is_out_of_reach,
    may_be_slice,
    walk,
)
from common.io.formats import VOLUME_FORMATS, file_format
from common.io.read import check_kind
from common.io.text_headers import detached_voxels

if TYPE_CHECKING:
    from common.io.dicom.headers import Identity


class Found(NamedTuple):
    """A folder's inputs, and its files that are not images."""

    inputs: list[Path]
    not_images: list[Path]


def list_cases(folder: PathLike) -> list[Path]:
    """The cases of an images/ or labels/ folder, sorted: image files and DICOM folders."""
    return [
        entry
        for entry in entries(existing(folder))
        if (any(map(may_be_image, walk(entry, lenient=True))) if is_folder(entry) else may_be_image(entry))
    ]


def may_be_image(entry: Path) -> bool:
    return is_out_of_reach(entry) or file_format(entry) is not None


def find_inputs(path: PathLike, kind: str, channels: Sequence[str] | None = ("image",)) -> list[Path]:
    """What ``read_scan`` should be given, one at a time, to read everything at or under ``path``."""
    return search(path, kind, channels).inputs


def search(path: PathLike, kind: str, channels: Sequence[str] | None = ("image",)) -> Found:
    """The inputs at or under ``path``, and the files that were passed over.

    What is damaged, out of reach or of the wrong kind is an input, so that it fails where the user sees it.
    """
    check_kind(kind)
    path = existing(path)
    if not path.is_dir():
        return Found([first_channel(path, channels)], [])
    files: dict[str | None, list[Path]] = defaultdict(list)
    for entry in walk(path, lenient=True):
        files["out of reach" if is_out_of_reach(entry) else file_format(entry)].append(entry)
    dicom, others = files.pop("dicom", []), files.pop(None, [])
    if dicom:
        from common.io.dicom.headers import identify

        # Reports, plans and earlier segmentations lie among the images and are not inputs.
        found = {file: identity for file in sorted(dicom) if (identity := identify(file))}
        others += [file for file in dicom if file not in found]
        dicom = list(found) if kind == "picture" else _studies(path, found)
        # Pictures inside a study's folder are its viewer's thumbnails.
        studies = set(dicom)
        files["picture"] = [file for file in files["picture"] if studies.isdisjoint(file.parents)]
    voxels = {data for name in VOLUME_FORMATS for file in files[name] for data in detached_voxels(file)}
    inputs = {first_channel(file, channels) for group in files.values() for file in group if file not in voxels}
    return Found(sorted(inputs.union(dicom)), [file for file in others if file not in voxels])


def input_files(path: PathLike, channels: Sequence[str] | None = ("image",)) -> list[Path]:
    """Every file whose bytes make up an input: its channels, their detached voxels, or its folder's DICOM."""
    path = Path(path)
    if is_folder(path):
        inside = walk(path, lenient=True)
        return [file for file in inside if (may_be_slice if is_out_of_reach(file) else claims_dicom)(file)]
    files = list(channel_files(path, channels).values()) or [path]
    return [part for file in files for part in (file, *detached_voxels(file))]


def kind_of_file(path: PathLike) -> str:
    """What an input is: "picture", "mr" or "ct" where DICOM says so, and otherwise "volume"."""
    path = existing(path)
    if not path.is_dir() and file_format(path) != "dicom":
        return "volume" if file_format(path) in VOLUME_FORMATS else "picture"

    from common.io.dicom.headers import read_frames

    first = next((frame for file in input_files(path) for frame in read_frames(file)), None)
    if first is None or first.is_photograph:
        return "picture"
    return {"MR": "mr", "CT": "ct"}.get(first.get("Modality"), "volume")


def _studies(folder: Path, found: dict[Path, Identity]) -> list[Path]:
    """One input a study: the deepest folder that holds all of it and no other."""
    children: dict[Path, dict[Path, Identity]] = defaultdict(dict)
    for file, identity in found.items():
        children[folder / file.relative_to(folder).parts[0]][file] = identity
    studies = [{identity.study for identity in files.values()} - {None} for files in children.values()]
    is_one_study = len(children) > 1 and all(studies) and len(set().union(*studies)) == 1
    if is_one_study and not _are_copies(list(children.values())):
        return [folder]
    loose = [child for child in children if child in found]
    inputs = [study for child in children if child not in found for study in _studies(child, children[child])]
    # Loose slices go as their folder, which the reader refuses if it is damaged or mixes studies.
    if any(found[file].is_slice for file in loose):
        return [*inputs, folder]
    return inputs + loose


def _are_copies(children: list[dict[Path, Identity]]) -> bool:
    """Whether a folder's entries are copies of one study, and not its parts with some images sent twice."""
    instances = [{identity.instance for identity in files.values()} - {None} for files in children]
    counts = Counter(instance for child in instances for instance in child)
    shared = [sum(counts[instance] > 1 for instance in child) for child in instances]
    largest = max(map(len, instances))
    return all(shared) and sum(count > largest / 2 for count in shared) > 1
