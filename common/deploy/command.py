"""``python -m common.deploy``: its arguments, its log and the SDK's start."""

import argparse
import ctypes
import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from common.arguments import SERIES_HELP
from common.entry_points import keep_freed_memory
from common.errors import DgsegError

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    _log_only_our_own_messages()
    keep_freed_memory()
    try:
        load_cuda_runtime()
        from common.deploy.application import SegmentationApp
        from common.deploy.job import Job
        from common.engines.prediction.loading import load_bundle

        predictor = load_bundle(arguments.model, device=arguments.device)
        with tempfile.TemporaryDirectory(prefix="dgseg-") as scratch:
            job = Job(predictor, arguments.input, arguments.output, Path(scratch), series=arguments.series)
            SegmentationApp(job).run()
        job.conclude()
    except DgsegError as error:
        logger.error(error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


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
        "python -m common.deploy", description="Segment DICOM, and write a DICOM SEG and a report for each input."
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


def _log_only_our_own_messages() -> None:
    """Libraries quote paths and header values in their warnings and logs."""
    warnings.simplefilter("ignore")
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter(__package__))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler], force=True)
    logging.getLogger(__package__).setLevel(logging.INFO)
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "ERROR")
