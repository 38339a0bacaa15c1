"""nnU-Net's raw layout and the Medical Segmentation Decathlon's: dataset.json, imagesTr and labelsTr."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from common import io
from common.errors import DgsegError
from common.io.files import entries, is_folder

DESCRIPTION = "dataset.json"
_LISTS = {"training": "", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class DatasetDescription:
    """What a dataset.json says of its data set.

    Attributes:
        channels: their names, in order.
        labels: the stored values of each structure, without the background, in their order. A region has several.
    """

    name: str
    channels: tuple[str, ...]
    labels: dict[str, list[int]]


class Listed(NamedTuple):
    """A case that a dataset.json lists."""

    name: str
    images: list[Path]
    label: Path
    split: str


def read_description(dataset_dir: Path) -> DatasetDescription | None:
    """A data set's dataset.json, in either dialect, or that of its sites if they agree. None if there is none.

    Example:
        ``read_description(Path("Task05_Prostate")).labels`` is ``{"PZ": [1], "TZ": [2]}``.
    """
    if (dataset_dir / DESCRIPTION).is_file():
        return _describe(dataset_dir)
    folders = entries(dataset_dir) if dataset_dir.is_dir() else []
    sites = {folder: _describe(folder) for folder in folders if (folder / DESCRIPTION).is_file()}
    if not sites:
        return None
    (first_site, first), *others = sites.items()
    for site, other in others:
        if (other.channels, other.labels) != (first.channels, first.labels):
            raise DgsegError(
                f"{first_site / DESCRIPTION} and {site / DESCRIPTION} name different channels or labels. "
                "Give one of the folders, or make them agree."
            )
    return DatasetDescription(dataset_dir.resolve().name, first.channels, first.labels)


def is_nnunet(folder: Path) -> bool:
    """Whether a folder keeps its cases as nnU-Net and the Decathlon do."""
    if is_folder(folder / "images"):
        return False
    return is_folder(folder / "imagesTr") or is_folder(folder / "imagesTs") or bool(listed_cases(folder))


def listed_cases(folder: Path) -> list[Listed]:
    """The labelled cases in a dataset.json's own lists; none if it leaves that to the folders."""
    if not os.path.lexists(folder / DESCRIPTION):
        return []
    with _opened(folder) as content:
        named = content.get("dataset")
        cases = [
            Listed(name, [_file(folder, image) for image in case["images"]], _file(folder, case["label"]), "")
            for name, case in (named.items() if isinstance(named, dict) else ())
        ]
        for key, split in _LISTS.items():
            for case in content[key] if isinstance(content.get(key), list) else ():
                if isinstance(case, dict) and case.get("label"):
                    names = case["image"] if isinstance(case["image"], list) else [case["image"]]
                    images = [_file(folder, name) for name in names]
                    cases.append(Listed("", images, _file(folder, case["label"]), split))
    return [case for case in cases if not io.is_clutter(case.label)]


def check_channel_order(folder: Path, channels: Sequence[str]) -> None:
    """Refuse a data set whose dataset.json has a bundle's channels in another order."""
    if len(channels) < 2 or not (folder / DESCRIPTION).is_file():
        return
    with _opened(folder) as content:
        stated = _channels(content)
    theirs, ours = ([name.casefold() for name in names] for names in (stated, channels))
    if theirs != ours and sorted(theirs) == sorted(ours):
        raise DgsegError(
            f"{folder / DESCRIPTION} has the channels {', '.join(stated)}, but this bundle takes "
            f"{', '.join(channels)}. Put the images' channels, and their names there, in the bundle's order."
        )


@contextmanager
def _opened(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / DESCRIPTION
    try:
        yield json.loads(path.read_bytes())
    except DgsegError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DgsegError(
            f"{path} cannot be read as nnU-Net's or the Decathlon's dataset.json ({cause}). Correct or remove it."
        ) from error


def _describe(folder: Path) -> DatasetDescription:
    with _opened(folder) as content:
        stated = content["labels"]
        # The Decathlon maps a value to its name, and nnU-Net a name to its values.
        if all(key.isdecimal() and isinstance(name, str) and not name.isdecimal() for key, name in stated.items()):
            pairs = [(name, [key]) for key, name in stated.items()]
        else:
            pairs = [(name, values if isinstance(values, list) else [values]) for name, values in stated.items()]
        labels: dict[str, list[int]] = {}
        for name, values in pairs:
            if name.casefold() == "ignore":
                raise DgsegError(
                    f"{folder / DESCRIPTION} has an `ignore` label, and partly labelled images cannot be trained on. "
                    "Keep the cases that are labelled throughout, and remove that label."
                )
            if foreground := [number for value in values if (number := _label_value(name, value))]:
                labels.setdefault(name, []).extend(foreground)
        labels = dict(sorted(labels.items(), key=lambda label: (min(label[1]), -len(label[1]))))
        return DatasetDescription(str(content.get("name") or folder.resolve().name), _channels(content), labels)


def _label_value(name: str, value: Any) -> int:
    if not re.fullmatch(r"\s*[0-9]+(\.0*)?\s*", str(value)):
        raise ValueError(f"the label {name!r} has the value {value!r}, which is no whole number")
    return int(float(value))


def _channels(content: dict[str, Any]) -> tuple[str, ...]:
    names = content.get("channel_names") or content.get("modality") or ["image"]
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    return (names,) if isinstance(names, str) else tuple(name.strip() for name in names)


def _file(folder: Path, written: str) -> Path:
    """nnU-Net's first version lists imagesTr/CASE.nii.gz for the file imagesTr/CASE_0000.nii.gz."""
    path = folder / os.path.expandvars(written.replace("\\", "/"))
    name = io.case_name(path)
    first_channel = path.with_name(f"{name}_0000{path.name.removeprefix(name)}")
    return first_channel if first_channel.exists() and not path.exists() else path
