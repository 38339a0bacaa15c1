"""How often `dgseg report` warns of drift, on simulated records of one year and two scanners.

python benchmarks/drift.py [RECORDS]
"""

import sys

import numpy as np
import pandas as pd

from common.evaluation.monitoring.drift import find_drift

# Each kind's changes to the first scanner: the factor on novelty, and the added flag rate, in each month.
STEADY = np.ones(12), np.zeros(12)
KINDS = {
    "Steady": STEADY,
    "Steady, but each month's patients move novelty by 3%": STEADY,
    "Steady, but ten frames come from each patient": STEADY,
    "Novelty 30% higher in the last three months": (np.repeat([1, 1.3], [9, 3]), STEADY[1]),
    "Novelty 30% higher in the last month": (np.repeat([1, 1.3], [11, 1]), STEADY[1]),
    "Novelty climbing by 30% over the year": (np.linspace(1, 1.3, 12), STEADY[1]),
    "Flag rate 20 points higher in the last three months": (STEADY[0], np.repeat([0, 0.2], [9, 3])),
}


def record(kind: str, monthly: int, random: np.random.Generator) -> pd.DataFrame:
    """Novelty is log-normal, and 10% higher on the second scanner. A case is flagged for it, or 3% for other causes."""
    factors, added = KINDS[kind]
    month, is_first = np.tile(np.arange(12).repeat(monthly), 2), np.repeat([True, False], 12 * monthly)
    noise, day = random.normal(0, 0.18, len(month)), random.integers(28, size=len(month))
    if "frames" in kind:  # Half of the variance is then the patient's.
        day = day[::10].repeat(10)
        noise = (noise + random.normal(0, 0.18, len(month) // 10).repeat(10)) / np.sqrt(2)
    if "3%" in kind:
        noise += random.normal(0, 0.03, 12)[month]
    novelty = np.exp(noise) * np.where(is_first, factors[month], 1.1)
    flagged = (novelty > 1.5) | (random.random(len(month)) < 0.03 + is_first * added[month])
    dates = (np.datetime64("2026-01") + month + day.astype("timedelta64[D]")).astype(str)
    columns = {"bundle": "model", "scanner": np.where(is_first, "first", "second"), "date": dates}
    return pd.DataFrame(columns | {"novelty": novelty, "flagged": flagged.astype(float)})


def main(records: int = 200) -> None:
    sizes = (20, 100, 400)
    print(f"| Record | {' | '.join(f'{size} a month' for size in sizes)} |\n|---|{'--:|' * len(sizes)}")
    for kind in KINDS:
        random = np.random.default_rng(0)
        shares = [np.mean([bool(find_drift(record(kind, size, random))) for _ in range(records)]) for size in sizes]
        print(f"| {kind} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
