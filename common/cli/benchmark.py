"""``dgseg benchmark``."""

import argparse
import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from common.arguments import as_count, as_flag
from common.errors import DgsegError
from common.evaluation.reserved import refuse_reserved
from common.store.catalogue import find_bundle

if TYPE_CHECKING:
    from common.evaluation.variants import Definition


class _Setting(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        namespace.settings = namespace.settings | {_key(str(flag)): value}


def _key(text: str) -> str:
    return text.removeprefix("--").replace("-", "_").replace("::", "#")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_benchmark, settings={})
    parser.epilog = "Any other --KEY VALUE overrides that entry of train.json in every run, as in --batch_size 8."
    parser.add_argument("bundle", metavar="BUNDLE", help="a bundle's folder or a built-in name")
    parser.add_argument("data", metavar="DATA", type=Path, help="a data set of two or more sites")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="for the runs and the report")
    parser.add_argument(
        "--methods",
        metavar="A,B",
        dest="rows",
        action="extend",
        type=lambda text: [[name] for name in _names(text)],
        default=[],
        help="compared with deepall: built-in names, intra, or my_package.MyMethod "
        "(default: the bundle's and its paper's)",
    )
    parser.add_argument(
        "--variant",
        metavar=("NAME=METHOD", "CHANGE"),
        dest="rows",
        action="append",
        nargs="+",
        help="a method under a name of yours; each CHANGE is OPTION=VALUE, SETTING=VALUE or an overlay's file",
    )
    parser.add_argument(
        "--masks", metavar="NAME=FOLDER", action="append", default=[], help="another tool's masks, as one more row"
    )
    parser.add_argument(
        "--keep_masks",
        "--keep-masks",
        metavar="true",
        nargs="?",
        const=True,
        default=False,
        help="write each run's predicted masks",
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


def _masks(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if not name.strip() or not folder:
        raise DgsegError(f"--masks is {text!r}. Give a name and a folder, as in --masks nnunet=FOLDER.")
    return name.strip(), Path(folder)


def _definition(words: Sequence[str]) -> "Definition":
    """From ``METHOD``, or from ``NAME=METHOD`` and its changes."""
    from fire.parser import DefaultParseValue

    from common.evaluation.variants import Definition

    name, has_name, method = words[0].rpartition("=")
    overlays, values = [], {}
    for word in words[1:]:
        key, has_value, text = word.partition("=")
        if not has_value or Path(word).is_file():
            overlays.append(word)
            continue
        try:
            values[_key(key)] = json.loads(text)  # First, since Fire would leave `false` as text.
        except ValueError:
            values[_key(key)] = DefaultParseValue(text)
    return Definition((name if has_name else method).strip(), method.strip(), tuple(overlays), values)


def _benchmark(arguments: argparse.Namespace) -> int:
    bundle, seeds = find_bundle(arguments.bundle), as_count(arguments.seeds, "--seeds")
    masks, keep_masks = [_masks(text) for text in arguments.masks], as_flag(arguments.keep_masks, "--keep_masks")
    refuse_reserved(arguments.settings)
    # As for `python -m monai.bundle`, but last, where it shadows nothing. Worker processes inherit the path.
    sys.path.append(str(Path.cwd()))
    from fire.parser import DefaultParseValue

    from common.evaluation.benchmark import benchmark
    from common.evaluation.plan import Plan
    from common.evaluation.recipe import Recipe

    # Read as the training command reads them.
    settings = {key: DefaultParseValue(text) for key, text in arguments.settings.items()}
    recipe = Recipe(bundle, arguments.data, arguments.overlay, settings)
    methods = [_definition(words) for words in arguments.rows]
    plan = Plan(
        recipe, arguments.output, methods, sources=arguments.sources, seeds=seeds, masks=masks, keep_masks=keep_masks
    )
    print(benchmark(plan, _names(arguments.device), arguments.typed))
    return 0
