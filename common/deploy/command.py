"""``python -m common.deploy``: its arguments, its log and the SDK's start."""

import argparse
import ctypes
import json
import logging
import os
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from common.arguments import SERIES_HELP
from common.deploy.log import log_only_our_own_messages, without_message
from common.deploy.status import EXIT_STATUSES, failure, status_of
from common.entry_points import keep_freed_memory, spare_imports_from_collection
from common.errors import DgsegError

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    log_only_our_own_messages()
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "ERROR")
    keep_freed_memory()
    spare_imports_from_collection()
    try:
        status = _run(arguments)
    except DgsegError as error:
        status = failure(str(error))
    except Exception as error:
        status = failure(f"An unforeseen {without_message(error)}")
    except KeyboardInterrupt:
        return 130
    if status["reason"]:
        logger.error(status["reason"])
    print(json.dumps(status), flush=True)
    return EXIT_STATUSES[status["status"]]


def _run(arguments: argparse.Namespace) -> dict[str, Any]:
    load_cuda_runtime()
    from common.deploy.application import SegmentationApp
    from common.deploy.inbox import numbered_inputs
    from common.deploy.job import Job
    from common.engines.prediction.loading import load_bundle

    predictor = load_bundle(arguments.model, device=arguments.device)
    with tempfile.TemporaryDirectory(prefix="dgseg-") as folder:
        scratch = Path(folder)
        inputs = numbered_inputs(arguments.input, predictor.task.kind, scratch / "input")
        logger.info(f"Segmenting {len(inputs)} input(s) with {' '.join(predictor.name)} on {predictor.hardware}.")
        job = Job(predictor, inputs, arguments.output, scratch, series=arguments.series, rtstruct=arguments.rtstruct)
        SegmentationApp(job).run()
    return status_of(job)


def load_cuda_runtime() -> None:
    """The SDK links to the CUDA runtime even on a CPU. Loading the wheel's copy first spares it a toolkit."""
    try:
        metadata.distribution("monai-deploy-app-sdk")
        runtime = metadata.distribution("nvidia-cuda-runtime")
    except metadata.PackageNotFoundError as error:
        raise DgsegError(
            "The MONAI Deploy App SDK is not in this environment, and should not be added to one that trains. "
            "Run `make deploy` in dgseg's checkout, then `.venv-deploy/bin/python -m common.deploy`."
        ) from error
    ctypes.CDLL(str(runtime.locate_file("nvidia/cu13/lib/libcudart.so.13")))


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m common.deploy", description="Segment DICOM, write the results for a PACS, and print a JSON status."
    )
    # A MONAI Application Package is given its folders through these variables.
    source, output, models = (os.environ.get(f"HOLOSCAN_{name}_PATH") or None for name in ("INPUT", "OUTPUT", "MODEL"))
    parser.add_argument(
        "-i", "--input", metavar="IN", type=Path, default=source, required=not source, help="a DICOM folder or file"
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", type=Path, default=output, required=not output, help="for the new DICOM files"
    )
    parser.add_argument(
        "-m",
        "--model",
        metavar="BUNDLE",
        default=models and _packaged_bundle(models),
        required=not models,
        help="a built-in name, or a trained bundle's folder or zip",
    )
    parser.add_argument("--series", metavar="S", help=SERIES_HELP)
    parser.add_argument("--rtstruct", action="store_true", help="a volume also gets an RT Structure Set")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        # argparse would print them, and they may be the rest of a folder named after a patient.
        parser.error("there are arguments besides these. Put quotes around a path that has spaces.")
    return arguments


def _packaged_bundle(models: str) -> str:
    """The packager puts each model in a folder of its own."""
    found = list(Path(models).glob("*/configs/metadata.json"))
    return str(found[0].parents[1]) if len(found) == 1 else models
