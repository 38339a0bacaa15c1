"""Which inputs a command is given, and what their results are called."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from common import io
from common.arguments import as_path
from common.data import nnunet
from common.errors import DgsegError
from common.io.channels import NNUNET_FOLDERS, first_channel
from common.io.files import is_folder, real_path
from common.io.find import search

_RESULT_FOLDERS = ("masks", "previews", "probabilities")
_LABEL_FOLDERS = ("labels", "labelsTr", "labelsTs")


class Inputs(list[Path]):
    """The inputs' paths. ``not_images`` counts the files beside them that were passed over."""

    not_images = 0


def list_inputs(sources: Any, kind: str, output_dir: Any, channels: Sequence[str] = ("image",)) -> Inputs:
    """Every image at or under ``sources``, once each, leaving out labels and what was written to ``output_dir``.

    Example:
        ``list_inputs("Dataset005/imagesTs", "mr", "out", ["T2", "ADC"])`` gives each case's ``CASE_0000`` file.
    """
    if sources is None or output_dir is None:
        return Inputs()
    output = as_path(output_dir, "output_dir").resolve()
    found: list[Path] = []
    not_images: set[Path] = set()
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        path = as_path(source, "dataset_dir").absolute()
        if not is_folder(path) or not os.access(path, os.R_OK):
            found.append(first_channel(path, channels))  # One that cannot be opened fails in its own row.
            continue
        ours = [output / name for name in _RESULT_FOLDERS if not path.resolve().is_relative_to(output / name)]
        inside, others = search(path, kind, channels)
        labels = _listed_labels(path)
        inside = [item for item in inside if not _is_under(item, ours) and real_path(item) not in labels]
        found += [item for item in inside if not _is_label(item, path)] or [path]
        not_images.update(
            file for file in others if path.resolve().is_relative_to(output) or not _is_under(file, [output])
        )
    if kind != "picture":
        for folder in {path.parent.parent for path in found if path.parent.name in NNUNET_FOLDERS}:
            nnunet.check_channel_order(folder, channels)
    inputs = Inputs({real_path(path): path for path in found}.values())
    inputs.not_images = len(not_images)
    return inputs


def _is_under(path: Path, folders: list[Path]) -> bool:
    return any(map(real_path(path).is_relative_to, folders))


def _listed_labels(folder: Path) -> set[Path]:
    """The labels that a folder's dataset.json lists, if it has one of that kind."""
    try:
        return {real_path(case.label) for case in nnunet.listed_cases(folder)}
    except DgsegError:
        return set()


def _is_label(path: Path, top: Path) -> bool:
    """Whether ``path`` is in the labels of a data set below ``top``."""
    folder = path.parent
    if folder == top or folder.name not in _LABEL_FOLDERS:
        return False
    return folder.name != "labels" or folder.with_name("images").is_dir()


def distinct_names(paths: Sequence[Path], channels: Sequence[str] = ("image",)) -> dict[Path, str]:
    """Each input's case name, after as many of its folders as tell it from others of that name."""
    cases = {path: io.input_name(path, channels) for path in paths}
    groups: dict[str, list[Path]] = {}
    for path, case in cases.items():
        groups.setdefault(case.casefold(), []).append(path)
    names: dict[Path, str] = {}
    for group in groups.values():
        shared = len(Path(os.path.commonpath([path.parent for path in group])).parts)
        in_folder = Counter(path.parent for path in group)
        for path in group:
            # frame.png and Frame.jpg of one folder differ only in their extensions.
            name = path.name.replace(".", "_") if in_folder[path.parent] > 1 else cases[path]
            names[path] = "_".join([*path.parent.parts[shared:], name])[-200:]
    return names
