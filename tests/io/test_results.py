"""The objects that go to a PACS, read with pydicom and Matplotlib alone."""

import nibabel as nib
import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from pydicom import dcmread

from common.data import Task
from common.io import Findings, find_inputs, read_scan
from common.io.caption import REVIEW_COLOUR
from common.io.dicom.results import make_results
from tests.io.builders import (
    DESCRIBED,
    FLIP,
    PHOTO,
    enhanced,
    make_affine,
    photograph,
    save,
    save_series,
    seg_on_grid,
    slices,
)
from tests.programs import assert_valid_dicom

NESTED = {"gland": [1, 2], "lesion": [2], "absent": [3]}


def written(folder, classes, scan, needs_review=False, name="bundle"):
    findings = Findings(measurements={"gland_volume_ml": 41.54}, needs_review=needs_review, reason="Why. " * 40)
    options = {"structures": NESTED, "algorithm": (name, "1"), "descriptions": DESCRIBED, "findings": findings}
    objects = make_results(classes, scan, rtstruct=True, **options)
    return {name: save(folder / f"{name}.dcm", dataset) for name, dataset in objects.items()}


def inside_contours(roi, shape, affine):
    """How many contours hold each voxel's centre."""
    counts = np.zeros(shape, int)
    centres = np.indices(shape[:2]).reshape(2, -1).T
    for contour in roi.get("ContourSequence", []):
        points = nib.affines.apply_affine(np.linalg.inv(FLIP @ affine), np.reshape(contour.ContourData, (-1, 3)))
        assert len(points) == contour.NumberOfContourPoints and np.ptp(points[:, 2]) < 1e-3
        counts[..., round(points[0, 2])] += Polygon(points[:, :2]).contains_points(centres).reshape(shape[:2])
    return counts


@pytest.mark.parametrize("seed", range(6))
def test_the_seg_and_the_structure_set_hold_the_mask_with_its_holes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    affine = make_affine(rng.uniform(-180, 180, 3), rng.uniform(0.3, 4, 3), rng.uniform(-200, 200, 3))
    affine[:3, 2] = affine[:3, 2] * (-1) ** seed + 0.3 * (seed % 3) * affine[:3, 1]
    stored = rng.choice(3, (4, 13, 18), p=[0.25, 0.3, 0.45]).astype(np.uint16)
    stored[1], stored[2, 1:10, 2:11], stored[2, 3:8, 4:9], stored[2, 5, 6] = 0, 1, 0, 1  # an island in a hole
    series = slices(stored, affine)
    scan = read_scan(save_series(tmp_path / "in", [enhanced(series)] if seed > 3 else series), "mr")
    classes = scan.pixels[0].astype(np.uint8)
    paths = written(tmp_path, classes, scan)
    rois = dcmread(paths["rtstruct"]).ROIContourSequence
    for roi, members in zip(rois, NESTED.values(), strict=True):
        np.testing.assert_array_equal(inside_contours(roi, stored.T.shape, affine), np.isin(stored.T, members))
    np.testing.assert_array_equal(seg_on_grid(paths["seg"], stored.T.shape, affine) > 0, stored.T > 0)
    assert [list(roi.ROIDisplayColor) for roi in rois[:2]] == [[255, 255, 0], [0, 255, 255]]
    label = Task("mr", [[0], [1], [2], [3]], NESTED).read_label(paths["rtstruct"], scan)
    np.testing.assert_array_equal(label.classes, classes)
    assert "own result" in label.notes[0]


@pytest.mark.parametrize(
    ("degrees", "orientation"),
    [((5, 0, 0), "LP"), ((180, 0, 90), "LP"), ((90, 0, 0), "LF"), ((0, 90, 0), "PF")],
)
def test_a_capture_shows_its_source_slice_the_right_way_round(tmp_path, degrees, orientation):
    affine = make_affine(degrees, (1, 2, 3))
    stored = np.zeros((6, 12, 20), np.uint16)
    # In two slices, the corner that is furthest to the patient's right, front and head.
    for k in (1, 2):
        corners = [(k, row, column) for row in (2, 9) for column in (2, 17)]
        stored[max(corners, key=lambda corner: (affine[:3, :3] @ corner[::-1]).sum())] = 100 * k
    series = slices(stored, affine)
    scan = read_scan(save_series(tmp_path / "in", series), "mr")
    paths = written(tmp_path, (scan.pixels[0] == 200).astype(np.uint8), scan)
    capture = dcmread(paths["sc01"])
    assert "sc02" not in paths and "".join(capture.PatientOrientation) == orientation
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == series[2].SOPInstanceUID
    rows, columns = np.nonzero((capture.pixel_array[:400] == (255, 255, 0)).all(axis=2))
    assert rows.size and rows.max() < 150 and columns.max() < 150


@pytest.mark.parametrize(
    ("source", "needs_review", "is_empty"),
    [
        ("series", True, False),
        ("enhanced", False, False),
        ("series", False, True),
        ("picture", False, False),
        ("clip", True, False),
    ],
)
def test_every_object_is_valid_and_warns_and_is_no_input(tmp_path, source, needs_review, is_empty):
    kind, files = {
        "series": ("mr", slices()),
        "enhanced": ("mr", [enhanced(slices())]),
        "picture": ("picture", [photograph(ImageLaterality="R", BurnedInAnnotation="YES")]),
        "clip": ("picture", [photograph(np.stack([PHOTO] * 45))]),
    }[source]
    scan = read_scan(save_series(tmp_path, files), kind)
    before = find_inputs(tmp_path, kind)
    classes = np.zeros(scan.shape, np.uint8) if is_empty else (scan.pixels[0] % 3).astype(np.uint8)
    paths = written(tmp_path, classes, scan, needs_review, "a long name " * 9)
    captures = 1 if is_empty else {"picture": 1, "clip": 40}.get(source, 6)
    assert len(paths) == 2 + (kind == "mr") + captures
    assert_valid_dicom(*list(paths.values())[:4])
    for dataset in map(dcmread, paths.values()):
        assert dataset.SeriesDescription.endswith("research only")
        assert dataset.SeriesDescription.startswith("REVIEW") == needs_review
        assert (dataset.PatientID, dataset.StudyInstanceUID) == ("P1", "1.2.3")
    capture = dcmread(paths["sc01"])
    assert (capture.pixel_array[:, -1] == REVIEW_COLOUR).all(axis=1).any() == needs_review
    assert capture.get("BurnedInAnnotation") == files[0].get("BurnedInAnnotation")
    assert find_inputs(tmp_path, kind) == before and read_scan(tmp_path, kind).shape == scan.shape
