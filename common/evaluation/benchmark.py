"""A benchmark from start to end: check it, make the runs that are missing, and write the results."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from common import io
from common.engines.hardware import Hardware, usable_gpus
from common.errors import DgsegError
from common.evaluation import tables
from common.evaluation.comparison import Comparison
from common.evaluation.plan import Plan
from common.evaluation.report import render
from common.evaluation.verdict import counted, judge, listed
from common.evaluation.workers import execute

logger = logging.getLogger(__name__)

_RESULTS = ("cases.csv", "summary.csv", "table.md", "table.tex", "report.html")


def benchmark(plan: Plan, devices: Sequence[str], command: str) -> str:
    """Returns what to tell the user. Raises, with nothing reported, unless every run is whole."""
    devices = _devices(devices)
    for name in _RESULTS:
        if (plan.output / name).exists() and not (plan.output / "runs").is_dir():
            raise DgsegError(f"{plan.output} already holds {name}, from no benchmark. Choose another -o.")
    plan.check()
    missing = [run for run in plan.runs if not run.is_finished]
    logger.info(f"{_setting(plan)} Of {len(plan.runs)} runs, {len(missing)} remain, on {', '.join(devices)}.")
    if missing and (failures := execute(missing, plan.recipe, devices)):
        earlier = " The report there is an earlier one." if (plan.output / "report.html").exists() else ""
        raise DgsegError(
            f"{len(failures)} of {len(plan.runs)} runs failed, so no report was written:\n"
            + "".join(f"- {failure}\n" for failure in failures)
            + f"The other runs are kept in {plan.output}.{earlier} Repeat the command to try these again, or leave "
            "their methods out of --methods."
        )

    rows = _scores(plan)
    comparison = Comparison(rows, plan.apart)
    verdict, setting, summary = judge(comparison), _setting(plan), list(tables.summary_rows(comparison))
    texts = {
        "table.md": tables.markdown(comparison, verdict, setting),
        "table.tex": tables.latex(comparison, setting),
        "report.html": render(plan, comparison, verdict, setting, command),
    }
    io.write_table(plan.output / "cases.csv", list(rows[0]), rows)
    io.write_table(plan.output / "summary.csv", list(summary[0]), summary)
    for name, text in texts.items():
        with io.atomic_path(plan.output / name) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
    means = ", ".join(f"{line.method} {100 * line.mean.value:.1f}" for line in comparison.tables[0].lines)
    return f"{verdict.sentence}\nMean Dice (%): {means}\nThe report is {plan.output / 'report.html'}."


def _devices(names: Sequence[str]) -> list[str]:
    if list(names) in ([], ["auto"]):
        return usable_gpus() or ["cpu"]
    return [str(Hardware(name).device) for name in names]


def _setting(plan: Plan) -> str:
    protocol = f"each of {len(plan.sites)} sites left out in turn"
    if plan.sources:
        protocol = f"trained on {listed(plan.sources)} and tested on {listed(plan.sites)}"
    steps = f"{min(plan.steps)} to " * (len(plan.steps) > 1) + counted(max(plan.steps), "step")
    return f"{plan.recipe.name}, {protocol}; {steps} a run, {counted(plan.seeds, 'seed')}."


def _scores(plan: Plan) -> list[dict[str, Any]]:
    """The runs' rows for the cases that are compared: each once for every method, seed and structure."""
    # As read_table gives them back.
    cases = {(site.strip(), name.strip()): case for (site, name), case in plan.cases.items()}
    rows: list[dict[str, Any]] = []
    for run in plan.runs:
        for row in io.read_table(run.folder / "cases.csv", ("site", "case", "structure", "dice")):
            case = cases.get((row["site"], row["case"]))
            if case and case["site"] in run.sites:
                names = {"site": case["site"], "case": case["case"], "patient": case["patient"]}
                rows.append(row | names | {"method": run.method, "seed": run.seed})
    counts = Counter((row["method"], row["seed"], row["site"]) for row in rows)
    sizes = Counter(site for site, _ in plan.cases)
    structures = len(plan.recipe.survey.task.structures)
    for run in plan.runs:
        if any(counts[run.method, run.seed, site] != sizes[site] * structures for site in run.sites):
            raise DgsegError(f"{run.folder / 'cases.csv'} does not hold each case once. Remove that run and repeat.")
    return rows
