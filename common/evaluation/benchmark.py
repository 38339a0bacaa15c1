"""A benchmark from start to end: check it, make the runs that are missing, and write the results."""

import logging
from collections.abc import Sequence
from typing import Any

from common import io
from common.arguments import as_flag
from common.engines.hardware import Hardware, usable_gpus
from common.errors import DgsegError
from common.evaluation import formats, tables
from common.evaluation.drawing import Gallery
from common.evaluation.overview import Overview
from common.evaluation.plan import Plan
from common.evaluation.report import FIGURES, render
from common.evaluation.results import Results, setting
from common.evaluation.workers import execute
from common.io.files import writing

logger = logging.getLogger(__name__)

_RESULTS = ("cases.csv", "summary.csv", "source_cases.csv", "overview.csv", "table.md", "table.tex", "report.html")


def benchmark(plan: Plan, devices: Sequence[str], command: str) -> str:
    """Returns what to tell the user. Raises, with nothing reported, unless every run is whole."""
    devices = _devices(devices)
    for name in (*_RESULTS, "figures"):
        if (plan.output / name).exists() and not (plan.output / "runs").is_dir():
            raise DgsegError(f"{plan.output} already holds {name}, from no benchmark. Choose another -o.")
    plan.check()
    tool_rows = _score_tools(plan)
    missing = [run for run in plan.runs if not run.is_finished]
    logger.info(f"{setting(plan)} Of {len(plan.runs)} runs, {len(missing)} remain, on {', '.join(devices)}.")
    if missing and (failures := execute(missing, plan.recipe, devices)):
        earlier = " The report there is an earlier one." if (plan.output / "report.html").exists() else ""
        raise DgsegError(
            f"{len(failures)} of {len(plan.runs)} runs failed, so no report was written:\n"
            + "".join(f"- {failure}\n" for failure in failures)
            + f"The other runs are kept in {plan.output}.{earlier} Repeat the command to try these again, or leave "
            "their methods out of --methods."
        )
    results = Results(plan, tool_rows)
    _write(results, command)
    means = ", ".join(f"{line.method} {100 * line.mean.value:.1f}" for line in results.comparison.tables[0].lines)
    ending = [f"Mean Dice (%): {means}", f"The report is {plan.output / 'report.html'}."]
    return "\n".join([results.verdict.sentence, *results.cautions, *ending])


def _devices(names: Sequence[str]) -> list[str]:
    if list(names) in ([], ["auto"]):
        return usable_gpus() or ["cpu"]
    return [str(Hardware(name).device) for name in names]


def _score_tools(plan: Plan) -> list[dict[str, Any]]:
    """With the runs' own options, and before any of them trains, so that a bad mask costs no hours."""
    config = plan.runs[0].open(plan.recipe, "cpu")
    options = {
        name: as_flag(config.get_parsed_content(f"test#evaluator#{name}", default=False), name)
        for name in ("one_way_asd", "gland_slices")
    }
    return [row for tool in plan.tools.values() for row in tool.score(**options)]


def _write(results: Results, command: str) -> None:
    comparison, verdict, output = results.comparison, results.verdict, results.plan.output
    overview, gallery = Overview(results), Gallery()
    first, *others = (tables.score_table(comparison, table) for table in comparison.tables)
    overviews = list(overview.tables())
    explanation = [results.setting, *results.cautions, tables.legend(comparison)]
    texts = {
        "table.md": formats.markdown(verdict.sentence, [*verdict.details, *explanation], [first, *others, *overviews]),
        "table.tex": formats.latex(" ".join(explanation), [first, *others, *overviews]),
        "report.html": render(results, command, gallery, headline=first, overviews=overviews, others=others),
    }
    sheets = {
        "cases.csv": results.rows,
        "summary.csv": list(tables.summary_rows(comparison)),
        "source_cases.csv": results.source_rows,
        "overview.csv": overview.rows(),
    }
    for name, rows in sheets.items():
        io.write_table(output / name, list((rows or results.rows)[0]), rows)
    with writing(output / "figures"):
        for pattern in FIGURES:  # A method that is no longer compared must not leave its figures behind.
            for path in (*output.glob(f"figures/{pattern}.pdf"), *output.glob(f"figures/{pattern}.svg")):
                path.unlink()
    files = {f"figures/{name}": content for name, content in gallery.files.items()}
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    for name, content in files.items():
        with io.atomic_path(output / name) as temporary:
            temporary.write_bytes(content)
