"""``dgseg benchmark``."""

import argparse
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from common.arguments import as_count
from common.errors import DgsegError
from common.store.catalogue import find_bundle

_SET_BY_THE_BENCHMARK = {
    "method": "Use --methods.",
    "network_def#method": "Use --methods.",
    "seed": "Use --seeds.",
    "holdout": "Each site is held out in turn, or all but --sources.",
    "within_site": "Add intra to --methods.",
    "fold": "Add intra to --methods.",
    "dataset_dir": "It is DATA.",
    "output_dir": "Use -o.",
    "bundle_root": "It is BUNDLE.",
    "config_file": "Use --overlay.",
}


class _Setting(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        namespace.settings = namespace.settings | {str(flag)[2:].replace("-", "_").replace("::", "#"): value}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_benchmark, settings={})
    parser.epilog = "Any other --KEY VALUE overrides that entry of train.json in every run, as in --batch_size 8."
    parser.add_argument("bundle", metavar="BUNDLE", help="a bundle's folder or a built-in name")
    parser.add_argument("data", metavar="DATA", type=Path, help="a data set of two or more sites")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="for the runs and the report")
    parser.add_argument(
        "--methods",
        metavar="A,B",
        help="compared with deepall; intra adds the intra-domain reference (default: the bundle's and its paper's)",
    )
    parser.add_argument("--sources", metavar="S,T", help="train on these, test on the rest (default: leave one out)")
    parser.add_argument("--seeds", metavar="N", type=int, default=1, help="naming a winner takes 3 (default: 1)")
    parser.add_argument("--max_steps", metavar="N", action=_Setting, help="steps a run (default: the recipe's)")
    parser.add_argument(
        "--overlay", metavar="FILE", action="append", default=[], help="a config, or one of the bundle's: paper.json"
    )
    parser.add_argument("--device", default="auto", help="cpu, or a list such as cuda:0,cuda:2 (default: every GPU)")
    _accept_any_setting(parser)


def _accept_any_setting(parser: argparse.ArgumentParser) -> None:
    """argparse has no catch-all option, so each unknown one is declared just before parsing."""
    parse = parser.parse_known_args

    def declare_and_parse(words: Sequence[str], namespace: Any) -> Any:
        for flag in (word.split("=")[0] for word in words if word.startswith("--") and word != "--"):
            with suppress(argparse.ArgumentError):  # It is one of the command's own.
                parser.add_argument(flag, dest="setting", metavar="VALUE", action=_Setting, help=argparse.SUPPRESS)
        arguments, rest = parse(words, namespace)
        arguments.typed = shlex.join(["dgseg", "benchmark", *words])
        return arguments, rest

    parser.parse_known_args = declare_and_parse  # type: ignore[assignment,method-assign]


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def _benchmark(arguments: argparse.Namespace) -> int:
    bundle, seeds = find_bundle(arguments.bundle), as_count(arguments.seeds, "--seeds")
    for key in arguments.settings:
        if key in _SET_BY_THE_BENCHMARK:
            raise DgsegError(f"The benchmark sets --{key} itself. {_SET_BY_THE_BENCHMARK[key]}")
    from fire.parser import DefaultParseValue

    from common.evaluation.benchmark import benchmark
    from common.evaluation.plan import Plan
    from common.evaluation.recipe import Recipe

    # Read as the training command reads them.
    settings = {key: DefaultParseValue(text) for key, text in arguments.settings.items()}
    recipe = Recipe(bundle, arguments.data, arguments.overlay, settings)
    plan = Plan(recipe, arguments.output, _names(arguments.methods), arguments.sources, seeds)
    print(benchmark(plan, _names(arguments.device), arguments.typed))
    return 0
