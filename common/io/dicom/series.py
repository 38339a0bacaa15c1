"""What a series' headers say it is, in the words of the scanners' makers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from common.io.anatomy import parts_named
from common.io.dicom.headers import Frame


def word(pattern: str) -> str:
    """A pattern that matches only between what are not letters: descriptions join words with underscores."""
    return rf"(?<![a-z])(?:{pattern})(?![a-z])"


_PREFIX = r"(?<![a-z])([sed]|ax|tra|sag|cor)?"
# In order: the first that matches decides.
_WEIGHTINGS = {
    "adc": r"adc|apparent",
    "map": r"map",
    "dwi": r"dwi|dti|diff|trace",
    "flair": r"flair|dark.?fl",
    "stir": r"stir|tirm",
    "t2star": rf"t2[\W_]?(\*|star)|{word('swi|swan')}",
    "t1": rf"{_PREFIX}t1(?!\d)|mp.?rage",
    "t2": rf"{_PREFIX}t2",
    "pd": word("pdw?|proton.density"),
}
_STEADY_STATE = rf"tru.?fi|true.?fisp|fiesta|ssfp|{word('b.?[ft]fe|trfi?')}"
_SINGLE_SHOT = rf"haste|ss.?[ft]se|single.?shot|{word('ssh|fase')}"
_SCOUT = rf"locali[sz]|scout|survey|surview|topogram|scanogram|{word('loc')}"
_NOT_SLICES = rf"{word('mip|minip')}|perfusion"
_SHARP = rf"lung|bone|sharp|edge|{word('y[abcd]')}|(?<![a-z])([bhiuq][lr]?[5-9]\d|fc(3[01]|[58]\d))"
_PHASES = {
    "plain": rf"nativ|plain|non.?con|unenh|without|{word('pre|wo|w/o')}",
    "arterial": rf"arteri|{word('art')}",
    "venous": rf"ven(ous|oes|ös)|portal|{word('pv|ven')}",
    "delayed": rf"delay|{word('late')}",
    "enhanced": rf"\+ ?c(?![a-z])|{word('post|gd|gad|km')}",
}


@dataclass(frozen=True, eq=False)
class Series:
    """The frames that share a SeriesInstanceUID."""

    frames: list[Frame]

    @property
    def typical(self) -> Frame:
        """The middle frame, as a stray localiser comes first or last."""
        return self.frames[len(self.frames) // 2]

    def __str__(self) -> str:
        return (
            f"series {'?' if self.number is None else self.number} '{self.description}' "
            f"({self.typical.get('Modality', 'no modality')}, {self.plane}, {len(self.frames)} images)"
        )

    @property
    def description(self) -> str:
        return str(self.typical.get("SeriesDescription", ""))

    @property
    def number(self) -> int | None:
        number = self.typical.get("SeriesNumber")
        return int(number) if isinstance(number, int) else None

    def says(self, pattern: str, *keywords: str) -> bool:
        """Whether the description, or another of the given attributes, matches a pattern."""
        text = " ".join(str(self.typical.get(key, "")) for key in ("SeriesDescription", *keywords))
        return re.search(pattern, text, re.IGNORECASE) is not None

    @cached_property
    def _axes(self) -> np.ndarray | None:
        """Along a row, down a column, and across the slices."""
        cosines = self.typical.get("ImageOrientationPatient", ())
        return np.array([cosines[:3], cosines[3:], np.cross(cosines[:3], cosines[3:])]) if len(cosines) == 6 else None

    @property
    def plane(self) -> str:
        if self._axes is None:
            return "no orientation"
        return ("sagittal", "coronal", "axial")[np.abs(self._axes[2]).argmax()]

    @cached_property
    def _corners(self) -> np.ndarray:
        positions = [frame.get("ImagePositionPatient", ()) for frame in self.frames]
        return np.array([position for position in positions if len(position) == 3] or [(0, 0, 0)], float)

    @cached_property
    def _levels(self) -> np.ndarray:
        """Each distinct position across the slices."""
        return np.zeros(1) if self._axes is None else np.unique((self._corners @ self._axes[2]).round(1))

    @property
    def is_one_stack(self) -> bool:
        """Whether it has one image at each position, and not several times or echoes."""
        return len(self._levels) > 0.75 * len(self.frames)

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self._levels))

    @property
    def slice_mm(self) -> float:
        """The slices' thickness, or else their distance."""
        return float(self.typical.get("SliceThickness") or self.length_mm / max(len(self._levels) - 1, 1))

    @property
    def _sides_mm(self) -> np.ndarray:
        spacing = np.broadcast_to(np.array(self.typical.get("PixelSpacing", 1), float), 2)
        return spacing[::-1] * (self.typical.dataset.Columns, self.typical.dataset.Rows)

    @property
    def field_mm(self) -> float:
        return float(self._sides_mm.max())

    def lies_with(self, other: Series) -> bool:
        """Whether both cover about the same place, as a repeat does and the next station or the other side not."""
        if self._axes is None or other._axes is None:
            return False
        here, there = (s._corners.mean(axis=0) + s._sides_mm @ np.asarray(s._axes)[:2] / 2 for s in (self, other))
        return bool((np.abs(self._axes @ (here - there)) <= np.r_[self._sides_mm / 4, self.length_mm / 2]).all())

    @property
    def is_localiser(self) -> bool:
        return "LOCALIZER" in self.typical.get("ImageType", ())

    @property
    def is_volume(self) -> bool:
        """Whether it is slices through the patient, and no scout, projection or watch on one slice."""
        return len(self._levels) > 1 and not self.says(_SCOUT) and not self.says(_NOT_SLICES, "ImageType")

    @property
    def is_original(self) -> bool:
        return "DERIVED" not in self.typical.get("ImageType", ())

    @property
    def is_fast(self) -> bool:
        """Whether it is a single-shot or steady-state MR, which trades detail for speed."""
        return self.says(f"{_SINGLE_SHOT}|{_STEADY_STATE}|h2d1", "SequenceName", "PulseSequenceName")

    @property
    def is_fat_suppressed(self) -> bool:
        return self.says(rf"{word('s?fs')}|fat.?sat|spair|spir", "ScanOptions")

    @property
    def is_sharp(self) -> bool:
        """Whether a CT's kernel is one for lung or bone. The description counts only where none is stated."""
        kernel = str(self.typical.get("ConvolutionKernel", ""))
        return kernel in ("L", "D", "E") or re.search(_SHARP, kernel or self.description, re.IGNORECASE) is not None

    @property
    def weighting(self) -> str | None:
        get = self.typical.get
        named = next((name for name, words in _WEIGHTINGS.items() if self.says(words, "ImageType")), None)
        if "EP" in get("ScanningSequence", ()) and named in (None, "t2"):
            return "dwi"
        named = named or next((n for n, words in _WEIGHTINGS.items() if self.says(words, "AcquisitionContrast")), None)
        echo, repetition = get("EchoTime") or get("EffectiveEchoTime", 0), get("RepetitionTime", 0)
        if named or not echo or not repetition or self.says(_STEADY_STATE):
            return named
        if repetition >= 1000 and echo >= 70:
            return "flair" if get("InversionTime", 0) > 1500 else "t2"
        return "t1" if repetition <= 800 and echo <= 30 else None

    @property
    def phase(self) -> tuple[str | None, bool]:
        """The contrast phase that it is named as, and whether an agent is recorded."""
        named = next((name for name, words in _PHASES.items() if self.says(words)), None)
        return named, bool(self.typical.get("ContrastBolusAgent"))

    @property
    def described_parts(self) -> set[str]:
        return parts_named(self.description)

    @property
    def coded_parts(self) -> set[str]:
        get = self.typical.get
        regions = [str(item.get("CodeMeaning", "")) for item in get("AnatomicRegionSequence", ())]
        named = parts_named(" ".join([str(get("BodyPartExamined", "")), *regions]))
        return named or ({"eye"} if get("Modality") == "OP" else set())

    @property
    def study_parts(self) -> set[str]:
        return parts_named(" ".join(str(self.typical.get(key, "")) for key in ("StudyDescription", "ProtocolName")))


def without_descriptions(message: str) -> str:
    """A message without the descriptions of the series that it lists, which are free text and may name a patient."""
    return re.sub(r"(series \S+) '.*?'(?= \([^(),]*, [a-z ]+, \d+ images\))", r"\1", message, flags=re.DOTALL)
