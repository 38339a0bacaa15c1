"""``dgseg export``."""

import argparse
from pathlib import Path

from common.store.catalogue import find_bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_export)
    parser.add_argument("bundle", metavar="BUNDLE", help="a built-in name, or a trained bundle's folder or zip")
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        required=True,
        help="for a zip, NAME.zip or a folder to put it in; otherwise a new or empty folder",
    )
    parser.add_argument(
        "--format",
        choices=("zip", "torchscript", "onnx", "map"),
        default="zip",
        help="zip (default): the bundle, with a checksum; torchscript, onnx: the network, with the bundle beside it; "
        "map: what `monai-deploy package` needs",
    )


def _export(arguments: argparse.Namespace) -> int:
    root = find_bundle(arguments.bundle)
    from common.sharing.export import export

    print(f"Wrote {export(root, arguments.output, arguments.format)}.")
    return 0
