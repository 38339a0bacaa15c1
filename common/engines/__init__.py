"""Training, scoring, inference, and the trained bundle."""

from common.engines.bundle_writer import BundleWriter
from common.engines.calibrator import Calibrator
from common.engines.checkpoints import Checkpoints
from common.engines.disc_inferer import DiscInferer
from common.engines.evaluators import Evaluator, Validator
from common.engines.fine_tuning import StartingPoint
from common.engines.hardware import Hardware
from common.engines.inferers import MirroredInferer, SliceWiseInferer
from common.engines.invocation import check_invocation, find_bundle_root
from common.engines.loading import load_bundle, load_weights
from common.engines.organ_inferer import OrganInferer
from common.engines.predictor import Prediction, Predictor
from common.engines.processes import join_processes, leave_processes
from common.engines.progress import Progress
from common.engines.review import load_calibration
from common.engines.run_folder import RunFolder
from common.engines.schedule import PolynomialDecay
from common.engines.segmenter import Segmenter, list_inputs
from common.engines.trainer import Trainer, seed_weights

__all__ = [
    "BundleWriter",
    "Calibrator",
    "Checkpoints",
    "DiscInferer",
    "Evaluator",
    "Hardware",
    "MirroredInferer",
    "OrganInferer",
    "PolynomialDecay",
    "Prediction",
    "Predictor",
    "Progress",
    "RunFolder",
    "Segmenter",
    "SliceWiseInferer",
    "StartingPoint",
    "Trainer",
    "Validator",
    "check_invocation",
    "find_bundle_root",
    "join_processes",
    "leave_processes",
    "list_inputs",
    "load_bundle",
    "load_calibration",
    "load_weights",
    "seed_weights",
]
