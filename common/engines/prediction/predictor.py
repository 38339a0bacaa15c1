"""From one image to one mask: the path that every interface shares."""

import copy
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.networks import eval_mode
from torch import Tensor, nn

from common import io
from common.data import Task
from common.data.memory import signature
from common.engines.hardware import Hardware
from common.engines.inferers.mirrored import SearchingInferer
from common.engines.inferers.stock import OnSlices, as_probabilities
from common.engines.prediction.candidates import DOUBTFUL, Candidate
from common.engines.prediction.evidence import Evidence
from common.engines.prediction.plausibility import cut_doubts, implausible_shapes
from common.engines.prediction.results.fingerprints import model_digest
from common.engines.prediction.review import ASSESSMENT, UNCALIBRATED, Calibration
from common.errors import DgsegError, unwrapped
from common.io.findings import INTERVAL_ENDS
from common.io.probabilities import write_probabilities
from common.io.video import open_video
from common.methods import Method
from common.metrics import ComponentCount, measurements_of, with_intervals
from common.networks.frozen import FrozenCopy
from common.transforms.aligned import AlignedPostprocessing, AlignedPreprocessing
from common.transforms.grids import plain

if TYPE_CHECKING:
    from common.engines.prediction.video.stream import VideoPrediction

Transform = Callable[[dict[str, Any]], dict[str, Any]]
Assessment = dict[str, str | float | None]


@dataclass(frozen=True)
class Prediction:
    """A mask on its input's own grid.

    Attributes:
        mask: uint8 class numbers, in the axis order of the file or array that was given.
        doubts: why a person should look at this case; empty if nothing was noticed.
        measurements: the task's clinical figures, by column name.
        assessment: ``nearest_site``, ``novelty`` and ``expected_dice``, each None where the bundle cannot tell.
            Then the ends of each measurement's interval, as ``COLUMN_low`` and ``COLUMN_high``.
        probabilities: if they were asked for, float32 with an axis of classes before the mask's own axes.
        candidates: each lesion in the mask with its confidence, the surest first, if the bundle can tell.
        checksum: of a DICOM input's mask as the model made it. One that a program has changed gets UIDs of its own.
    """

    mask: np.ndarray
    scan: io.Scan
    doubts: tuple[str, ...]
    measurements: dict[str, float | int | None]
    assessment: Assessment
    probabilities: np.ndarray | None = field(default=None, repr=False)
    candidates: tuple[Candidate, ...] = ()
    checksum: int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.checksum is None and io.mask_suffix(self.scan) == ".dcm":
            object.__setattr__(self, "checksum", _checksum(self.mask))

    @property
    def status(self) -> str:
        return "review" if self.doubts else "ok"

    @property
    def reason(self) -> str:
        notes = [*self.doubts, *self.scan.notes]
        if not self.doubts and not self.mask.any():
            notes.append("Nothing was found, which does not rule out disease.")
        return " ".join(dict.fromkeys(notes))


def _checksum(mask: np.ndarray) -> int:
    return zlib.crc32(mask.ravel(order="K").data)


@dataclass(frozen=True)
class Output:
    """What the network and the postprocessing make of one scan, on the scan's grid, before it is judged.

    Attributes:
        doubtful: where the candidates lie that are not sure enough to count.
        uncertainty: one less the network's certainty, which sets the width of intervals.
    """

    classes: np.ndarray
    doubts: list[str]
    probabilities: np.ndarray | None = None
    candidates: tuple[Candidate, ...] = ()
    doubtful: np.ndarray | None = None
    uncertainty: float | None = None


class Predictor:
    """Preprocessing, inferer and postprocessing around a network.

    Args:
        measurements: any beside those that the task states.
        name: the bundle's name and version, which a DICOM SEG records.
        load_weights: gives the network its weights, before its first use.
        calibration: what the review flag compares each image and mask with.

    Attributes:
        config_digest: that of the config which built it, if one did.

    Example:
        ``load_bundle("polyp").segment("frame.jpg").measurements``
    """

    def __init__(
        self,
        network: nn.Module,
        task: Task,
        preprocessing: Transform,
        inferer: Inferer,
        postprocessing: Transform,
        *,
        measurements: Sequence[Any] = (),
        hardware: Hardware | None = None,
        name: Sequence[str] = ("dgseg", "0"),
        load_weights: Callable[[nn.Module], Any] | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.network = network
        self.task = task
        self.preprocessing = AlignedPreprocessing(preprocessing, has_labels=False)
        self._signature = signature(self.preprocessing)
        self.inferer = self._fitted(inferer)
        self.postprocessing = AlignedPostprocessing(postprocessing)
        given = {column for measure in measurements for column in measure.columns}
        stated = [measure for measure in measurements_of(task) if given.isdisjoint(measure.columns)]
        self.measurements = [*stated, *measurements]
        self.hardware = hardware or Hardware()
        self.name = name
        self.calibration = calibration
        self.config_digest = ""
        self._load_weights = load_weights
        self.hardware.place(network)
        self._frozen_backbone = FrozenCopy()

    @property
    def members(self) -> Sequence["Predictor"]:
        """The predictors whose networks make its masks."""
        return [self]

    @property
    def assessed(self) -> Sequence[str]:
        """The keys of a prediction's assessment."""
        return (*ASSESSMENT, *self._intervals({}, None))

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
        probabilities: bool = False,
    ) -> Prediction:
        """Segment a file, a DICOM folder or an array.

        Args:
            image: an array is a picture as (rows, columns[, channels]), or a volume in any axis order.
            affine: a volume array's map from voxel index to RAS millimetres, as nibabel gives it.
            series: which series of a DICOM study: its number, its UID or a pattern for its description.
            probabilities: also give each class's probability, on the input's grid.
        """
        if isinstance(image, str | PathLike):
            if affine is not None:
                raise DgsegError(f"{image} has its own geometry. Give an affine only with an array.")
            scan = self.task.read_scan(Path(image), series=series)
        elif isinstance(image, io.Scan):
            scan = image
        else:
            scan = io.scan_from_array(image, self.task.kind, affine, channels=self.task.channels, rule=self.task.rule)
        if scan.is_clip:
            from common.engines.prediction.video.clip import segment_clip

            return segment_clip(self, scan, probabilities=probabilities)
        return self.judge(scan, *self.assess(scan, probabilities=probabilities))

    def segment_video(
        self,
        video: str | PathLike[str] | Iterable[np.ndarray],
        *,
        rate: float | None = None,
        probabilities: bool = False,
    ) -> "VideoPrediction":
        """Segment a video file, a DICOM clip or a stream of picture arrays, as the result is iterated over.

        Args:
            rate: of arrays, how many come in a second. The default is 25.
        """
        from common.engines.prediction.video.stream import VideoPrediction

        return VideoPrediction(self, open_video(video, rate=rate, rule=self.task.rule), probabilities=probabilities)

    def assess(self, scan: io.Scan, *, probabilities: bool = False) -> tuple[Output, Assessment, list[str]]:
        """Run the network on ``scan``, and have the calibration give its figures and its suspicions."""
        if self.calibration is None or not isinstance(self.network, Method):
            return self.infer(scan, probabilities=probabilities), dict.fromkeys(ASSESSMENT), [UNCALIBRATED]
        evidence = Evidence(self.task.structures.values(), by_foreground=self.calibration.by_foreground)
        output = self.infer(scan, evidence, probabilities=probabilities)
        return output, *self.calibration.assess(evidence, is_empty=not output.classes.any())

    def judge(self, scan: io.Scan, output: Output, assessment: Assessment, suspicions: Sequence[str]) -> Prediction:
        """Measure a mask, and gather every reason to review it beside the calibration's ``suspicions``."""
        classes = output.classes
        doubts = ["The image is blank."] if scan.pixels.min() == scan.pixels.max() else []
        doubts += [f"No {name} was found." for name in self.task.missing_structures(classes)]
        doubts += cut_doubts(classes, scan, self.task)
        if self.calibration:
            doubts += implausible_shapes(classes, scan, self.task, self.calibration.shape_limits)
        doubts += [*output.doubts, *suspicions, *(note for note in scan.notes if isinstance(note, io.Doubt))]
        mask = io.Mask(classes, scan.affine)
        figures = {column: value for measure in self.measurements for column, value in measure(mask, scan).items()}
        if output.doubtful is not None:
            sure = io.Mask(classes * ~output.doubtful, scan.affine)
            for measure in self.measurements:
                if isinstance(measure, ComponentCount) and (count := measure(sure, scan)).items() - figures.items():
                    figures |= count
                    doubts.append(DOUBTFUL)
        assessment = assessment | self._intervals(figures, output.uncertainty)
        unique = tuple(dict.fromkeys(doubts))
        return Prediction(classes, scan, unique, figures, assessment, output.probabilities, output.candidates)

    def classify(self, scan: io.Scan, evidence: Evidence | None = None) -> np.ndarray:
        """The class of each voxel of ``scan``."""
        return self.infer(scan, evidence).classes

    def infer(self, scan: io.Scan, evidence: Evidence | None = None, *, probabilities: bool = False) -> Output:
        """Run the network on ``scan``. ``evidence`` gathers what the review flag needs."""
        self.require_weights()
        if scan.is_clip:
            frames = [self.infer(frame, evidence, probabilities=probabilities) for frame in scan.frames]
            maps = [frame.probabilities for frame in frames if frame.probabilities is not None]
            doubts = [doubt for frame in frames for doubt in frame.doubts]
            return Output(np.stack([frame.classes for frame in frames]), doubts, np.stack(maps, 1) if maps else None)
        # Changing every module's mode takes milliseconds.
        with unwrapped(), eval_mode(self.network) if self.network.training else torch.no_grad():
            data = self._preprocessed(scan)
            scores = self.scores(plain(data["image"]), evidence, data["doubts"])
            if not scores.sum().isfinite():
                raise DgsegError(f"The network's output for {scan.name} is not finite. Check the bundle's weights.")
            if evidence:
                evidence.count(scores)
            data |= {"pred": scores} | ({"probabilities": None} if probabilities else {})
            data = self.postprocessing(data, lambda data: self._sifted(data, evidence))
        optional = {key: data[key] for key in ("probabilities", "candidates", "doubtful") if key in data}
        uncertainty = 1 - evidence.certainty if evidence else None
        return Output(data["pred"], data["doubts"], **optional, uncertainty=uncertainty)

    def save(self, prediction: Prediction, path: str | PathLike[str], nifti: bool = False) -> None:
        """Write the mask in its input's own kind of file, whose extension ``path`` must have."""
        io.write_mask(
            path,
            prediction.mask,
            prediction.scan,
            structures=self.task.structures,
            algorithm=(self.name[0], self.name[1]),
            nifti=nifti,
            descriptions=self.task.described,
            findings=self.findings(prediction),
        )

    def findings(self, prediction: Prediction) -> io.Findings:
        """What previews and DICOM objects say of a prediction."""
        is_as_made = prediction.checksum is not None and prediction.checksum == _checksum(prediction.mask)
        return io.Findings(
            measurements=prediction.measurements,
            assessment=prediction.assessment,
            needs_review=prediction.status == "review",
            reason=prediction.reason,
            model=self._model_digest if is_as_made else "",
        )

    @cached_property
    def _model_digest(self) -> str:
        self.require_weights()
        return model_digest(self)

    def save_probabilities(self, prediction: Prediction, path: str | PathLike[str]) -> None:
        """Write a picture's probabilities as a ``.tif`` with a page a class, and any others as a 4D ``.nii.gz``."""
        if prediction.probabilities is None:
            raise DgsegError("This prediction has no probabilities. Segment with probabilities=True.")
        write_probabilities(path, prediction.probabilities, prediction.scan)

    def _sifted(self, data: dict[str, Any], evidence: Evidence | None) -> dict[str, Any]:
        if evidence:
            evidence.before_mask = data
        return self.calibration.sieve(data) if self.calibration and self.calibration.sieve else data

    def _intervals(self, figures: Mapping[str, float | None], uncertainty: float | None) -> Assessment:
        limits = self.calibration.error_limits if self.calibration else {}
        ends: Assessment = {}
        for measure in with_intervals(self.measurements):
            if (column := measure.column) in limits:
                value = figures.get(column)
                interval = (
                    measure.interval(value, limits[column], uncertainty) if value and uncertainty else (None, None)
                )
                ends |= zip((f"{column}_{end}" for end in INTERVAL_ENDS), interval, strict=True)
        return ends

    def _preprocessed(self, scan: io.Scan) -> dict[str, Any]:
        """A labelled case is predicted at each validation, and by each run of a benchmark."""
        memory = self.task.memory
        key = self._signature and (self._signature, scan.name) if memory.holds(scan.name, scan) else None
        data = memory.recall(key, lambda: self.preprocessing({"image": scan, "doubts": []}))
        return data | {"doubts": list(data["doubts"])} | ({"image": data["image"].clone()} if key else {})

    def scores(self, image: Tensor, evidence: Evidence | None = None, doubts: list[str] | None = None) -> Tensor:
        """Each class's probability in a preprocessed image, from a network that is in evaluation mode."""
        network: Any = self._fastest_network()
        run = getattr(network, "infer", network)
        if evidence:
            run = partial(evidence.infer, network, first_only=getattr(self.inferer, "first_pass_shows_all", False))
        options = {"doubts": doubts} if isinstance(self.inferer, SearchingInferer) else {}
        batch = image.to(self.hardware.device, torch.float32)[None]
        with self.hardware.autocast():
            scores = self.inferer(batch, lambda windows: run(self.hardware.lay_out(windows)), **options)
        return as_probabilities(plain(scores)[0])

    def _fastest_network(self) -> nn.Module:
        """It shares all but its backbone with ``network``, so a method's heads keep their state."""
        if not isinstance(self.network, Method) or self.network.adapts_at_test_time or not self.hardware.fuses_layers:
            return self.network
        backbone = self._frozen_backbone.of(self.network.backbone, self.hardware.dtype)
        fastest = copy.copy(self.network)
        fastest._modules = self.network._modules | {"backbone": backbone}
        return fastest

    def _fitted(self, inferer: Inferer) -> Inferer:
        """The inferer, once it is known to suit the network and the task."""
        if not isinstance(self.network, Method):
            return inferer
        backbone, task = self.network.backbone, self.task
        if self.network.num_classes < task.num_classes:
            raise DgsegError(
                f"The task has {task.num_classes} classes, but the network was made for {self.network.num_classes}. "
                "Train a bundle with this task."
            )
        if type(inferer).__module__.startswith("monai.") and backbone.spatial_dims == 2 and task.kind != "picture":
            return OnSlices(inferer, backbone.in_channels // task.num_channels)
        return inferer
