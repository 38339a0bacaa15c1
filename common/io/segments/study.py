"""Which of a study's labels goes with which of its images."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from common.errors import DgsegError
from common.io.dicom.headers import DicomHeader, Frame, read_frames
from common.io.dicom.series import Series
from common.io.dicom.suitability import suits
from common.io.find import input_files
from common.io.scan import Scan
from common.io.segments.label_file import LabelFile, label_files
from common.io.segments.names import Vocabulary
from common.io.series_rule import SeriesRule


def labels_of(path: Path, image: Scan, vocabulary: Vocabulary) -> list[LabelFile]:
    """The files at or under ``path`` that may be the label of ``image``. There is at least one."""
    found = _of_the_task(path, vocabulary)
    if not found:
        if label_files(path):
            raise DgsegError(
                f"{path} holds only dgseg's own result, uncorrected, which is no label. Add the corrected SEG or "
                "RTSTRUCT. If the result is right as it is, copy it to labels/ under the case's name."
            )
        raise DgsegError(f"{path} is no DICOM SEG or RTSTRUCT, and holds none. Give one, or a NIfTI or PNG label.")
    drawn_on_it = [label for label in found if is_drawn_on(label, image)]
    in_its_space = [label for label in found if _may_lie_on(label, image)]
    if not drawn_on_it and not in_its_space:
        raise DgsegError(
            f"{found[0].path} was not drawn on {image.name}: it refers to other images, of another patient or frame "
            "of reference. Give the images that it was drawn on. If they were de-identified, do both in one go."
        )
    return drawn_on_it or in_its_space


def _of_the_task(path: Path, vocabulary: Vocabulary) -> list[LabelFile]:
    """Those that name a structure, or else all, so that the error can list their names. A file is taken as given."""
    found = [label for label in label_files(path) if not (label.is_uncorrected and path.is_dir())]
    naming = [
        label for label in found if any(vocabulary.named(name) or vocabulary.coded(code) for name, code in label.terms)
    ]
    return naming or found


def is_drawn_on(label: LabelFile, image: Scan) -> bool:
    """Whether the label refers to the image, or the image is no DICOM and has nothing to refer to."""
    if not isinstance(image.header, DicomHeader):
        return True
    frames = image.header.frames
    if label.images and image.affine is None:
        return frames[0].get("SOPInstanceUID") in label.images
    is_same_series = frames[0].get("SeriesInstanceUID") in label.series and _is_same_patient(label, frames[0])
    return is_same_series or any(frame.get("SOPInstanceUID") in label.images for frame in frames)


def _may_lie_on(label: LabelFile, image: Scan) -> bool:
    if not isinstance(image.header, DicomHeader):
        return True
    first = image.header.frames[0]
    if image.affine is None:
        return not label.images and not label.series and _is_same_patient(label, first)
    return first.get("FrameOfReferenceUID") in label.frames_of_reference and _is_same_patient(label, first)


def _is_same_patient(label: LabelFile, frame: Frame) -> bool:
    return not label.patient or frame.get("PatientID", label.patient) == label.patient


def labelled_series(study: Path, label: Path, kind: str, rule: SeriesRule, vocabulary: Vocabulary) -> str | None:
    """Where several series of a study suit, the UID of the one that the label was drawn on."""
    drawn_on = {uid for found in _of_the_task(label, vocabulary) for uid in found.series}
    if not drawn_on:
        return None
    frames = defaultdict(list)
    for frame in frames_in(study):
        if frame.get("Modality") == kind.upper():
            frames[frame.get("SeriesInstanceUID")].append(frame)
    suited = {uid for uid, own in frames.items() if suits(Series(own), rule, kind)}
    return min(suited & drawn_on) if len(suited) > 1 and len(suited & drawn_on) == 1 else None


def frames_in(study: Path) -> list[Frame]:
    return [frame for file in input_files(study) for frame in read_frames(file)]
