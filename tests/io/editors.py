"""Labels as other programs write them, made with pydicom and plain bytes alone."""

import numpy as np
from pydicom import FileMetaDataset, uid
from pydicom.pixels import pack_bits
from skimage.measure import find_contours

from tests.io.builders import AFFINE, FLIP, item

TISSUE, PROSTATE = ("85756007", "SCT", "Tissue"), ("41216001", "SCT", "Prostate")


def code(value, scheme, meaning):
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _label(modality, sop_class, **attributes):
    dataset = item(Modality=modality, SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), PatientID="P1")
    dataset.update({"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": uid.generate_uid(), "Manufacturer": "Other"})
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update(attributes)
    return dataset


def seg(regions, affine=AFFINE, *, kind="BINARY", codes=None, series="1.2.3.1", spacing=None, inside=200, **attributes):
    """Regions are (column, row, slice), by name. Empty frames are left out, and the rest are shuffled."""
    lps = FLIP @ affine
    sizes = np.linalg.norm(lps[:3, :3], axis=0)
    numbered = dict(enumerate(regions.values(), 1))
    if kind == "LABELMAP":
        numbered = {None: sum(number * region for number, region in numbered.items())}
    frames = [(number, k) for number, region in numbered.items() for k in range(region.shape[2])]
    frames = [(number, k) for number, k in frames if numbered[number][..., k].any()] or frames[:1]
    frames = [frames[index] for index in np.random.default_rng(0).permutation(len(frames))]
    planes = np.stack([numbered[number][..., k].T for number, k in frames]).astype(np.uint8)
    if kind == "FRACTIONAL":
        planes = np.where(planes, inside, inside // 4).astype(np.uint8)
    groups = [
        item(PlanePositionSequence=[item(ImagePositionPatient=(lps @ [0, 0, k, 1])[:3].round(4).tolist())])
        for _, k in frames
    ]
    for group, (number, _) in zip(groups, frames, strict=True):
        if number:
            group.SegmentIdentificationSequence = [item(ReferencedSegmentNumber=number)]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=(lps[:3, :2] / sizes[:2]).T.ravel().round(8).tolist())],
        PixelMeasuresSequence=[
            item(PixelSpacing=sizes[1::-1].round(8).tolist(), SliceThickness=spacing or sizes[2].round(4))
        ],
    )
    segments = [
        item(
            SegmentNumber=number,
            SegmentLabel=name,
            SegmentedPropertyTypeCodeSequence=code(*(codes or {}).get(name, TISSUE)),
        )
        for number, name in enumerate(regions, 1)
    ]
    bits = 1 if kind == "BINARY" else 8
    dataset = _label(
        "SEG",
        "1.2.840.10008.5.1.4.1.1.66.7" if kind == "LABELMAP" else uid.SegmentationStorage,
        SegmentationType=kind,
        SegmentSequence=segments,
        MaximumFractionalValue=255,
        FrameOfReferenceUID="1.2.3.9",
        ReferencedSeriesSequence=[item(SeriesInstanceUID=series)],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=groups,
    )
    dataset.set_pixel_data(planes, "MONOCHROME2", 8)
    dataset.update({"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1} | attributes)
    if bits == 1:
        dataset.PixelData = pack_bits(planes)
    return dataset


def outlines(region):
    """(column, row, slice) points by marching squares. A hole is a contour of its own."""
    return [
        np.column_stack([line[:-1] - 1, np.full(len(line) - 1, k)])
        for k in range(region.shape[2])
        for line in find_contours(np.pad(region[..., k], 1).astype(float), 0.5)
    ]


def rtstruct(contours, affine=AFFINE, shape="CLOSED_PLANAR"):
    """From lists of voxel indices, by name. The numbers of its ROIs run backwards."""
    lps = FLIP @ affine
    numbers = {name: 40 - place for place, name in enumerate(contours)}

    def contour(points):
        data = (points @ lps[:3, :3].T + lps[:3, 3]).round(3).ravel().tolist()
        return item(ContourGeometricType=shape, NumberOfContourPoints=len(points), ContourData=data)

    return _label(
        "RTSTRUCT",
        uid.RTStructureSetStorage,
        ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID="1.2.3.9")],
        StructureSetROISequence=[item(ROINumber=number, ROIName=name) for name, number in numbers.items()],
        ROIContourSequence=[
            item(ReferencedROINumber=numbers[name], ContourSequence=list(map(contour, contours[name])))
            for name in reversed(contours)
        ],
        RTROIObservationsSequence=[item(ReferencedROINumber=number) for number in numbers.values()],
    )


def save_slicer(path, layers, segments, affine=AFFINE, offset="0 0 0"):
    """``layers`` is (layer, i, j, k), and a segment is its name, its layer and its value, or its name alone."""
    lps, is_layered = FLIP @ affine, len(layers) > 1
    *axes, origin = (f"({','.join(map(str, column))})" for column in lps[:3].T.tolist())
    lines = [
        "NRRD0004",
        "type: unsigned char",
        f"dimension: {3 + is_layered}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, np.shape(layers)[0 if is_layered else 1 :]))}",
        f"space directions: {'none ' if is_layered else ''}{' '.join(axes)}",
        f"kinds: {'list ' if is_layered else ''}domain domain domain",
        "encoding: raw",
        f"space origin: {origin}",
        f"Segmentation_ReferenceImageExtentOffset:={offset}",
    ]
    for number, segment in enumerate(segments):
        keys = ("Name", "Layer", "LabelValue", "Tags")
        lines += [f"Segment{number}_{key}:={value}" for key, value in zip(keys, segment, strict=False)]
    path.write_bytes("\n".join([*lines, "", ""]).encode() + np.asarray(layers, np.uint8).tobytes(order="F"))
    return path
