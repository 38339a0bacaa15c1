"""What fine-tuning changed, on the cases that it did not train on."""

import logging
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from common import io
from common.data import Case, Split
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.scoring import LabelledScan
from common.engines.progress_bar import progress_bar
from common.metrics.scores import overlap_counts, overlap_scores
from common.regions import select

logger = logging.getLogger(__name__)

TABLE = "fine_tuning.csv"
_COLUMNS = ["role", "site", "case", "patient", "structure", "dice_before", "dice_after"]
_ROLES = {"unseen": "held-out", "source_test": "test", "validation": "validation"}
_FEW_PATIENTS = 10


def report_change(
    before: Predictor, after: Predictor, split: Split, folder: Path, *, seen: set[str], keeps_best: bool
) -> None:
    """Score both models, write ``fine_tuning.csv`` and log what it shows.

    Args:
        seen: the sites that trained ``before``.
        keeps_best: the validation cases chose the weights of ``after``.
    """
    cases = [(role, case) for role, case in split.roles() if role in _ROLES]
    if not cases:
        count = len({case["patient"] for case in split.train})
        logger.warning(
            f"No patient was spared from training ({count} in all), so it is not known whether fine-tuning helped. "
            "A score needs a site of four patients or more and a --validation_fraction above 0, or a patient whose "
            "split is test in patients.csv."
        )
        return
    rows = []
    with progress_bar("Comparing", len(cases), "case") as bar:
        for role, case in cases:
            rows += [{**case, "role": role} | row for row in _scores(before, after, case)]
            bar.update()
    io.write_table(folder / TABLE, _COLUMNS, [{column: row[column] for column in _COLUMNS} for row in rows])
    for role, word in _ROLES.items():
        for structure in after.task.structures:
            if own := [row for row in rows if (row["role"], row["structure"]) == (role, structure)]:
                _log_change(own, structure, word)
    if len({case["patient"] for _, case in cases}) < _FEW_PATIENTS:
        logger.info("With so few patients, a small difference may be chance.")
    if keeps_best and split.validation:
        logger.info(
            "The validation cases chose which weights to keep, so their score after fine-tuning may be a little high. "
            "--test_fraction sets aside cases that choose nothing."
        )
    if sites := sorted(seen & {case["site"] for _, case in cases}):
        logger.info(f"The first model trained on {', '.join(sites)} too, and may have seen these cases.")
    logger.info(f"Every case's Dice before and after is in {folder / TABLE}.")


def _scores(before: Predictor, after: Predictor, case: Case) -> Iterator[dict[str, Any]]:
    """The first model may be for another task. It then has no score, or one for the structures that it shares."""
    labelled = LabelledScan(after.task, case)
    label = labelled.label
    takes_the_image = (before.task.kind, before.task.num_channels) == (after.task.kind, after.task.num_channels)
    shared = before.task.structures.keys() & after.task.structures.keys() if takes_the_image else set()
    earlier = io.regrid(labelled.predict(before), label.classes.shape, label.affine) if shared else None
    for row in labelled.score(labelled.predict(after), distances=False):
        name, dice = row["structure"], None
        if earlier and name in shared:
            regions = select(earlier.classes, before.task.structures[name])
            dice = overlap_scores(*overlap_counts(regions, select(label.classes, after.task.structures[name])))["dice"]
        yield {"structure": name, "dice_before": dice, "dice_after": row["dice"]}


def _log_change(rows: list[dict[str, Any]], structure: str, role: str) -> None:
    after, patients = fmean(row["dice_after"] for row in rows), len({row["patient"] for row in rows})
    subject = f"Dice of the {structure} on {len(rows)} {role} case(s) of {patients} patient(s), not trained on:"
    if rows[0]["dice_before"] is None:
        logger.info(f"{subject} {after:.3f} after fine-tuning. The first model does not segment it.")
        return
    before = fmean(row["dice_before"] for row in rows)
    better = sum(row["dice_after"] > row["dice_before"] for row in rows)
    message = f"{subject} {before:.3f} before fine-tuning and {after:.3f} after. {better} got better."
    if round(after, 3) < round(before, 3):
        logger.warning(f"{message} The first model did better on them.")
    else:
        logger.info(message)
