"""``dgseg new``."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_new)
    parser.add_argument(
        "data", metavar="DATA", type=Path, help="a data set in our layout, nnU-Net's or the Decathlon's"
    )
    parser.add_argument("-o", "--output", metavar="FOLDER", type=Path, required=True, help="a new or empty folder")
    parser.add_argument(
        "--classes",
        metavar="NAME=VALUE,...",
        help="what the label values are, as in pz=1,tz=2 or organ=1+2; a name alone takes every value "
        "(default: from dataset.json)",
    )
    parser.add_argument("--kind", choices=("mr", "ct", "picture"), help="default: told from the images")
    parser.add_argument("--holdout", metavar="A,B", help="sites that are not even looked at")


def _new(arguments: argparse.Namespace) -> int:
    from common.recipes.planning.new_bundle import new_bundle

    options = {name: getattr(arguments, name) for name in ("kind", "classes", "holdout")}
    print(new_bundle(arguments.data, arguments.output, **options))
    return 0
