"""Which entries of a folder are images, and which DICOM files belong together."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from common.errors import DgsegError
from common.io.files import (
    DICOM_SUFFIXES,
    IMAGE_SUFFIXES,
    PICTURE_SUFFIXES,
    VOLUME_SUFFIXES,
    PathLike,
    entries,
    has_suffix,
    is_dicom,
    walk,
)
from common.io.read import check_kind, existing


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
    dicom = {file for file in files if _claims_dicom(file)}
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
            file
            for file in inputs
            if not has_suffix(file, PICTURE_SUFFIXES) or set(studies).isdisjoint(file.parents)
        ]
    return sorted(inputs)


def _studies(folder: Path, found: dict[Path, tuple[str, bool]]) -> list[Path]:
    """One input a study: the deepest folder that holds all of it. ``found`` is as ``identify`` gives it."""
    children: dict[Path, dict[Path, tuple[str, bool]]] = defaultdict(dict)
    for file, identity in found.items():
        children[folder / file.relative_to(folder).parts[0]][file] = identity
    loose = [child for child in children if child in found]
    inner = [child for child in children if child not in found]
    known = [{study for study, _ in files.values()} for files in children.values()]
    if len(set().union(*known)) == 1 and "" not in known[0] and (len(children) > 1 or loose):
        return [folder]
    inputs = [study for child in inner for study in _studies(child, children[child])]
    inputs += [file for file in loose if found[file][1]]
    # Loose slices go as their folder, which the reader refuses if it mixes studies.
    return [*inputs, folder] if any(not found[file][1] for file in loose) else inputs


def _claims_dicom(file: Path) -> bool:
    try:
        return has_suffix(file, DICOM_SUFFIXES) or is_dicom(file)
    except DgsegError:  # what cannot be opened might be a slice
        return not has_suffix(file, PICTURE_SUFFIXES + VOLUME_SUFFIXES)


def _is_image(file: Path) -> bool:
    return has_suffix(file, IMAGE_SUFFIXES) or (file.name.upper() != "DICOMDIR" and _claims_dicom(file))
