"""Opening every case once, to find everything that is wrong with a data set."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from tqdm import tqdm

from common import io
from common.arguments import as_path, as_sites
from common.data.cases import Case, find_cases, refuse, site_names, test_cases
from common.data.memory import Memory, as_bytes
from common.data.nnunet import check_channel_order
from common.data.orientation import to_working_axes, working_spacing
from common.data.task import Task
from common.errors import DgsegError

logger = logging.getLogger(__name__)

# Each reader may hold a whole CT.
READERS = min(os.cpu_count() or 1, 4)
_INVERTED_BORDER = 0.8
_INVERTED_CASES = 0.2  # of a site; a few close-ups may truly fill their frames


@dataclass(frozen=True)
class Findings:
    """What one readable case is like. Digests are of the pixels, whatever the file's format and axis order.

    A run's record holds a digest of the repr, so a field that joins it would stop earlier runs from resuming.
    """

    image_digest: str
    label_digest: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    foreground_share: float
    channels: int = field(default=1, repr=False)
    border_share: float = field(default=0.0, repr=False)


def _digest(array: np.ndarray, affine: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for channel in [array] if affine is None else to_working_axes(array, affine):
        for part in channel:
            digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()


def _border_share(classes: np.ndarray) -> float:
    """The share of a label's outermost pixels that are foreground."""
    faces = [np.moveaxis(classes, axis, 0)[end] for axis in range(classes.ndim) for end in (0, -1)]
    return float(sum(map(np.count_nonzero, faces)) / sum(face.size for face in faces))


def _groups(cases: Iterable[Case], key: Callable[[Case], str]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return [group for group in groups.values() if len(group) > 1]


class Survey:
    """A data set's cases, with its errors, which stop training, and its warnings, which do not.

    With no ``dataset_dir`` it is empty, since MONAI builds a bundle's components just to check them.

    Args:
        sites: look only at these.
        cache_limit_gb: the task keeps the cases as they were read, in up to half of this.

    Attributes:
        prepared: room for the preprocessed training cases of every run that is made on this survey.
    """

    def __init__(self, dataset_dir: Any, task: Task, sites: Any = None, *, cache_limit_gb: float = 0) -> None:
        self.prepared = Memory(as_bytes(cache_limit_gb))
        task.memory.free_bytes = as_bytes(cache_limit_gb) / 2
        self.dataset_dir = dataset_dir
        self.task = task
        self.cases, self.errors = ([], []) if dataset_dir is None else find_cases(self.folder)
        if chosen := as_sites(sites, site_names(self.cases), "sites"):
            self.cases = [case for case in self.cases if case["site"] in chosen]
        self.warnings: list[str] = []
        self.findings: dict[str, Findings] = {}
        with ThreadPoolExecutor(READERS) as pool:
            results = pool.map(self._inspect, self.cases)
            progress = tqdm(results, "Checking", len(self.cases), unit="case", leave=False, disable=None)
            for case, (findings, errors, warnings) in zip(self.cases, progress, strict=True):
                self.errors += errors
                self.warnings += warnings
                if findings:
                    self.findings[case["image"]] = findings
        self._find_swapped_channels()
        self._find_inverted_labels()
        self._find_repeated_images()
        self._find_straddling_patients()

    @property
    def folder(self) -> Path:
        return as_path(self.dataset_dir, "dataset_dir")

    def usable_cases(self) -> list[Case]:
        """The cases, or one error that lists all that is wrong with them."""
        if self.errors:
            refuse(self.errors, self.folder)
        if self.warnings:
            more = len(self.warnings) - 1
            logger.warning(self.warnings[0] + (f" (`dgseg check` lists this and {more} more.)" if more else ""))
        return self.cases

    def cases_to_score(self) -> list[Case]:
        """The usable cases. Of a site with an official test split, only that."""
        refuse(self.errors, self.folder)
        cases = self.usable_cases()
        return [case for site in site_names(cases) for case in test_cases(cases, site)]

    def _inspect(self, case: Case) -> tuple[Findings | None, list[str], list[str]]:
        try:
            scan, label = self.task.read_labelled(case)
        except DgsegError as error:
            return None, [str(error)], []
        errors = [
            f"{case['label']} marks no {name}, which every image of this bundle shows. Label or remove the case; "
            "or, if it may be absent, take it out of the task's always_present."
            for name in self.task.missing_structures(label.classes)
        ]
        warnings = [f"{case['image']}: {note}" for note in scan.notes]
        warnings += [f"{case['label']}: {note}" for note in label.notes]
        share = np.count_nonzero(label.classes) / label.classes.size
        if not share and not errors:
            warnings.append(f"{case['label']} is empty. It is used as a case with no lesion.")
        shape, spacing = scan.shape, None
        if scan.affine is not None and label.affine is not None:
            shape, spacing = to_working_axes(scan.pixels, scan.affine).shape[1:], working_spacing(scan.affine)
            if not io.same_grid(label.classes.shape, label.affine, scan.shape, scan.affine):
                warnings.append(f"{case['label']} is not on its image's grid. It is aligned by its header.")
        findings = Findings(
            _digest(scan.pixels, scan.affine),
            _digest(label.classes[None], label.affine),
            shape,
            spacing,
            share,
            channels=1 if scan.affine is None else len(scan.pixels),
            border_share=_border_share(label.classes),
        )
        return findings, errors, warnings

    def _find_swapped_channels(self) -> None:
        if self.dataset_dir is None or self.task.kind == "picture":
            return
        for folder in (self.folder, *(self.folder / site for site in site_names(self.cases))):
            try:
                check_channel_order(folder, self.task.channels)
            except DgsegError as error:
                self.errors.append(str(error))

    def _find_inverted_labels(self) -> None:
        """What is segmented may fill most of an image, as Barrett's oesophagus does, but not its corners and edges."""
        for site in site_names(self.cases):
            cases = [case for case in self.cases if case["site"] == site and case["image"] in self.findings]
            inverted = [case["label"] for case in cases if self.findings[case["image"]].border_share > _INVERTED_BORDER]
            if len(inverted) > len(cases) * _INVERTED_CASES:
                self.errors.append(
                    f"The labels of site {site} seem inverted: in {len(inverted)} of {len(cases)}, such as "
                    f"{inverted[0]}, the foreground runs all round the image's edge. Save them with the background "
                    f"as {self.task.label_values[0][0]}."
                )
            else:
                self.warnings += [
                    f"{label} may be inverted: its foreground runs all round the image's edge." for label in inverted
                ]

    def _find_repeated_images(self) -> None:
        readable = [case for case in self.cases if case["image"] in self.findings]
        patients = DisjointSet(case["patient"] for case in self.cases)
        for group in _groups(readable, lambda case: self.findings[case["image"]].image_digest):
            files = " and ".join(case["image"] for case in group)
            if len({case["site"] for case in group}) > 1:
                self.errors.append(f"{files} are the same image in different sites. Keep it in one.")
                continue
            self.warnings.append(f"{files} are the same image. They are kept together, as one patient.")
            for case in group:
                patients.merge(group[0]["patient"], case["patient"])
        for case in self.cases:
            case["patient"] = patients[case["patient"]]

    def _find_straddling_patients(self) -> None:
        for group in _groups(self.cases, lambda case: case["patient"]):
            patient = group[0]["patient"]
            if len(sites := sorted({case["site"] for case in group})) > 1:
                self.warnings.append(
                    f"Patient {patient!r} is in the sites {', '.join(sites)}. Hold out all of them or none."
                )
            if len(splits := sorted({case["split"] or "train" for case in group})) > 1:
                self.errors.append(
                    f"Patient {patient!r} is in the official splits {' and '.join(splits)} "
                    f"({', '.join(case['case'] for case in group[:4])}). Give the patient one split in patients.csv."
                )
