"""Which file of another tool's folder is the mask of which case, and what its values mean."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from common import io
from common.data import Survey, Task
from common.data.cases import Case
from common.data.nnunet import DESCRIPTION, read_description
from common.errors import DgsegError
from common.io.files import IMAGE_SUFFIXES, has_suffix, walk

CaseKey = tuple[str, str]
"""A case's site and name."""

_SEED = re.compile(r"seed[-_ ]?(\d+)", re.IGNORECASE)
_ENDING = re.compile(r"[-_.](seg|segmentation|pred|prediction|mask|trans|0000)$", re.IGNORECASE)
_OUR_TABLES = {"results.csv": ("input", "output", "bundle"), "cases.csv": ("case", "site_unseen")}


@dataclass(frozen=True)
class MaskFile:
    """A file, and the cases that its name and folders allow it to be the mask of.

    Attributes:
        seed: the number of the ``seed-N`` folder that it is in, or -1.
        is_ours: dgseg wrote it, so it is upright and holds class numbers.
        values: the class that each stored value stands for.
    """

    path: Path
    cases: Sequence[CaseKey]
    seed: int
    is_ours: bool
    values: Mapping[int, int]


def find_masks(folder: Path, survey: Survey) -> Iterator[MaskFile]:
    """The files at any depth of ``folder`` that are named after a case of the data set."""
    index = _Index(survey.cases)
    values = functools.cache(functools.partial(_values, survey.task))
    files = list(walk(folder))
    # Our own output folders also hold previews, which are named as the masks are.
    outputs = set(filter(_is_our_output, {*folder.parents, *(file.parent for file in files)}))
    # `dgseg predict` changes a mask's name to keep it apart from others, so its input says whose it is.
    inputs = {out / row["output"]: Path(row["input"]) for out in outputs for row in _our_table(out, "results.csv")}
    for file in files:
        output = next((parent for parent in file.parents if parent in outputs), None)
        is_ours = output is not None and file.is_relative_to(output / "masks")
        if not has_suffix(file, IMAGE_SUFFIXES) or (output and output.is_relative_to(folder) and not is_ours):
            continue
        inside = file.relative_to(folder)
        seeds = [int(found[1]) for part in inside.parts[:-1] if (found := _SEED.fullmatch(part))]
        found_cases = index.of_input(inputs[file]) if file in inputs else index.named(inside)
        if len(found_cases) > 1:
            found_cases = index.named(folder.name / inside) or found_cases
        if found_cases:
            yield MaskFile(file, found_cases, seeds[-1] if seeds else -1, is_ours, values(file.parent, is_ours))


def seed_folders(folder: Path) -> set[int]:
    """The numbers of the ``seed-N`` folders at any depth, empty ones too."""
    names = (path.name for path in folder.rglob("*") if path.is_dir())
    return {int(found[1]) for name in names if (found := _SEED.fullmatch(name))}


def _our_table(folder: Path, name: str) -> list[dict[str, str]]:
    """No rows if there is no such table, or if it is another tool's."""
    try:
        return io.read_table(folder / name, _OUR_TABLES[name])
    except DgsegError:
        return []


def _is_our_output(folder: Path) -> bool:
    has_pictures = (folder / "masks").is_dir() or (folder / "previews").is_dir()
    return has_pictures and any(_our_table(folder, name) for name in _OUR_TABLES)


class _Index:
    def __init__(self, cases: Sequence[Case]) -> None:
        self.sites = {case["site"] for case in cases}
        self.by_image = {Path(case["image"]).resolve(): (case["site"], case["case"]) for case in cases}
        self.by_name: dict[str, list[CaseKey]] = defaultdict(list)
        self.by_longer_name: dict[str, list[CaseKey]] = defaultdict(list)
        for case in cases:
            site, name = case["site"], case["case"]
            self.by_name[name].append((site, name))
            for joint in ("_", "-", "_images_"):
                self.by_longer_name[site + joint + name].append((site, name))

    def of_input(self, path: Path) -> list[CaseKey]:
        return [self.by_image[path.resolve()]] if path.resolve() in self.by_image else self.named(path)

    def named(self, path: Path) -> list[CaseKey]:
        name = io.case_name(path)
        site = next((part for part in reversed(path.parts[:-1]) if part in self.sites), None)
        for spelling in (name, _ENDING.sub("", name)):
            named = self.by_name.get(spelling, []) + self.by_longer_name.get(spelling, [])
            if found := [key for key in named if site in (None, key[0])]:
                return found
        return []


def _values(task: Task, folder: Path, is_ours: bool) -> dict[int, int]:
    numbers = {number: number for number in range(len(task.label_values))}
    if is_ours:
        return numbers
    values = {value: number for number, stored in enumerate(task.label_values) for value in stored}
    if all(values.get(number, number) == number for number in numbers):
        values = ({255: 1} if len(numbers) == 2 else {}) | numbers | values
    # nnU-Net leaves this beside its masks, and it may number the structures otherwise.
    description = read_description(folder) if (folder / DESCRIPTION).is_file() else None
    theirs = {name.casefold(): stored for name, stored in description.labels.items()} if description else {}
    ours = {name.casefold(): classes for name, classes in task.structures.items()}
    clashes = [name for name in theirs if name in ours and not {*map(values.get, theirs[name])} <= {*ours[name]}]
    if not clashes:
        return values
    if all(len(theirs[name]) == len(ours.get(name, ())) == 1 for name in theirs):
        return {0: 0} | {stored[0]: ours[name][0] for name, stored in theirs.items()}
    raise DgsegError(
        f"{folder / DESCRIPTION} gives {clashes[0]} the value {theirs[clashes[0]]}, which means something else in "
        "this data set's labels. Save the masks with the labels' values, in a folder without that file."
    )
