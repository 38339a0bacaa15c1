"""Which runs a benchmark needs, and whether they can be made."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from common.arguments import as_count, as_sites
from common.data.cases import site_names, test_cases
from common.data.split import FOLDS
from common.errors import DgsegError, user_error
from common.evaluation.comparison import BASELINE, INTRA
from common.evaluation.recipe import Recipe
from common.methods import METHODS, method_class


@dataclass(frozen=True)
class Run:
    """One training run.

    Attributes:
        method: as the tables name it, so ``intra`` too.
        sites: those that it is scored on.
        settings: its overrides of the recipe.
    """

    method: str
    seed: int
    sites: tuple[str, ...]
    folder: Path
    settings: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.method}, {self.folder.parent.name}, seed {self.seed}"

    @property
    def analysis(self) -> Path:
        """The last file that a run writes."""
        return self.folder / "analysis.json"

    @property
    def is_finished(self) -> bool:
        record = self.folder / "run.json"
        written = all(path.exists() for path in (record, self.analysis, self.folder / "bundle"))
        return written and json.loads(record.read_bytes())["finished"]

    def open(self, recipe: Recipe, device: str) -> ConfigParser:
        return recipe.open(self.settings | {"output_dir": self.folder, "device": device})


class Plan:
    """Every method on every fold with every seed. All methods of a fold and seed share one split.

    Attributes:
        methods: the baseline, then the others in the order given.
        apart: those of them that see the target site, and so cannot win.
        cases: those that are scored, by site and name.
        steps: after ``check``, the lengths of the baseline's runs. A recipe that counts epochs gives several.
    """

    def __init__(
        self, recipe: Recipe, output: Path, methods: Sequence[str] = (), sources: str | None = None, seeds: int = 1
    ) -> None:
        self.recipe = recipe
        self.output = output.expanduser()
        self.seeds = seeds
        self.steps: set[int] = set()
        self.methods = list(dict.fromkeys([BASELINE, *(methods or recipe.own_methods)]))
        self._check_names()
        self.apart = [name for name in self.methods if name == INTRA or method_class(name).adapts_at_test_time]

        cases = recipe.survey.cases
        self.all_sites = site_names(cases)
        self.sources = as_sites(sources, self.all_sites, "sources")
        self.sites = [site for site in self.all_sites if site not in self.sources]
        if len(self.all_sites) < 2:
            raise DgsegError(f"{recipe.survey.folder} has one site. A benchmark needs another to test on.")
        if not self.sites:
            raise DgsegError("--sources names every site, so none is left to test on. Leave one out.")
        self.cases = {(site, case["case"]): case for site in self.sites for case in test_cases(cases, site)}
        folds = [tuple(self.sites)] if self.sources else [(site,) for site in self.sites]
        # Methods vary fastest, so that one which fails does so early.
        self.runs = [
            run
            for seed in range(seeds)
            for fold in folds
            for name in self.methods
            for run in self._runs(name, fold, seed)
        ]

    def check(self) -> None:
        """Refuse a split that cannot be made, a folder of other runs, and a method that cannot be built."""
        built = set()
        for run in self.runs:
            is_new = run.method not in built and not run.is_finished
            try:
                config = run.open(self.recipe, "cpu")
                config.get_parsed_content("run_folder")
                if self.recipe.plain("init_from"):
                    config.get_parsed_content("start")  # Refuses weights that have seen this run's tested sites.
                if run.method == BASELINE:
                    self.steps.add(as_count(config.get_parsed_content("train#trainer#max_steps"), "max_steps"))
                if is_new:
                    config.get_parsed_content("train#trainer").check_needs()
                    config.get_parsed_content("bundle_writer")
                    config.get_parsed_content("test#evaluator")
                    built.add(run.method)
            except (DgsegError, RuntimeError) as error:
                cause = str(user_error(error) or error.__cause__ or error).replace("--output_dir", "-o")
                raise DgsegError(f"Nothing was trained, because one run ({run}) cannot be made. {cause}") from None

    def _runs(self, name: str, sites: tuple[str, ...], seed: int) -> list[Run]:
        method = BASELINE if name == INTRA else name
        shared = {
            "method": method,
            "seed": seed,
            "holdout": None,
            "network_def#options": self.recipe.options_of(method),
        }

        def run(fold_name: str, scored: tuple[str, ...], **split: Any) -> Run:
            return Run(name, seed, scored, self.output / "runs" / name / fold_name / f"seed-{seed}", shared | split)

        # Sites go as tuples, because MONAI would run text, also in a list, that begins with $ or @.
        if name == INTRA:
            thirds = [(site, fold) for site in sites for fold in range(FOLDS)]
            return [run(f"within-{site}-{fold}", (site,), within_site=(site,), fold=fold) for site, fold in thirds]
        return [run(f"unseen-{sites[0]}" if len(sites) == 1 else "from-sources", sites, holdout=sites)]

    def _check_names(self) -> None:
        for name in self.methods:
            if name != INTRA and name not in METHODS:
                raise DgsegError(f"There is no method called {name!r}. Choose from: {', '.join([*METHODS, INTRA])}.")
        takers = {*self.methods, self.recipe.own_methods[0]} - {INTRA}
        for option in self.recipe.options:
            if not any(option in self.recipe.options_of(name) for name in takers):
                raise DgsegError(f"None of {', '.join(self.methods)} takes the option {option!r}. Correct or drop it.")
