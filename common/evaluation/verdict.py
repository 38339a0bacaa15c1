"""Whether any method is really better than the baseline, in plain words."""

import math
from dataclasses import dataclass, field

from common.evaluation.comparison import BASELINE, Comparison, Line
from common.evaluation.statistics import LEVEL
from common.evaluation.wording import counted, listed

FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Verdict:
    sentence: str
    details: list[str] = field(default_factory=list)
    winners: list[str] = field(default_factory=list)


def judge(comparison: Comparison) -> Verdict:
    """A difference in Dice is real if it passes the test over patients, and still does with the seeds' noise."""
    lines, seeds = comparison.tables[0].contenders, len(comparison.seeds[BASELINE])
    question = f"whether any method is really better than {BASELINE} on these sites"
    if not lines:
        return Verdict(f"No method competed with the baseline, so this benchmark cannot say {question}.")
    if seeds < FEWEST_SEEDS:
        return Verdict(
            f"With {counted(seeds, 'seed')}, this benchmark cannot say {question}.",
            [
                "Two runs of one method can differ as much as two methods do, and tests over patients miss that.",
                f"Repeat the command with --seeds {FEWEST_SEEDS}, which keeps these runs and adds the rest.",
            ],
        )
    if lone := [site for site in comparison.sites if comparison.count(site)[1] < 2]:
        return Verdict(
            f"This benchmark cannot say {question}.",
            [f"Only one patient was scored at {listed(lone)}, so nothing shows how patients differ there."],
        )
    # Only another tool's masks can have fewer seeds than the baseline.
    unjudged = [line.method for line in lines if len(line.seed_means) < FEWEST_SEEDS]
    differing = [line for line in lines if line.p < LEVEL and line.method not in unjudged]
    differing.sort(key=_points, reverse=True)
    real = [line for line in differing if line.p_with_seeds < LEVEL]
    winners = [line for line in real if _points(line) > 0]
    details = [_describe(line, comparison) for line in real]
    if lucky := [f"{line.method} ({_points(line):+.1f})" for line in differing if line.p_with_seeds >= LEVEL]:
        details.append(f"The gap in Dice of {listed(lucky)} holds over patients, but could be the luck of the seeds.")
    if unjudged:
        details.append(f"Judging {listed(unjudged)} takes masks from {FEWEST_SEEDS} or more seeds.")
    if not winners:
        details.append("Not shown better does not mean equal: the intervals give the gains that remain possible.")
        return Verdict(f"No method is shown to be really better than {BASELINE} on these sites.", details)
    names = [line.method for line in winners]
    if len(names) > 1:
        details.append("Methods were tested against the baseline, not against each other.")
    verb = "is" if len(names) == 1 else "are"
    return Verdict(f"{listed(names)} {verb} really better than {BASELINE} on these sites.", details, names)


def _points(line: Line) -> float:
    return 100 * line.gain.value if line.gain else math.nan


def _describe(line: Line, comparison: Comparison) -> str:
    points = _points(line)
    side = "ahead" if points > 0 else "behind"
    text = f"{line.method} is {abs(points):.1f} Dice points {side}, more than patients and seeds explain."
    baseline = comparison.tables[0].lines[0]
    behind = [f"at {site}" for site in comparison.sites if line.sites[site].value < baseline.sites[site].value]
    behind += [
        f"on the {table.structure}"
        for table in comparison.tables[1:]
        for other in table.lines
        if table.metric == "dice" and other.method == line.method and _points(other) < 0
    ]
    return f"{text} It is behind {listed(behind)}." if points > 0 and behind else text
