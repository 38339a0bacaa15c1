"""The training config that every run of a benchmark shares."""

import copy
import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from monai.bundle.utils import merge_kv

from common.data import Survey
from common.errors import DgsegError
from common.evaluation.comparison import BASELINE
from common.evaluation.reserved import refuse_reserved
from common.io.files import reading
from common.store.configs import as_entry, check_format, read_config
from common.store.resolver import literal
from common.store.runs import earlier_recipe

logger = logging.getLogger(__name__)

_SPLIT_AND_SEED = ("seed", "holdout", "within_site", "fold")


class Recipe:
    """A bundle's ``train.json`` under the user's overlays and settings, merged as MONAI's runner merges them.

    Attributes:
        survey: the data set, checked once for all runs.
        own_methods: the method that the config trains by default, and its paper's.
        original: ``train.json`` as the bundle has it.
        own_options: the options in ``train.json`` itself.
    """

    def __init__(
        self, bundle: Path, data: Path, overlays: Sequence[str] = (), settings: Mapping[str, Any] | None = None
    ) -> None:
        check_format(bundle)
        self.bundle = bundle
        self.original = read_config(bundle, "train.json")
        self.config = self.original | {"_meta_": read_config(bundle, "metadata.json")}
        if "calibrate" in self.config:
            self.config["calibrate"] = False  # A benchmark wants scores, and seldom the bundles.
        self.own_options = self.options()
        changes = self.changes(overlays, settings or {})
        refuse_reserved(name for name in changes if name in _SPLIT_AND_SEED)
        self.config |= changes | {"bundle_root": as_entry(bundle), "dataset_dir": data.expanduser().absolute()}
        self.name = str(self.config["_meta_"].get("name", bundle.name))
        self._survey: Survey | None = None
        self.open({})
        paper = read_config(bundle, "paper.json") if (bundle / "configs" / "paper.json").is_file() else {}
        self.own_methods = list(filter(None, [self.plain("method"), paper.get("network_def#method")]))

    @property
    def survey(self) -> Survey:
        if self._survey is None:
            survey = self.open({}).get_parsed_content("survey")
            survey.usable_cases()
            survey.warnings.clear()  # Each run's split would repeat them.
            self._survey = survey
        return self._survey

    def follow(self, baseline_runs: Path) -> None:
        """Take the recipe of the runs that an earlier release made there, so that runs added now are comparable."""
        for folder in sorted(baseline_runs.glob("*/seed-0")):
            asked = self._parser({"method": BASELINE, "seed": 0, "network_def#options": {}, "output_dir": folder})
            if earlier := earlier_recipe(asked.get(), self.original):
                logger.info("An earlier release began this benchmark, so all of its runs keep that release's recipe.")
                earlier["network_def"]["options"] = self.options()
                self.config = earlier | {name: self.config[name] for name in ("method", "output_dir", *_SPLIT_AND_SEED)}
                return

    def changes(self, overlays: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
        """The top-level entries that these overlays, and then these settings, would change."""
        pairs: list[tuple[str, Any]] = []
        for path in map(self._find_overlay, overlays):
            with reading(path, "a config"):
                pairs += ConfigParser.load_config_file(path).items()
        parser = self._parser({})
        try:
            for name, value in [*pairs, *copy.deepcopy(dict(settings)).items()]:
                merge_kv(parser, name, value)
        except (LookupError, TypeError, ValueError) as error:
            raise DgsegError(f"A setting names a part that train.json does not have ({error}). Correct it.") from error
        return {name: value for name, value in parser.get().items() if (name, value) not in self.config.items()}

    def open(self, settings: Mapping[str, Any]) -> ConfigParser:
        """The config of one run, checked and seeded."""
        if str(self.bundle) not in sys.path:
            sys.path.insert(1, str(self.bundle))  # As MONAI's runner does, for a bundle's own scripts.
        parser = self._parser(settings)
        parser.parse()
        if self._survey is not None:
            parser.ref_resolver.resolved_content.update(survey=self._survey, task=self._survey.task)
        parser.get_parsed_content("initialize")
        return parser

    def options(self, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
        options = self.plain("network_def#options", changes) or {}
        if not isinstance(options, dict):
            raise DgsegError(f"network_def#options is {options!r}. Give names and values, as in '{{\"pairs\": 16}}'.")
        return options

    def plain(self, name: str, changes: Mapping[str, Any] | None = None) -> Any:
        """The entry with its references followed and nothing built; None if there is none."""
        parser = self._parser(changes or {})
        return literal(parser, name, build=False) if name in parser else None

    def _parser(self, settings: Mapping[str, Any]) -> ConfigParser:
        parser = ConfigParser(copy.deepcopy(self.config))
        parser.update(copy.deepcopy(dict(settings)))
        return parser

    def _find_overlay(self, name: str) -> Path:
        configs = self.bundle / "configs"
        for path in (Path(name).expanduser(), configs / name):
            if path.is_file():
                return path.absolute()
        raise DgsegError(f"The overlay {name} is neither a file nor a config in {configs}.")
