"""Choosing, among a study's series, the one that a bundle is for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.errors import DgsegError
from common.io.dicom.headers import Frame, study_of
from common.io.notes import Doubt

_T2 = r"(?<![a-z])s?t2"
_NOT_T2 = r"t2\W?(\*|star)|flair|stir|tirm|map|adc|dwi|diff|trace|(?<![a-z])s?t1(?!\d)"
_FAT_SUPPRESSED = r"(?<![a-z])fs(?![a-z])|fat.?sat|spair|spir"
_SCOUT = r"locali[sz]|scout|survey|surview|topogram|(?<![a-z])loc(?![a-z])"
_CHEST = r"chest|thora|lung|pulm"
_ELSEWHERE = r"head|brain|skull|neck|abd|pelv|spine"
_NOT_SLICES = r"(?<![a-z])(mip|minip)(?![a-z])|perfusion"
_LUNG_KERNEL = r"lung|(?<![a-z])(b[lr]?[5-8]\d|i[5-7]0|fc5\d)"


@dataclass(frozen=True)
class Series:
    """The frames that share a SeriesInstanceUID, and what their headers say they are."""

    frames: list[Frame]

    @property
    def typical(self) -> Frame:
        """The middle frame, as a stray localiser comes first or last."""
        return self.frames[len(self.frames) // 2]

    def __str__(self) -> str:
        get = self.typical.get
        return (
            f"series {get('SeriesNumber', '?')} '{get('SeriesDescription', '')}' "
            f"({get('Modality', 'no modality')}, {self.plane}, {len(self.frames)} images)"
        )

    def says(self, pattern: str, *keywords: str) -> bool:
        """Whether the description, or another of the given attributes, matches a pattern."""
        text = " ".join(str(self.typical.get(key, "")) for key in ("SeriesDescription", *keywords))
        return re.search(pattern, text, re.IGNORECASE) is not None

    @property
    def plane(self) -> str:
        cosines = self.typical.get("ImageOrientationPatient", ())
        if len(cosines) != 6:
            return "no orientation"
        return ("sagittal", "coronal", "axial")[np.abs(np.cross(cosines[:3], cosines[3:])).argmax()]

    @property
    def is_localiser(self) -> bool:
        return "LOCALIZER" in self.typical.get("ImageType", ())

    @property
    def is_original(self) -> bool:
        return "DERIVED" not in self.typical.get("ImageType", ())

    @property
    def is_t2(self) -> bool:
        get = self.typical.get
        if self.says(_NOT_T2, "ImageType") or "EP" in get("ScanningSequence", ()):
            return False
        echo, repetition = get("EchoTime") or get("EffectiveEchoTime", 0), get("RepetitionTime", 0)
        return self.says(_T2, "AcquisitionContrast") or (echo >= 70 and repetition >= 1000)

    @property
    def may_be_chest(self) -> bool:
        # The description comes first: a study of several regions often names one body part for them all.
        if self.says(f"{_CHEST}|{_ELSEWHERE}"):
            return self.says(_CHEST)
        return self.says(_CHEST, "BodyPartExamined") or not self.says(_ELSEWHERE, "BodyPartExamined")


def without_descriptions(message: str) -> str:
    """A message without the descriptions of the series that it lists, which are free text and may name a patient."""
    return re.sub(r"(series \S+) '.*?'(?= \([^(),]*, [a-z ]+, \d+ images\))", r"\1", message, flags=re.DOTALL)


@dataclass(frozen=True)
class _Target:
    """What a kind of bundle needs of a series, and its tie-breakers in order."""

    name: str
    suits: Callable[[Series], bool]
    prefers: tuple[Callable[[Series], bool], ...]


_TARGETS = {
    "mr": _Target(
        "an axial T2",
        lambda series: series.is_t2,
        (lambda series: series.is_original, lambda series: not series.says(_FAT_SUPPRESSED, "ScanOptions")),
    ),
    "ct": _Target(
        "an axial chest CT",
        lambda series: series.may_be_chest and not series.says(_NOT_SLICES, "ImageType"),
        (
            lambda series: series.is_original,
            lambda series: series.says(_CHEST, "BodyPartExamined"),
            lambda series: series.says(_LUNG_KERNEL, "ConvolutionKernel"),
        ),
    ),
}


def choose_series(frames: list[Frame], kind: str, path: Path) -> tuple[list[Frame], tuple[str, ...]]:
    """The frames of the series that suits ``kind``, with notes on the choice."""
    if (studies := len({study_of(frame) for frame in frames})) > 1:
        raise DgsegError(f"{path} mixes {studies} DICOM studies or patients. Give each a folder of its own.")
    groups = defaultdict(list)
    for frame in frames:
        groups[frame.get("SeriesInstanceUID")].append(frame)
    every = [Series(group) for group in groups.values()]
    target = _TARGETS[kind]
    volumes = [s for s in every if s.typical.get("Modality") == kind.upper() and not s.is_localiser]
    suited = [s for s in volumes if len(s.frames) > 1 and s.plane == "axial" and not s.says(_SCOUT) and target.suits(s)]
    # A series given alone is the user's choice, and de-identification may have removed what identifies it.
    if len(every) == 1 and volumes:
        doubt = Doubt(f"By its header, {every[0]} does not look like {target.name}.")
        return frames, () if suited else (doubt,)
    if not suited:
        raise DgsegError(
            f"{path} holds no series that looks like {target.name}, which this bundle takes: "
            f"{_listed(every, path)}. Check the bundle, or give a folder that holds only the right series."
        )
    for prefers in target.prefers:
        suited = [series for series in suited if prefers(series)] or suited
    if len(suited) > 1:
        raise DgsegError(
            f"{path} holds several series that look like {target.name}: {_listed(suited, path)}. "
            "Give a folder that holds only the one to segment."
        )
    return suited[0].frames, (f"Of {len(every)} series, {suited[0]} was taken as {target.name}.",)


def _listed(every: list[Series], path: Path) -> str:
    places = [series.typical.path.parent for series in every]
    return "; ".join(
        f"{series} in {place.relative_to(path)}" if path in place.parents else str(series)
        for series, place in zip(every, places, strict=True)
    )
