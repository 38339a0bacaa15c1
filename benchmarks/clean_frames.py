"""How often a bundle finds the lesion in a frame, and how often it finds one in the lesion-free part of that frame.

python benchmarks/clean_frames.py BUNDLE DATA [SITE ...]
"""

import sys
from pathlib import Path

import pandas as pd

import common
from common.data import find_cases
from common.engines.prediction.candidates import SURE
from common.engines.prediction.predictor import Prediction
from common.engines.training.sieve_fitting import lesion_free_part
from common.entry_points import set_up_command


def outcome(prediction: Prediction) -> dict[str, bool]:
    counts = [value for column, value in prediction.measurements.items() if column.endswith("_count")]
    is_sure = any(candidate.confidence >= SURE for candidate in prediction.candidates)
    is_ok = prediction.status == "ok"
    return {
        "counted": bool(counts[0]) if counts else is_sure,
        "ok": is_ok,
        "empty and ok": is_ok and not prediction.mask.any(),
    }


def main(bundle: str, data: str, *sites: str) -> None:
    model = common.load_bundle(bundle)
    rows = []
    for case in find_cases(Path(data))[0]:
        if sites and case["site"] not in sites:
            continue
        scan, label = model.task.read_case(case)
        prediction = model.segment(scan)
        found, truth = prediction.mask > 0, label > 0
        dice = 2 * (found & truth).sum() / max(found.sum() + truth.sum(), 1)
        rows.append({"frames": "with a lesion" if truth.any() else "clean", **outcome(prediction), "dice": dice})
        if part := lesion_free_part(scan, label):
            rows.append({"frames": "clean crops", **outcome(model.segment(part))})
    groups = pd.DataFrame(rows).groupby("frames")
    print(groups.mean().assign(number=groups.size()).round(3).to_string())


if __name__ == "__main__":
    set_up_command()
    main(*sys.argv[1:])
