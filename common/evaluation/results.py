"""Every score of a benchmark, gathered from its runs, and what a reader must know before trusting them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from common.errors import DgsegError
from common.evaluation.analysis import VALIDATION
from common.evaluation.comparison import INTRA, Comparison
from common.evaluation.plan import Plan
from common.evaluation.run import Run
from common.evaluation.verdict import judge
from common.evaluation.wording import counted, listed

Row = dict[str, Any]


class Results:
    """What the tables and the report are made from.

    Args:
        tool_rows: the scores of the other tools' masks.

    Attributes:
        rows: each compared case once for every method, seed and structure.
        source_rows: the source sites' cases that a run did not train on, once for every such run and structure.
        cautions: sentences that stand with the verdict wherever it is shown.
    """

    def __init__(self, plan: Plan, tool_rows: Sequence[Row] = ()) -> None:
        self.plan = plan
        # As read_table gives their names back.
        self._cases = {(case["site"].strip(), case["case"].strip()): case for case in plan.recipe.survey.cases}
        self.source_rows: list[Row] = []
        of_runs = [self._read(run) for run in plan.runs]
        of_tools = [self._named(row) for row in tool_rows]
        self.rows = [row for rows in (*of_runs, of_tools) for row in rows]
        self._check_whole()
        self.comparison = Comparison(self.rows, plan.apart)
        self.verdict = judge(self.comparison)
        self.setting = setting(plan)
        self.cautions = _blank_runs([*of_runs, of_tools])
        if plan.tools:
            self.cautions.append(
                f"The masks of {listed(list(plan.tools))} were made elsewhere, and dgseg cannot know what their "
                "model was trained on. If it saw a tested site, its scores there are not those of an unseen site."
            )

    def _named(self, row: Row) -> Row:
        case = self._cases.get((row["site"].strip(), row["case"].strip()))
        return row | {"site": case["site"], "case": case["case"], "patient": case["patient"]} if case else row

    def _read(self, run: Run) -> list[Row]:
        def scores(part: str = "") -> list[Row]:
            return [self._named(row) | {"method": run.method, "seed": run.seed} for row in run.scores(part)]

        rows = scores()
        if run.method != INTRA:
            fold = {"fold": run.folder.parent.name}
            self.source_rows += [row | fold | {"role": "test"} for row in rows if row["site"] not in run.sites]
            if (run.folder / VALIDATION / "cases.csv").exists():
                self.source_rows += [row | fold | {"role": VALIDATION} for row in scores(VALIDATION)]
        return [row for row in rows if row["site"] in run.sites and (row["site"], row["case"]) in self.plan.cases]

    def _check_whole(self) -> None:
        counts = Counter((row["method"], row["seed"], row["site"]) for row in self.rows)
        sizes = Counter(site for site, _ in self.plan.cases)
        structures = len(self.plan.recipe.survey.task.structures)
        for run in self.plan.runs:
            if any(counts[run.method, run.seed, site] != sizes[site] * structures for site in run.sites):
                table = run.folder / "cases.csv"
                raise DgsegError(f"{table} does not hold each case once. Remove that run and repeat.")


def setting(plan: Plan) -> str:
    protocol = f"each of {len(plan.sites)} sites left out in turn"
    if plan.sources:
        protocol = f"trained on {listed(plan.sources)} and tested on {listed(plan.sites)}"
    steps = counted(max(plan.steps), "step")
    if len(plan.steps) > 1:
        steps = f"{min(plan.steps)} to {steps}"
    return f"{plan.recipe.name}, {protocol}; {steps} a run, {counted(plan.seeds, 'seed')}."


def _blank_runs(of_runs: Iterable[Sequence[Row]]) -> list[str]:
    """A sentence for each method of which a run found a structure in no case of a site that has it."""
    blank: dict[tuple[str, str], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for rows in of_runs:
        empties = defaultdict(set)
        for row in rows:
            empties[row["method"], row["structure"], row["site"], row["seed"]].add(row["empty"])
        for (method, structure, site, seed), found in empties.items():
            if found - {"both"} == {"prediction"}:
                blank[method, structure][site].add(seed)
    sentences = []
    for (method, structure), sites in blank.items():
        places = [f"{site} (seed {', '.join(map(str, sorted(seeds)))})" for site, seeds in sites.items()]
        sentences.append(f"{method} predicted nothing: no {structure} in any case that it scored at {listed(places)}.")
    if sentences:
        sentences.append("Such a run has failed or was too short, and its scores say little about its method.")
    return sentences
