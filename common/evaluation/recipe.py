"""The training config that every run of a benchmark shares."""

import copy
import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from common.data import Survey
from common.errors import DgsegError
from common.io.files import reading
from common.methods import ABLATIONS, method_class
from common.store.configs import check_format, read_config
from common.store.resolver import literal


class Recipe:
    """A bundle's ``train.json`` under the user's overlays and settings, merged as MONAI's runner merges them.

    Attributes:
        survey: the data set, checked once for all runs.
        own_methods: the method that the config trains by default, and its paper's.
    """

    def __init__(
        self, bundle: Path, data: Path, overlays: Sequence[str] = (), settings: Mapping[str, Any] | None = None
    ) -> None:
        check_format(bundle)
        self.bundle = bundle
        self.overlays = [self._find_overlay(name) for name in overlays]
        parser = ConfigParser({"_meta_": read_config(bundle, "metadata.json")})
        files = [bundle / "configs" / "train.json", *self.overlays]
        for path in files:
            with reading(path, "a config"):
                ConfigParser.load_config_file(path).items()
        try:
            parser.read_config(files)
            parser.update(copy.deepcopy(dict(settings or {})))
        except (LookupError, TypeError, ValueError) as error:
            raise DgsegError(f"A setting names a part that {files[0]} does not have ({error}). Correct it.") from error
        parser.update({"bundle_root": str(bundle), "dataset_dir": data.expanduser().absolute()})
        self.config: dict[str, Any] = parser.get()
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

    def open(self, settings: Mapping[str, Any]) -> ConfigParser:
        """The config of one run, checked and seeded."""
        if str(self.bundle) not in sys.path:
            sys.path.insert(1, str(self.bundle))  # As MONAI's runner does, for a bundle's own scripts.
        parser = ConfigParser(copy.deepcopy(self.config))
        parser.update(copy.deepcopy(dict(settings)))
        parser.parse()
        if self._survey is not None:
            parser.ref_resolver.resolved_content["survey"] = self._survey
        parser.get_parsed_content("initialize")
        return parser

    def options_of(self, method: str) -> dict[str, Any]:
        """Those of ``network_def#options`` that this method takes, and that its name does not fix."""
        taken: set[str] = set()
        for ancestor in method_class(method).__mro__:
            parameters = inspect.signature(ancestor.__init__).parameters  # type: ignore[misc]
            taken |= parameters.keys()
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                break
        taken -= ABLATIONS.get(method, {}).keys()
        return {name: value for name, value in self.options.items() if name in taken}

    @property
    def options(self) -> dict[str, Any]:
        options = self.plain("network_def#options") or {}
        if not isinstance(options, dict):
            raise DgsegError(f"network_def#options is {options!r}. Give names and values, as in '{{\"pairs\": 16}}'.")
        return options

    def plain(self, name: str) -> Any:
        """The entry with its references followed and nothing built; None if there is none."""
        parser = ConfigParser(copy.deepcopy(self.config))
        return literal(parser, name, build=False) if name in parser else None

    def _find_overlay(self, name: str) -> Path:
        configs = self.bundle / "configs"
        for path in (Path(name).expanduser(), configs / name):
            if path.is_file():
                return path.absolute()
        raise DgsegError(f"The overlay {name} is neither a file nor a config in {configs}.")
