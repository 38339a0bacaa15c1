"""Which entries of a folder are images, and which DICOM files belong together."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from common.io.files import (
    IMAGE_SUFFIXES,
    PICTURE_SUFFIXES,
    PathLike,
    claims_dicom,
    entries,
    has_suffix,
    walk,
)
from common.io.read import check_kind, existing

if TYPE_CHECKING:
    from common.io.dicom.headers import Identity


def list_cases(folder: PathLike) -> list[Path]:
    """The cases of an images/ or labels/ folder, sorted: image files and DICOM folders."""
    return [
        entry
        for entry in entries(existing(folder))
        if (any(map(_is_image, walk(entry))) if entry.is_dir() else _is_image(entry))
    ]


def find_inputs(path: PathLike, kind: str) -> list[Path]:
    """What ``read_scan`` should be given, one at a time, to read everything at or under ``path``.

    Files that are damaged or of the wrong kind are included, so that they fail where the user sees it.
    """
    check_kind(kind)
    path = existing(path)
    if not path.is_dir():
        return [path]
    files = [file for file in walk(path) if _is_image(file)]
    dicom = {file for file in files if claims_dicom(file)}
    inputs = [file for file in files if file not in dicom]
    if dicom:
        from common.io.dicom.headers import identify

        # Reports, plans and earlier segmentations lie among the images and are not inputs.
        found = {file: identity for file in sorted(dicom) if (identity := identify(file))}
        if kind == "picture":
            return sorted([*inputs, *found])
        studies = _studies(path, found)
        # Pictures inside a study's folder are its viewer's thumbnails.
        inputs = studies + [
            file for file in inputs if not has_suffix(file, PICTURE_SUFFIXES) or set(studies).isdisjoint(file.parents)
        ]
    return sorted(inputs)


def _studies(folder: Path, found: dict[Path, Identity]) -> list[Path]:
    """One input a study: the deepest folder that holds all of it and no other."""
    children: dict[Path, dict[Path, Identity]] = defaultdict(dict)
    for file, identity in found.items():
        children[folder / file.relative_to(folder).parts[0]][file] = identity
    studies = [{identity.study for identity in files.values()} - {None} for files in children.values()]
    instances = [{identity.instance for identity in files.values()} - {None} for files in children.values()]
    copies = len(set().union(*instances)) < sum(map(len, instances))
    if len(children) > 1 and all(studies) and len(set().union(*studies)) == 1 and not copies:
        return [folder]
    loose = [child for child in children if child in found]
    inputs = [study for child in children if child not in found for study in _studies(child, children[child])]
    # Loose slices go as their folder, which the reader refuses if it is damaged or mixes studies.
    if any(found[file].is_slice for file in loose):
        return [*inputs, folder]
    return inputs + loose


def _is_image(file: Path) -> bool:
    return has_suffix(file, IMAGE_SUFFIXES) or (file.name.upper() != "DICOMDIR" and claims_dicom(file))
