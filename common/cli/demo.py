"""``dgseg demo``."""

import argparse
import shlex
from importlib import resources
from pathlib import Path

BUNDLE = "fundus_cup_disc"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_demo)
    parser.add_argument(
        "-o", "--output", metavar="OUT", type=Path, default=Path("dgseg-demo"), help="default: dgseg-demo"
    )


def photograph() -> Path:
    """A normal left eye, by Mikael Häggström (CC0). It is installed with scikit-image, so nothing is downloaded."""
    return Path(str(resources.files("skimage.data") / "retina.jpg"))


def _demo(arguments: argparse.Namespace) -> int:
    from common.cli import main

    output = arguments.output.absolute()
    command = ["predict", BUNDLE, str(photograph()), "-o", str(output)]
    print(
        f"Segmenting a photograph of a normal eye (Mikael Häggström, CC0):\n\n    dgseg {shlex.join(command)}\n",
        flush=True,
    )
    if status := main(command):
        return status

    from common.io import read_table

    rows = [row for row in read_table(output / "results.csv") if row["input"] == str(photograph())]
    row = next(row for row in reversed(rows) if not row.get("superseded"))
    print(
        f"\nVertical cup-to-disc ratio: {float(row['vertical_cup_to_disc_ratio'].replace(',', '.')):.2f}",
        f"Status: {row['status']} {row['reason']}".strip(),
        f"Outlines of the optic disc and cup: {output / row['preview']}",
        f"Mask: {output / row['output']}",
        "\nRun the same command on a photograph of your own. `dgseg bundles` lists the other tasks.",
        sep="\n",
    )
    return 0
