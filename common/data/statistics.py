"""Preprocessing settings that nnU-Net, and so the DCAC paper, derives from the training cases."""

import numpy as np

from common.data.split import Split


def median_spacing(split: Split) -> list[float]:
    """The median spacing of the training cases, along the working axes."""
    split.require_data()
    spacings = np.array([split.survey.findings[case["image"]].spacing for case in split.train])
    return np.median(spacings, axis=0).round(4).tolist()


def ct_window(split: Split) -> dict[str, float]:
    """The 0.5 and 99.5 percentiles, mean and deviation of the training cases' foreground."""
    split.require_data()
    samples = [
        scan.pixels[0][classes > 0][::10].copy() for scan, classes in map(split.survey.task.read_case, split.train)
    ]
    values = np.concatenate(samples).astype(np.float64)
    low, high = np.percentile(values, [0.5, 99.5]).tolist()
    return {"low": low, "high": high, "mean": float(values.mean()), "deviation": float(values.std())}
