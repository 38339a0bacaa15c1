"""From one image to one mask: the path that every interface shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.networks import eval_mode
from monai.utils import convert_to_tensor
from torch import nn

from common import io
from common.data import Task
from common.engines.hardware import Hardware
from common.engines.prediction.evidence import Evidence
from common.engines.prediction.review import ASSESSMENT, UNCALIBRATED, Calibration
from common.errors import DgsegError, unwrapped
from common.methods import Method

Transform = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Prediction:
    """A mask on its input's own grid.

    Attributes:
        mask: uint8 class numbers, in the axis order of the file or array that was given.
        doubts: why a person should look at this case; empty if nothing was noticed.
        measurements: the task's clinical figures, by column name.
        assessment: ``nearest_site``, ``novelty`` and ``expected_dice``, each None where the bundle cannot tell.
    """

    mask: np.ndarray
    scan: io.Scan
    doubts: tuple[str, ...]
    measurements: dict[str, float | int | None]
    assessment: dict[str, str | float | None]

    @property
    def status(self) -> str:
        return "review" if self.doubts else "ok"

    @property
    def reason(self) -> str:
        notes = [*self.doubts, *self.scan.notes]
        if not self.doubts and not self.mask.any():
            notes.append("Nothing was found, which does not rule out disease.")
        if self.assessment["novelty"] is None:
            notes.append(UNCALIBRATED)
        return " ".join(dict.fromkeys(notes))


class Predictor:
    """Preprocessing, inferer and postprocessing around a network.

    Args:
        name: the bundle's name and version, which a DICOM SEG records.
        load_weights: gives the network its weights, before its first use.
        calibration: what the review flag compares each image and mask with.
    """

    def __init__(
        self,
        network: nn.Module,
        task: Task,
        preprocessing: Transform,
        inferer: Inferer,
        postprocessing: Transform,
        measurements: Sequence[Any] = (),
        hardware: Hardware | None = None,
        name: Sequence[str] = ("dgseg", "0"),
        load_weights: Callable[[nn.Module], Any] | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.network = network
        self.task = task
        self.preprocessing = preprocessing
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.measurements = measurements
        self.hardware = hardware or Hardware()
        self.name = name
        self.calibration = calibration
        self._load_weights = load_weights
        self.hardware.place(network)

    def require_weights(self) -> None:
        if self._load_weights:
            self._load_weights(self.network.eval())
            self._load_weights = None

    def segment(
        self,
        image: str | PathLike[str] | np.ndarray | io.Scan,
        affine: np.ndarray | None = None,
        *,
        series: str | int | None = None,
    ) -> Prediction:
        """Segment a file, a DICOM folder or an array.

        Args:
            image: an array is a picture as (rows, columns[, channels]), or a volume in any axis order.
            affine: a volume array's map from voxel index to RAS millimetres, as nibabel gives it.
            series: which series of a DICOM study: its number, its UID or a pattern for its description.
        """
        if isinstance(image, str | PathLike):
            if affine is not None:
                raise DgsegError(f"{image} has its own geometry. Give an affine only with an array.")
            scan = self.task.read_scan(Path(image), series=series)
        elif isinstance(image, io.Scan):
            scan = image
        else:
            scan = io.scan_from_array(image, self.task.kind, affine, channels=self.task.channels)
        classes, assessment, suspicions = self._assess(scan)
        doubts = [f"No {name} was found." for name in self.task.missing_structures(classes)]
        doubts += suspicions
        doubts += [note for note in scan.notes if isinstance(note, io.Doubt)]
        if scan.pixels.min() == scan.pixels.max():
            doubts.insert(0, "The image is blank.")
        mask = io.Mask(classes, scan.affine)
        figures = {column: value for measure in self.measurements for column, value in measure(mask, scan).items()}
        return Prediction(classes, scan, tuple(doubts), figures, assessment)

    def classify(self, scan: io.Scan, evidence: Evidence | None = None) -> np.ndarray:
        """The class of each voxel of ``scan``. ``evidence`` gathers what the review flag needs."""
        self.require_weights()
        if scan.is_clip:
            frames = scan.pixels.swapaxes(0, 1)
            return np.stack([self.classify(replace(scan, pixels=frame), evidence) for frame in frames])
        infer = evidence.infer if evidence else getattr(self.network, "infer", self.network)
        # Changing every module's mode takes milliseconds.
        with unwrapped(), eval_mode(self.network) if self.network.training else torch.no_grad():
            data = self.preprocessing({"image": scan})
            image = convert_to_tensor(data["image"], device=self.hardware.device, track_meta=False)
            with self.hardware.autocast():
                probabilities = self.inferer(image[None], lambda batch: infer(self.hardware.lay_out(batch)))[0]
            if not probabilities.sum().isfinite():
                raise DgsegError(f"The network's output for {scan.name} is not finite. Check the bundle's weights.")
            if evidence:
                evidence.count(probabilities)
            return self.postprocessing(data | {"pred": probabilities})["pred"]

    def save(self, prediction: Prediction, path: str | PathLike[str], nifti: bool = False) -> None:
        """Write the mask in its input's own kind of file, whose extension ``path`` must have."""
        io.write_mask(
            path,
            prediction.mask,
            prediction.scan,
            structures=self.task.structures,
            algorithm=(self.name[0], self.name[1]),
            nifti=nifti,
        )

    def _assess(self, scan: io.Scan) -> tuple[np.ndarray, dict[str, str | float | None], list[str]]:
        if self.calibration is None or not isinstance(self.network, Method):
            return self.classify(scan), dict.fromkeys(ASSESSMENT), []
        evidence = Evidence(self.network, self.task.structures.values())
        classes = self.classify(scan, evidence)
        return classes, *self.calibration.assess(evidence, is_empty=not classes.any())
