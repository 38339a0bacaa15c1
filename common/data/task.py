"""What a bundle segments."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from common import io
from common.data.memory import Memory
from common.errors import DgsegError
from common.io.files import existing
from common.io.labels import has_named_segments
from common.io.read import check_kind

if TYPE_CHECKING:
    from common.io.segments.names import Vocabulary

# Masks are stored as bytes.
_MOST_CLASSES = 256


@dataclass(frozen=True)
class Task:
    """The facts about a bundle's images and labels that every step shares.

    Attributes:
        kind: ``mr`` or ``ct`` for volumes, ``picture`` for colour and grey pictures.
        label_values: for each class, background first, the values that stand for it in a label file.
        structures: the classes that make up each structure that is scored and reported.
        always_present: structures that every usable image shows. A label without one is an error, and a
            prediction without one is marked for review.
        channels: the name of each channel of a volume, in order.
        series: the arguments of the task's :class:`common.io.SeriesRule`.
        descriptions: the arguments of a structure's :class:`common.io.Description`, under its name. A structure
            that states no measurements gets its volume, or its share of a picture.
        class_names: by class number, the names of the classes that are not a structure on their own.

    Example:
        ``Task("ct", [[0], [1], [2]], {"liver": [1, 2], "tumour": [2]}, always_present=["liver"])``
    """

    kind: str
    label_values: Sequence[Sequence[int]]
    structures: Mapping[str, Sequence[int]]
    always_present: Sequence[str] = ()
    _: KW_ONLY
    channels: Sequence[str] = ("image",)
    series: Mapping[str, Any] = field(default_factory=dict)
    descriptions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    class_names: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_kind(self.kind)
        self._check_classes()
        if unknown := [name for name in self.always_present if name not in self.structures]:
            raise DgsegError(
                f"The task's always_present names {unknown[0]!r}, which is not one of its structures "
                f"({', '.join(self.structures)}). Set --task#always_present to those that every image shows, or to []."
            )
        if not _is_list(self.channels):
            raise DgsegError(f"The task's channels are {self.channels!r}. Give a list of names, as in ['T2', 'ADC'].")
        # Now, so that a mistake in them costs no training.
        _ = self.described, self.rule

    @property
    def num_classes(self) -> int:
        return len(self.label_values)

    @property
    def num_channels(self) -> int:
        """Of a scan as it is read. Every picture is read as red, green and blue."""
        return 3 if self.kind == "picture" else len(self.channels)

    @property
    def names_of_classes(self) -> list[str]:
        own = {classes[0]: name for name, classes in self.structures.items() if len(classes) == 1}
        names = {int(number): name for number, name in self.class_names.items()} | own | {0: "background"}
        return [names.get(number, f"class_{number}") for number in range(self.num_classes)]

    @cached_property
    def memory(self) -> Memory:
        """Of the labelled cases that were read. It has no room unless a survey gives it some."""
        return Memory()

    @cached_property
    def rule(self) -> io.SeriesRule:
        return io.SeriesRule.from_config(self.series)

    @cached_property
    def described(self) -> dict[str, io.Description]:
        """The description of every structure."""
        size = {"area_share": {"live_picture": False}} if self.kind == "picture" else {"volume_ml": {}}
        try:
            return {
                name: io.Description(**{"measurements": size, **self.descriptions.get(name, {})})
                for name in self.structures
            }
        except TypeError as error:
            raise DgsegError(f"The task's descriptions cannot be read ({error}). Correct them.") from error

    def read_scan(self, path: str | Path, series: str | int | None = None) -> io.Scan:
        """An input of this task. ``series`` names one of a DICOM study's: a number, a UID or a pattern."""
        return io.read_scan(Path(path), self.kind, channels=self.channels, rule=self.rule, series=series)

    def read_label(self, path: str | Path, scan: io.Scan) -> io.Mask:
        """The label of ``scan`` as class numbers, on the label's own grid. Named segments go by name or code."""
        if has_named_segments(existing(path)):
            from common.io.segments.read import read_segments

            return read_segments(Path(path), scan, self._vocabulary)
        classes = {value: number for number, values in enumerate(self.label_values) for value in values}
        return io.read_label(Path(path), scan, classes)

    def read_case(self, case: Mapping[str, Any]) -> tuple[io.Scan, np.ndarray]:
        """A data list entry's scan, and its label's classes on the scan's grid."""
        scan, label = self.read_labelled(case)
        return scan, io.regrid(label, scan.shape, scan.affine).classes

    def read_labelled(self, case: Mapping[str, Any]) -> tuple[io.Scan, io.Mask]:
        """A data list entry's scan and label, each on its own grid."""
        image, label = str(case["image"]), str(case["label"])
        scan = self.memory.recall(image, lambda: self._read_image(Path(image), Path(label)))
        if scan.is_clip:
            raise DgsegError(f"{image} is a clip. Save each labelled frame as a picture.")
        return scan, self.memory.recall((image, label), lambda: self.read_label(label, scan))

    def missing_structures(self, classes: np.ndarray) -> list[str]:
        """Those of ``always_present`` that a class map lacks."""
        return [
            name
            for name in self.always_present
            if not any((classes == number).any() for number in self.structures[name])
        ]

    def _read_image(self, image: Path, label: Path) -> io.Scan:
        """Of a study's suitable series, the one that a DICOM label was drawn on."""
        if self.kind != "picture" and image.is_dir() and has_named_segments(existing(label)):
            from common.io.segments.study import labelled_series

            if series := labelled_series(image, label, self.kind, self.rule, self._vocabulary):
                scan = self.read_scan(image, series)
                notes = (type(note)(note.replace("--series asks", "its label was drawn on it")) for note in scan.notes)
                return replace(scan, notes=tuple(notes))
        return self.read_scan(image)

    @cached_property
    def _vocabulary(self) -> "Vocabulary":
        from common.io.segments.names import Vocabulary  # It loads DICOM's dictionaries.

        return Vocabulary(self.structures, self.described, self.class_names)

    def _check_classes(self) -> None:
        is_table = _is_list(self.label_values) and all(map(_is_list, self.label_values))
        if not is_table or not 2 <= self.num_classes <= _MOST_CLASSES:
            raise DgsegError(
                f"The task's label_values are {self.label_values!r}. Give a list of values for each of 2 to "
                f"{_MOST_CLASSES} classes, background first, as in [[0], [1, 255]]."
            )
        stored = [value for values in self.label_values for value in values]
        if len(set(stored)) < len(stored):
            raise DgsegError(f"The task's label_values, {self.label_values}, give one value to two classes.")
        if not isinstance(self.structures, Mapping) or not self.structures:
            raise DgsegError(f"The task's structures are {self.structures!r}. Give them as {{'organ': [1]}}.")
        for name, classes in self.structures.items():
            if not _is_list(classes) or not set(classes) <= set(range(1, self.num_classes)):
                raise DgsegError(
                    f"The structure {name!r} is made of the classes {classes!r}, but the task's label_values give the "
                    f"classes 1 to {self.num_classes - 1}. Make --task#structures and --task#label_values agree."
                )


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0
