"""What a bundle segments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from common import io


@dataclass(frozen=True)
class Task:
    """The facts about a bundle's images and labels that every step shares.

    Attributes:
        kind: ``mr`` or ``ct`` for volumes, ``picture`` for colour pictures.
        label_values: for each class, background first, the values that stand for it in a label file.
        structures: the classes that make up each structure that is scored and reported.
        always_present: structures that every usable image shows. A label without one is an error, and a
            prediction without one is marked for review.
        channels: the name of each channel of a volume, in order.
        series: the arguments of the task's :class:`common.io.SeriesRule`.
    """

    kind: str
    label_values: Sequence[Sequence[int]]
    structures: Mapping[str, Sequence[int]]
    always_present: Sequence[str] = ()
    channels: Sequence[str] = ("image",)
    series: Mapping[str, Any] = field(default_factory=dict)

    def read_scan(self, path: str | Path, series: str | int | None = None) -> io.Scan:
        """An input of this task. ``series`` names one of a DICOM study's: a number, a UID or a pattern."""
        rule = io.SeriesRule.from_config(self.series)
        return io.read_scan(Path(path), self.kind, channels=self.channels, rule=rule, series=series)

    def read_label(self, path: str | Path, scan: io.Scan) -> io.Mask:
        """The label of ``scan`` as class numbers, on the label's own grid."""
        classes = {value: number for number, values in enumerate(self.label_values) for value in values}
        return io.read_label(Path(path), scan, classes)

    def read_case(self, case: Mapping[str, Any]) -> tuple[io.Scan, np.ndarray]:
        """A data list entry's scan, and its label's classes on the scan's grid."""
        scan = self.read_scan(case["image"])
        return scan, io.regrid(self.read_label(case["label"], scan), scan.shape, scan.affine).classes

    def missing_structures(self, classes: np.ndarray) -> list[str]:
        """Those of ``always_present`` that a class map lacks."""
        return [
            name
            for name in self.always_present
            if not any((classes == number).any() for number in self.structures[name])
        ]
