"""What differs from one bundle to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]

RESNET_WEIGHTS = "timm/resnet18.tv_in1k"
CONVNEXT_WEIGHTS = "timm/convnext_atto.d2_in1k"
EDGENEXT_WEIGHTS = "timm/edgenext_small.usi_in1k"


def component(target: str, /, **arguments: Any) -> Config:
    return {"_target_": target, **arguments}


def engine(name: str, /, **arguments: Any) -> Config:
    return component(f"common.engines.{name}", **arguments)


def transform(name: str, /, **arguments: Any) -> Config:
    return component(f"common.transforms.{name}", **arguments)


def compose(*transforms: Config | str) -> Config:
    return component("Compose", transforms=list(transforms))


def preprocessing(*transforms: Config) -> Config:
    return compose(transform("ReadScand", task="@task"), *transforms)


def resnet_unet(**arguments: Any) -> Config:
    usual = {"encoder": "resnet18", "depth": 4, "decoder_channels": [64, 32, 16]}
    return component("common.networks.LightUNet", **usual | arguments)


def convnext_unet(encoder: str = "convnext_atto") -> Config:
    return component(
        "common.networks.LightUNet",
        encoder=encoder,
        depth=4,
        decoder_channels=[96, 48, 32],
        input_norm="instance",
        freeze_depthwise=True,
    )


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The values that the template turns into a bundle's configs. Most are the entry of the same name.

    Attributes:
        title: what the bundle segments, for its metadata.
        task: the arguments of :class:`common.data.Task`.
        num_sites: of the weights that the bundle holds.
        preprocessing: the transforms after reading.
        training_preprocessing: those that only training adds.
        validations: how many times a run is validated, if not as usual.
        sampler: arguments of :class:`common.data.PatchSampler`.
        calibration_cases: the most cases that calibrate the review flag.
        scoring: arguments of :class:`common.engines.Evaluator`.
        paper: the overlay that gives the published network and schedule.
        paper_cpu: that overlay, with the network and schedule cut to a few minutes.
    """

    name: str
    title: str
    modality: str
    references: Sequence[str] = ()
    is_built_in: bool = True
    task: Mapping[str, Any]
    method: str = "deepall"
    backbone: Config
    num_sites: int = 1
    encoder_weights: str
    encoder_rate: float
    patch_size: Sequence[int]
    batch_size: int
    max_steps: int
    keep: str = "last"
    validations: int | None = None
    batch_dice: bool = True
    preprocessing: Sequence[Config]
    training_preprocessing: Sequence[Config] = ()
    sampler: Mapping[str, Any] = field(default_factory=dict)
    augmentation: Sequence[Config]
    inferer: Config
    postprocessing: Sequence[Config]
    calibration_cases: int = 256
    scoring: Mapping[str, Any] = field(default_factory=dict)
    paper: Config | None = None
    paper_cpu: Config | None = None

    @property
    def works_on_slices(self) -> bool:
        return self.task["kind"] != "picture" and len(self.patch_size) == 2
