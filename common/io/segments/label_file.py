"""What a DICOM SEG or RTSTRUCT says of itself: its segments, its images, and whether it is our own result."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.pixels import pixel_array
from pydicom.sr.coding import Code
from pydicom.uid import ImplicitVRLittleEndian, RLELossless

from common.io.dicom.headers import MANUFACTURER
from common.io.files import is_dicom, is_out_of_reach, reading, walk

CHECKSUM = "dgseg checksum "
_KINDS = ("SEG", "RTSTRUCT")
_UNDEFINED_LENGTH = 0xFFFFFFFF
# The paths through a file's sequences to the items that name its series, and its single images.
_TO_SERIES = (
    ("ReferencedSeriesSequence",),
    ("ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"),
)
_TO_IMAGES = (
    (*_TO_SERIES[0], "ReferencedInstanceSequence"),
    (*_TO_SERIES[1], "ContourImageSequence"),
    ("SourceImageSequence",),
    ("PerFrameFunctionalGroupsSequence", "DerivationImageSequence", "SourceImageSequence"),
)


class Term(NamedTuple):
    name: str
    code: Code | None


@dataclass(frozen=True, kw_only=True)
class LabelFile:
    """A SEG or an RTSTRUCT, with the UIDs of what it refers to.

    Attributes:
        is_uncorrected: it is a result of dgseg, and marks what dgseg marked.
    """

    path: Path
    terms: tuple[Term, ...]
    patient: str
    series: frozenset[str]
    images: frozenset[str]
    frames_of_reference: frozenset[str]
    is_uncorrected: bool


def label_files(path: Path) -> list[LabelFile]:
    """The SEGs and RTSTRUCTs at or under ``path``."""
    files = [file for file in (walk(path, lenient=True) if path.is_dir() else [path]) if not is_out_of_reach(file)]
    found = (_label_file(file, (state := file.stat()).st_mtime_ns, state.st_size) for file in files)
    return [label for label in found if label]


@lru_cache(2**16)  # A run reads each case several times, and a study's labels lie among hundreds of images.
def _label_file(path: Path, *version: int) -> LabelFile | None:
    if not is_dicom(path):
        return None
    with reading(path, "DICOM"):
        if dcmread(path, stop_before_pixels=True, force=True, specific_tags=["Modality"]).get("Modality") not in _KINDS:
            return None
        dataset = open_label(path)
        return LabelFile(
            path=path,
            terms=tuple(terms_of(dataset).values()),
            patient=str(dataset.get("PatientID") or ""),
            series=_values(dataset, _TO_SERIES, "SeriesInstanceUID"),
            images=_values(dataset, _TO_IMAGES, "ReferencedSOPInstanceUID"),
            frames_of_reference=_values(dataset, [(), _TO_SERIES[1][:1]], "FrameOfReferenceUID"),
            is_uncorrected=_is_uncorrected(dataset),
        )


def open_label(path: Path) -> Dataset:
    dataset = dcmread(path, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # a bare data set, as planning systems write them
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    # pydicom opens a file that was cut short, with whatever it still holds.
    last = dataset.get_item(max(dataset.keys()))
    is_cut = isinstance(last, RawDataElement) and len(last.value or b"") < last.length < _UNDEFINED_LENGTH
    if is_cut or ("PixelData" if dataset.Modality == "SEG" else "ROIContourSequence") not in dataset:
        raise ValueError("it ends too soon")
    return dataset


def _items(dataset: Dataset, path: tuple[str, ...]) -> Iterator[Dataset]:
    if not path:
        yield dataset
    for item in (dataset.get(path[0]) or ()) if path else ():
        yield from _items(item, path[1:])


def _values(dataset: Dataset, paths: Iterable[tuple[str, ...]], keyword: str) -> frozenset[str]:
    return frozenset(str(item.get(keyword) or "") for path in paths for item in _items(dataset, path)) - {""}


def terms_of(dataset: Dataset) -> dict[int, Term]:
    """Each segment's name and code, under its number."""
    if dataset.Modality == "SEG":
        return {int(segment.SegmentNumber): _segment_term(segment) for segment in dataset.SegmentSequence}
    coded = {
        int(item.ReferencedROINumber): _code(item, "RTROIIdentificationCodeSequence")
        for item in dataset.get("RTROIObservationsSequence", ())
    }
    rois = dataset.StructureSetROISequence
    return {int(roi.ROINumber): Term(str(roi.get("ROIName") or ""), coded.get(int(roi.ROINumber))) for roi in rois}


def _segment_term(segment: Dataset) -> Term:
    name, code = str(segment.get("SegmentLabel") or ""), _code(segment, "SegmentedPropertyTypeCodeSequence")
    # Given no label, dcmqi repeats the code's meaning there, and earlier Slicers put the name in the description.
    if name in ("", "Tissue"):
        name = str(segment.get("SegmentDescription") or name)
    return Term(name, code)


def _code(item: Dataset, keyword: str) -> Code | None:
    code = (item.get(keyword) or [Dataset()])[0]
    value, scheme = code.get("CodeValue") or code.get("LongCodeValue"), code.get("CodingSchemeDesignator")
    return Code(str(value), str(scheme), str(code.get("CodeMeaning", ""))) if value and scheme else None


def seg_plane(seg: Dataset, index: int) -> np.ndarray:
    if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_compressed:
        # pydicom would try GDCM first, which is the least strict about damaged data.
        plugin = "pydicom" if seg.file_meta.TransferSyntaxUID == RLELossless else ""
        return pixel_array(seg, index=index, raw=True, decoding_plugin=plugin)
    # A frame of bits may begin within a byte, which pydicom does not allow for when it decodes one frame.
    size = seg.Rows * seg.Columns
    if not 0 <= 8 * len(seg.PixelData) - size * int(seg.get("NumberOfFrames") or 1) < (16 if size % 8 else np.inf):
        raise ValueError("its pixel data is not as long as its frames")
    start, skipped = divmod(index * size, 8)
    stored = np.frombuffer(seg.PixelData, np.uint8)[start : start + size // 8 + 2]
    return np.unpackbits(stored, bitorder="little")[skipped : skipped + size].reshape(seg.Rows, seg.Columns)


def contour_points(contour: Dataset) -> np.ndarray:
    """In the patient's LPS millimetres."""
    stored = contour.get_item("ContourData").value
    # From the bytes, which is much faster, and also serves where a long contour had to be stored as UN.
    numbers = stored.rstrip(b"\0 ").split(b"\\") if isinstance(stored, bytes) else stored
    return np.array([float(number) for number in numbers]).reshape(-1, 3)


def checksum(dataset: Dataset) -> str:
    """Of what is marked. Our results state it, since an editor may save its changes under our name."""
    parts: Iterable[np.ndarray]
    if dataset.Modality == "SEG":
        parts = (np.packbits(seg_plane(dataset, index)) for index in range(int(dataset.NumberOfFrames)))
    else:
        parts = map(contour_points, _items(dataset, ("ROIContourSequence", "ContourSequence")))
    total = 0
    for part in parts:
        total = zlib.crc32(part.data, total)
    return f"{CHECKSUM}{total:08x}"


def _is_uncorrected(dataset: Dataset) -> bool:
    maker = dataset.get("Manufacturer") or ""
    algorithms = ("SegmentSequence", "SegmentationAlgorithmIdentificationSequence")
    stated = _values(dataset, [algorithms], "AlgorithmParameters")
    stated |= _values(dataset, [("StructureSetROISequence",)], "ROIGenerationDescription")
    if maker in (MANUFACTURER, "") and any(text.startswith(CHECKSUM) for text in stated):
        return checksum(dataset) in stated
    # De-identification may remove the checksum, and 0.2.0 wrote none.
    ways = _values(dataset, [("SegmentSequence",)], "SegmentAlgorithmType")
    ways |= _values(dataset, [("StructureSetROISequence",)], "ROIGenerationAlgorithm")
    return maker == MANUFACTURER and ways <= {"AUTOMATIC"}
