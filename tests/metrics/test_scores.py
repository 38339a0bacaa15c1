import math

import numpy as np
import pytest
from medpy.metric import binary
from scipy import ndimage

from common.errors import DgsegError
from common.metrics import score_case

OVERLAPS = ("dice", "iou", "precision", "recall")


def score(prediction, label, affine=None, **options):
    (row,) = score_case(prediction, label, structures={"lesion": [1]}, affine=affine, **options)
    return row


def box(shape, *where):
    mask = np.zeros(shape, np.uint8)
    mask[where] = 1
    return mask


def blobs(rng, shape):
    field = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    return (field > np.quantile(field, rng.uniform(0.7, 0.97))).astype(np.uint8)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("spacing", [None, (0.6, 1.1, 3.5)])
def test_scores_equal_medpy(seed, spacing):
    rng = np.random.default_rng(seed)
    shape = (23, 31, 9) if spacing else (37, 58)
    prediction, label = blobs(rng, shape), blobs(rng, shape)
    affine = None
    if spacing:
        affine = np.eye(4)
        affine[:3, :3] = np.linalg.qr(rng.normal(size=(3, 3)))[0] * spacing
        affine[:3, 3] = (40, -70, 12)
    expected = {
        "dice": binary.dc(prediction, label),
        "iou": binary.jc(prediction, label),
        "precision": binary.precision(prediction, label),
        "recall": binary.recall(prediction, label),
        "accuracy": (binary.sensitivity(prediction, label) + binary.specificity(prediction, label)) / 2,
        "asd": binary.assd(prediction, label, spacing),
        "hd95": binary.hd95(prediction, label, spacing),
        "unit": "mm" if spacing else "px",
    }
    row = score(prediction, label, affine)
    assert {key: row[key] for key in expected} == pytest.approx(expected)
    one_way = score(prediction, label, affine, one_way_asd=True)
    assert one_way["asd"] == pytest.approx(binary.asd(prediction, label, spacing))
    assert one_way["hd95"] == row["hd95"]


def test_hand_worked_row():
    # The prediction is columns 1-2 of a row and the label columns 2-5: distances 1, 0 and 0, 1, 2, 3.
    row = score(box((3, 8), 1, slice(1, 3)), box((3, 8), 1, slice(2, 6)))
    assert (row["tp"], row["fp"], row["fn"], row["tn"], row["empty"]) == (1, 1, 3, 19, "")
    assert [row[key] for key in (*OVERLAPS, "accuracy", "asd", "hd95")] == pytest.approx(
        [1 / 3, 1 / 5, 1 / 2, 1 / 4, (1 / 4 + 19 / 20) / 2, 7 / 6, 2.75]
    )


def test_millimetres_are_true_on_a_sheared_grid():
    affine = np.diag([1.0, 2.0, 4.0, 1.0])
    affine[1, 2] = 3  # each slice slides 3 mm, so one slice up and three rows back is (0, -3, 4)
    assert score(box((3, 6, 4), 1, 4, 1), box((3, 6, 4), 1, 1, 2), affine)["asd"] == pytest.approx(5)


def test_a_structure_is_the_union_of_its_classes():
    label = np.array([[0, 1, 2, 2, 1]], np.uint8)
    prediction = np.array([[0, 1, 1, 2, 2]], np.uint8)
    rows = score_case(prediction, label, structures={"disc": [1, 2], "cup": [2]}, affine=None)
    assert [(row["structure"], row["dice"]) for row in rows] == [("disc", 1), ("cup", 0.5)]


@pytest.mark.parametrize(
    ("predicted", "true", "empty", "overlap", "accuracy"),
    [(0, 0, "both", 1, 1), (0, 1, "prediction", 0, 0.5), (1, 0, "label", 0, 0.45)],
)
def test_empty_masks(predicted, true, empty, overlap, accuracy):
    dot = box((2, 5), 1, 3)
    row = score(dot * predicted, dot * true)
    assert row["empty"] == empty
    assert [row[key] for key in OVERLAPS] == [overlap] * 4
    assert row["accuracy"] == pytest.approx(accuracy)
    assert math.isnan(row["asd"]) and math.isnan(row["hd95"])


def test_a_label_that_fills_the_picture_can_be_matched():
    full = np.ones((4, 6), np.uint8)
    row = score(full, full)
    assert (row["accuracy"], row["asd"]) == (1, 0)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_gland_slices_follow_the_axial_axis(order):
    label = box((5, 6, 9), 2, 3, [3, 5])
    prediction = box((5, 6, 9), 2, 3, slice(0, 7))
    affine = np.diag([3.0, 1.0, -1.0, 1.0])[:, [*order, 3]]
    row = score(prediction.transpose(order), label.transpose(order), affine, gland_slices=True)
    assert row["dice"] == pytest.approx(4 / 9)
    assert row["dice_gland_slices"] == pytest.approx(4 / 5)  # slice 4 is within the range


def test_gland_slices_of_an_empty_label_are_undefined():
    dot = box((3, 4, 5), 1, 1, 1)
    assert math.isnan(score(dot, dot * 0, np.eye(4), gland_slices=True)["dice_gland_slices"])


def test_distances_can_be_skipped():
    dot = box((2, 5), 1, 3)
    row = score(dot, dot, distances=False)
    assert row["dice"] == 1 and math.isnan(row["asd"]) and math.isnan(row["hd95"])


@pytest.mark.parametrize(
    ("prediction", "label", "options", "message"),
    [
        (box((1, 5)), box((4, 5)), {}, "own grid"),
        (box((3, 4, 5)), box((3, 4, 5)), {}, "without an affine"),
        (box((4, 5)), box((4, 5)), {"affine": np.eye(4)}, "with an affine"),
        (np.full((4, 5), 0.99), box((4, 5)), {}, "not probabilities"),
        (box((4, 5)), box((4, 5)), {"gland_slices": True}, "needs a volume"),
    ],
)
def test_refusals(prediction, label, options, message):
    with pytest.raises(DgsegError, match=message):
        score(prediction, label, **options)
