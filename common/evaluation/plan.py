"""Which runs a benchmark needs, and whether they can be made."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from common.arguments import as_count, as_sites
from common.data.cases import site_names, test_cases
from common.data.split import FOLDS
from common.engines.training.run_folder import OtherSettingsError
from common.errors import DgsegError, user_error
from common.evaluation.comparison import BASELINE, INTRA
from common.evaluation.names import check_distinct, file_name
from common.evaluation.other_tools import Tool
from common.evaluation.recipe import Recipe
from common.evaluation.run import Run
from common.evaluation.variants import Definition, Variant
from common.store.runs import read_record


class Plan:
    """Every method on every fold with every seed. All methods of a fold and seed share one split.

    Args:
        methods: names of methods, and definitions of variants.
        masks: the name and folder of each set of masks from another tool.

    Attributes:
        variants: by name, the baseline and then the others in the order given.
        apart: those of them that see the target site, and so cannot win.
        cases: those that are scored, by site and name.
        steps: after ``check``, the lengths of the runs. A recipe that counts epochs gives several.
    """

    def __init__(
        self,
        recipe: Recipe,
        output: Path,
        methods: Sequence[str | Definition] = (),
        *,
        sources: str | None = None,
        seeds: int = 1,
        masks: Sequence[tuple[str, Path]] = (),
        keep_masks: bool = False,
    ) -> None:
        self.recipe = recipe
        self.output = output.expanduser()
        self.seeds = seeds
        self.keep_masks = keep_masks
        self.steps: set[int] = set()
        recipe.follow(self.output / "runs" / BASELINE)
        definitions: list[Definition] = []
        for method in [BASELINE, *(methods or recipe.own_methods)]:
            definition = Definition(method, method) if isinstance(method, str) else method
            if definition not in definitions:
                definitions.append(definition)
        variants = [Variant(recipe, definition) for definition in definitions]
        tools = list(dict.fromkeys(name for name, _ in masks))
        check_distinct([*(variant.name for variant in variants), *tools])
        self.variants = {variant.name: variant for variant in variants}
        self.apart = [variant.name for variant in variants if variant.is_apart]
        self._check_options()

        cases = recipe.survey.cases
        self.all_sites = site_names(cases)
        self.sources = as_sites(sources, self.all_sites, "sources")
        self.sites = [site for site in self.all_sites if site not in self.sources]
        if len(self.all_sites) < 2:
            raise DgsegError(f"{recipe.survey.folder} has one site. A benchmark needs another to test on.")
        if not self.sites:
            raise DgsegError("--sources names every site, so none is left to test on. Leave one out.")
        self.cases = {(site, case["case"]): case for site in self.sites for case in test_cases(cases, site)}
        self.tools = {
            tool: Tool(tool, [folder for name, folder in masks if name == tool], recipe.survey, self.cases)
            for tool in tools
        }
        folds = [tuple(self.sites)] if self.sources else [(site,) for site in self.sites]
        # Methods vary fastest, so that one which fails does so early.
        self.runs = [
            run
            for seed in range(seeds)
            for fold in folds
            for variant in variants
            for run in self._runs(variant, fold, seed)
        ]

    def check(self) -> None:
        """Refuse a split that cannot be made, a folder of other runs, and a method that cannot be built."""
        built = set()
        for run in self.runs:
            is_new = run.method not in built and not run.is_analysed
            try:
                config = run.open(self.recipe, "cpu")
                self._check_folder(run, config)
                if config.get_parsed_content("init_from"):
                    config.get_parsed_content("start")  # Refuses weights that have seen this run's tested sites.
                if run.method == BASELINE or self.variants[run.method].changes:
                    self.steps.add(as_count(config.get_parsed_content("train#trainer#max_steps"), "max_steps"))
                if is_new:
                    config.get_parsed_content("train#trainer").check_needs()
                    config.get_parsed_content("bundle_writer")
                    config.get_parsed_content("test#evaluator")
                    built.add(run.method)
            except (DgsegError, RuntimeError) as error:
                cause = str(user_error(error) or error.__cause__ or error).replace("--output_dir", "-o")
                raise DgsegError(f"Nothing was trained, because one run ({run}) cannot be made. {cause}") from None

    def _check_folder(self, run: Run, config: ConfigParser) -> None:
        remedy = f"If {run.method} now means something else, rename it or remove {run.folder.parents[1]}."
        try:
            config.get_parsed_content("run_folder")
        except RuntimeError as error:
            cause = user_error(error)
            if isinstance(cause, OtherSettingsError) and run.method != BASELINE:
                raise DgsegError(f"{cause} {remedy}") from None
            raise
        has_begun = any((run.folder / name).exists() for name in ("checkpoint.pt", "bundle"))
        if has_begun and run.code_record.exists() and run.code_record.read_text() != run.code:
            raise DgsegError(f"The code of {run.settings['method']} has changed since {run.folder} began. {remedy}")

    def _runs(self, variant: Variant, sites: tuple[str, ...], seed: int) -> list[Run]:
        def run(fold_name: str, scored: tuple[str, ...], **split: Any) -> Run:
            folder = self.output / "runs" / file_name(variant.name) / fold_name / f"seed-{seed}"
            settings = variant.settings | {"seed": seed, "holdout": None} | split
            if variant.name == INTRA:
                # It tests a fold, so training refuses another test_fraction than the bundle's, as one without effect.
                record = read_record(folder)
                settings["test_fraction"] = (record["settings"] if record else self.recipe.original)["test_fraction"]
            return Run(variant.name, seed, scored, folder, settings, code=variant.code, keeps_masks=self.keep_masks)

        # Sites go as tuples, because MONAI would run text, also in a list, that begins with $ or @.
        if variant.name == INTRA:
            thirds = [(site, fold) for site in sites for fold in range(FOLDS)]
            return [run(f"within-{site}-{fold}", (site,), within_site=(site,), fold=fold) for site, fold in thirds]
        return [run(f"unseen-{sites[0]}" if len(sites) == 1 else "from-sources", sites, holdout=sites)]

    def _check_options(self) -> None:
        """A bundle's own options may be for its default method, which need not be among those compared."""
        for option, value in self.recipe.options().items():
            is_own = (option, value) in self.recipe.own_options.items()
            if not is_own and not any(option in variant.inherited for variant in self.variants.values()):
                names = ", ".join(self.variants)
                raise DgsegError(f"None of {names} takes the option {option!r} from the recipe. Correct or drop it.")
