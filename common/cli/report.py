"""``dgseg report``."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_report)
    parser.add_argument("folder", metavar="OUT", type=Path, help="a folder that holds results.csv")
    parser.add_argument(
        "-o", "--output", metavar="PAGE", type=Path, help="the file to write (default: OUT/report.html)"
    )


def _report(arguments: argparse.Namespace) -> int:
    from common.evaluation.monitoring.page import write_report
    from common.evaluation.pages import PAGE

    path = arguments.output or arguments.folder / PAGE
    print(*write_report(arguments.folder, path), f"The report is {path}.", sep="\n")
    return 0
