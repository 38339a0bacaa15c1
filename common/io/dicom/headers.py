"""DICOM headers as frames, so that single-frame and enhanced multi-frame files read alike."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.tag import Tag
from pydicom.uid import UID

from common.errors import DgsegError
from common.io.files import reading

# The functional group in which an enhanced file keeps what a classic one has at its top.
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "RepetitionTime": "MRTimingAndRelatedParametersSequence",
    "ConvolutionKernel": "CTReconstructionSequence",
    "AnatomicRegionSequence": "FrameAnatomySequence",
}
MAX_FRAMES = 100_000
MANUFACTURER = "dgseg"  # of every object that we write
_NOT_PHOTOGRAPHS = ("CT", "MR", "PT", "NM", "US", "CR", "DX", "MG", "XA", "RF", "OPT", "SM")
_tag = cache(Tag)


@dataclass(frozen=True, eq=False, repr=False)  # a header's repr would put the patient's name in logs
class Frame:
    """One plane of pixels: its file, that file's header and its index there."""

    path: Path
    dataset: Dataset
    index: int
    count: int

    def __str__(self) -> str:
        return f"{self.path} (frame {self.index + 1})" if self.count > 1 else str(self.path)

    @property
    def is_photograph(self) -> bool:
        return self.get("Modality") not in _NOT_PHOTOGRAPHS

    def get(self, keyword: str, default: Any = None) -> Any:
        """An attribute's value for this frame; ``default`` if it is absent or empty."""
        places = [self.dataset]
        if group := _GROUPS.get(keyword):
            places = [item for found in self._functional_groups for item in found.get(group, [])] + places
        elements = (place.get(_tag(keyword)) for place in places)
        return next((element.value for element in elements if element is not None and not element.is_empty), default)

    @cached_property
    def _functional_groups(self) -> list[Dataset]:
        own = self.dataset.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.dataset.get("SharedFunctionalGroupsSequence") or []
        return [*own[self.index : self.index + 1], *shared]

    def numbers(self, keyword: str, count: int) -> np.ndarray:
        """A geometry attribute, without which the frame cannot be placed."""
        values = np.array(self.get(keyword, ()), dtype=float)
        if values.shape != (count,) or not np.isfinite(values).all():
            raise DgsegError(
                f"{self} has no valid {keyword}, so it cannot be placed in the patient. "
                "Export the original series with its geometry."
            )
        return values


@dataclass(frozen=True)
class DicomHeader:
    """A scan's source frames, in the order of its slices or of its clip."""

    frames: tuple[Frame, ...]


class Identity(NamedTuple):
    """A file's study and instance (None if it is damaged), and what kind of image it holds."""

    study: tuple[str, ...] | None = None
    instance: str | None = None
    is_slice: bool = False
    is_photograph: bool = False


def read_frames(path: Path) -> list[Frame]:
    """A file's frames; none if it is not an image, such as a report or a segmentation, or is our own result."""
    with reading(path, "DICOM"):
        dataset = dcmread(path, stop_before_pixels=True, force=True)
        sop_class = UID(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or "")
        if dataset.get("Modality") == "SEG" or dataset.get("Manufacturer") == MANUFACTURER:
            return []
        has_pixels = dataset.get("Rows") and dataset.get("Columns")
        if sop_class.is_private:
            if sop_class and not has_pixels:
                return []
        elif sop_class.keyword and "ImageStorage" not in sop_class.keyword:
            return []
        if not has_pixels:
            raise ValueError("it has no image header")
        count = int(dataset.get("NumberOfFrames") or 1)
    if not 0 < count <= MAX_FRAMES:
        raise DgsegError(f"{path} has {count} frames, and the limit is {MAX_FRAMES:,}. Export a part of it.")
    return [Frame(path, dataset, index, count) for index in range(count)]


def study_of(frame: Frame) -> tuple[str, ...]:
    """With the patient, because careless de-identification gives many patients one study UID."""
    return tuple(str(frame.get(key, "")) for key in ("StudyInstanceUID", "PatientID", "PatientName"))


def identify(path: Path) -> Identity | None:
    """What grouping a folder needs to know of a file; None if it is not an image."""
    try:
        with reading(path, "DICOM"):
            frames = read_frames(path)
            if not frames:
                return None
            first = frames[0]
            is_slice = first.count == 1 and first.get("Modality") in ("CT", "MR")
            return Identity(study_of(first), first.get("SOPInstanceUID"), is_slice, first.is_photograph)
    except DgsegError:
        return Identity()
