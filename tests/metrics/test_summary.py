import math

import numpy as np
import pytest

from common.errors import DgsegError
from common.metrics import format_summary, score_case, summarise


def row(site, prediction, label):
    masks = (np.array([list(map(int, text))], np.uint8) for text in (prediction, label))
    (scores,) = score_case(*masks, structures={"polyp": [1]}, affine=None)
    return {"site": site, "case": f"{prediction}_{label}", **scores}


ROWS = [
    row("north", "0110", "0100"),
    row("far_south", "0011", "0011"),
    row("north", "0000", "1110"),
    row("north", "0000", "0000"),
    row("north", "1000", "0000"),
]


def test_means_counts_and_pooled_scores():
    north, south = summarise(ROWS)
    assert north == pytest.approx(
        {
            "site": "north",
            "structure": "polyp",
            "cases": 4,
            "dice": (2 / 3 + 1) / 4,
            "iou": 1.5 / 4,
            "precision": 1.5 / 4,
            "recall": 2 / 4,
            "accuracy": (5 / 6 + 1 / 2 + 1 + 3 / 8) / 4,
            "asd": 1 / 3,
            "hd95": 0.9,
            "unit": "px",
            "empty_predictions": 2,
            "empty_labels": 2,
            "missed": 1,
            "undefined_distances": 3,
            "pooled_iou": 1 / 6,
            "pooled_precision": 1 / 3,
            "pooled_recall": 1 / 4,
        }
    )
    assert (south["cases"], south["dice"], south["undefined_distances"]) == (1, 1, 0)


def test_giving_up_on_a_hard_case_raises_no_overlap_and_is_flagged():
    easy = row("a", "0110", "0110")
    (tried,) = summarise([easy, row("a", "1100", "0111")])
    (gave_up,) = summarise([easy, row("a", "0000", "0111")])
    assert all(gave_up[key] < tried[key] for key in ("dice", "iou", "precision", "recall"))
    assert gave_up["asd"] < tried["asd"]
    assert "*" in format_summary([gave_up]) and "*" not in format_summary([tried])


def test_table():
    assert format_summary(summarise(ROWS)).splitlines() == [
        "     site structure  cases  dice   iou precision recall accuracy   asd  hd95 unit",
        "    north     polyp      4 0.417 0.375     0.375  0.500    0.677 0.33* 0.90*   px",
        "far_south     polyp      1 1.000 1.000     1.000  1.000    1.000  0.00  0.00   px",
        "* north polyp: distances leave out 3 of 4 cases (empty predictions 2, of which missed 1; empty labels 2)",
    ]


def test_a_mean_of_nothing_is_not_zero():
    summary = summarise([row("a", "00", "01")])
    assert math.isnan(summary[0]["asd"])
    assert "-*" in format_summary(summary)
    assert format_summary(summarise([])) == "No cases were scored."


def test_gland_slices_are_averaged_and_shown():
    summary = summarise([{**ROWS[0], "dice_gland_slices": value} for value in (0.5, 0.8, math.nan)])
    assert summary[0]["dice_gland_slices"] == pytest.approx(0.65)
    assert "0.650" in format_summary(summary)


def test_units_are_never_mixed():
    with pytest.raises(DgsegError, match="north mixes"):
        summarise([ROWS[0], {**ROWS[0], "unit": "mm"}])
