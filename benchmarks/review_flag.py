"""Measures a run's review flag on cases that did not calibrate it, and on images of other things.

python benchmarks/review_flag.py RUN DATA [FOLDER_OF_WRONG_IMAGES ...]

RUN needs a source test split (--test_fraction) or held-out sites. DATA is the data set that it was trained on.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import stats

from common import Predictor, io, load_bundle
from common.data.cases import find_cases
from common.engines.prediction.review import FAILING_DICE

MOST_WRONG_IMAGES = 250
TIMED_CASES = 8


def auroc(failures: np.ndarray, others: np.ndarray) -> float:
    """The chance that a failure has the lower score."""
    return stats.mannwhitneyu(others, failures).statistic / (len(others) * len(failures))


def labelled(model: Predictor, run: Path, images: dict[tuple[str, str], str]) -> None:
    scores, groups = defaultdict(list), defaultdict(list)
    for row in io.read_table(run / "cases.csv", ["site", "case"]):
        scores[row["site_unseen"] == "True", row["site"], row["case"]].append(float(row["dice"]))
    for (unseen, site, case), dice in scores.items():
        result = model.segment(images[site, case])
        expected, nearest = result.assessment["expected_dice"] or 0, result.assessment["nearest_site"]
        row = (fmean(dice), result.status == "review", expected, np.mean(result.mask > 0), nearest == site)
        groups["unseen sites" if unseen else "source sites"].append(row)
    for title, rows in groups.items():
        dice, flagged, expected, area, own_site = np.array(rows).T
        failed = dice < FAILING_DICE
        print(
            f"{title}: {flagged.mean():.1%} of {len(dice)} flagged; {flagged[~failed].sum():.0f} of {(~failed).sum()} "
            f"good cases, {flagged[failed].sum():.0f} of {failed.sum()} failures; mean Dice {dice.mean():.3f}, "
            f"expected {expected.mean():.3f}; nearest site its own in {own_site.mean():.0%}"
        )
        if failed.any() and not failed.all():
            print(
                f"  AUROC for Dice under {FAILING_DICE}: expected Dice {auroc(expected[failed], expected[~failed]):.3f}"
                f", mask area {auroc(area[failed], area[~failed]):.3f}"
            )


def wrong(model: Predictor, folder: Path) -> None:
    paths = [path for path in io.find_inputs(folder, model.task.kind) if path.parent.name != "labels"]
    results = [model.segment(path) for path in paths[:: -(-len(paths) // MOST_WRONG_IMAGES)]]
    least = min(result.assessment["novelty"] for result in results)
    flagged = sum(result.status == "review" for result in results)
    print(f"{folder.name}: {flagged} of {len(results)} flagged; least novelty {least:.2f}")


def cost(model: Predictor, images: list[str]) -> None:
    calibration, seconds = model.calibration, np.zeros(2)
    for image in images:
        for index, choice in enumerate((None, calibration)):
            model.calibration, started = choice, time.perf_counter()
            model.segment(image)
            seconds[index] += time.perf_counter() - started
    print(f"the flag adds {seconds[1] / seconds[0] - 1:.0%} to the time from file to mask")


def main(run: Path, data: Path, *wrong_folders: Path) -> None:
    model = load_bundle(run / "bundle")
    print(f"novelty limit {model.calibration.novelty_limit:.2f}")
    images = {(case["site"], case["case"]): case["image"] for case in find_cases(data)[0]}
    labelled(model, run, images)
    for folder in wrong_folders:
        wrong(model, folder)
    cost(model, list(images.values())[: TIMED_CASES * (8 if model.task.kind == "picture" else 1)])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
