"""The ``dgseg`` command. Each subcommand imports what it needs only once its arguments are understood."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import common
from common.arguments import SERIES_HELP
from common.cli import benchmark, demo, evaluate, export, new, report, serve
from common.cli.startup import import_monai_alone
from common.entry_points import set_up_command
from common.errors import DgsegError, require_own_package, unwrapped
from common.store.catalogue import built_in_bundles, find_bundle


def _predict(arguments: argparse.Namespace) -> int:
    bundle = find_bundle(arguments.bundle)
    members = list(map(find_bundle, arguments.with_bundles))
    import_monai_alone()
    from tqdm.contrib.logging import logging_redirect_tqdm

    from common.store.configs import open_config

    # As paths, because MONAI would run text that begins with $ or @.
    settings = {"dataset_dir": arguments.inputs, "output_dir": arguments.output, "device": arguments.device}
    options = {name: getattr(arguments, name) for name in ("nifti", "previews", "probabilities")}
    options["with_bundles"] = members
    with logging_redirect_tqdm():
        config = open_config(bundle, "inference.json", **settings, **options)
        if arguments.series is not None:  # Past the config, which may have no such entry.
            config.get_parsed_content("evaluator").series = arguments.series
        if arguments.masks:
            config.get_parsed_content("evaluator").masks = True
        if arguments.rtstruct:
            config.get_parsed_content("evaluator").rtstruct = True
        config.get_parsed_content("inference")
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from common.cli.check import check

    return check(find_bundle(arguments.bundle), arguments.data, arguments.output)


def _prepare(arguments: argparse.Namespace) -> int:
    from common.data.layouts import prepare

    print(prepare(arguments.layout, arguments.source, arguments.data, cases=arguments.cases, seed=arguments.seed))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "dgseg",
        description="Segmentation models that hold at a hospital they never saw.",
        epilog="Train with: python -m monai.bundle run training --config_file BUNDLE/configs/train.json ...",
    )
    parser.add_argument("--version", action="version", version=f"dgseg {common.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo.add_arguments(commands.add_parser("demo", help="segment a real fundus photograph, offline"))

    predict = commands.add_parser("predict", help="segment images, videos, folders or DICOM series")
    predict.set_defaults(command=_predict)
    predict.add_argument("bundle", metavar="BUNDLE", help="a built-in name, or a trained bundle's folder or zip")
    predict.add_argument("inputs", metavar="INPUT", type=Path, nargs="+", help="folders are searched to any depth")
    predict.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="for masks and results.csv")
    predict.add_argument("--series", metavar="S", help=SERIES_HELP)
    predict.add_argument("--nifti", action="store_true", help="for DICOM, write NIfTI (or PNG) and not DICOM SEG")
    predict.add_argument("--rtstruct", action="store_true", help="for a DICOM series, also write an RT Structure Set")
    predict.add_argument("--no-previews", dest="previews", action="store_false", help="write no outline pictures")
    predict.add_argument("--probabilities", action="store_true", help="also write each class's probability map")
    predict.add_argument("--masks", action="store_true", help="for a video, also write each frame's mask")
    predict.add_argument(
        "--with",
        dest="with_bundles",
        metavar="BUNDLE",
        action="append",
        default=[],
        help="average with another bundle of the same task; may be repeated",
    )
    predict.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")

    evaluate.add_arguments(commands.add_parser("evaluate", help="test a bundle on your own labelled cases"))
    report.add_arguments(commands.add_parser("report", help="make a page of a results folder: flagged cases and drift"))
    new.add_arguments(commands.add_parser("new", help="plan a bundle for your own data set"))

    check = commands.add_parser("check", help="list everything that is wrong with a data set")
    check.set_defaults(command=_check)
    check.add_argument("bundle", metavar="BUNDLE", help="a built-in name, or a bundle's folder or zip")
    check.add_argument("data", metavar="DATA", type=Path, help="the data set")
    check.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        default=Path("dgseg-check"),
        help="for the tables and contact sheets (default: dgseg-check)",
    )

    prepare = commands.add_parser("prepare", help="lay out a public data set, or generate a synthetic one")
    prepare.set_defaults(command=_prepare)
    prepare.add_argument("layout", metavar="LAYOUT", help="such as saml-prostate or phantom-prostate")
    prepare.add_argument("source", metavar="SOURCE", type=Path, nargs="?", help="the download; phantoms have none")
    prepare.add_argument("data", metavar="DATA", type=Path, help="the new data set's folder")
    prepare.add_argument("--cases", type=int, help="phantom cases a site")
    prepare.add_argument("--seed", type=int, default=0, help="the phantoms' seed")

    benchmark.add_arguments(commands.add_parser("benchmark", help="compare methods on unseen sites, with a report"))
    export.add_arguments(commands.add_parser("export", help="pack a bundle for a colleague, a runtime or MONAI Deploy"))
    serve.add_arguments(commands.add_parser("serve", help="segment studies as they arrive in Orthanc"))

    bundles = commands.add_parser("bundles", help="print the built-in bundles' folders")
    bundles.set_defaults(command=_bundles)
    bundles.add_argument("name", metavar="NAME", nargs="?", help="print only this one's")
    return parser


def _bundles(arguments: argparse.Namespace) -> int:
    bundles = built_in_bundles()
    if arguments.name and arguments.name not in bundles:
        raise DgsegError(f"{arguments.name} is not a built-in bundle ({', '.join(bundles)}).")
    print(*([bundles[arguments.name]] if arguments.name else bundles.values()), sep="\n")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    try:
        require_own_package()
        arguments = _parser().parse_args(argv)
        set_up_command()
        with unwrapped():
            return arguments.command(arguments)
    except DgsegError as error:
        print(f"dgseg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
