"""The overlays that give the published networks and schedules."""

from collections.abc import Sequence

from common.recipes.recipe import RESNET_WEIGHTS, Config, component, compose, engine, transform

DCAC_REFERENCE = (
    "Hu et al., Domain and Content Adaptive Convolution based Multi-Source Domain Generalization for Medical Image "
    "Segmentation, IEEE TMI 2023"
)
SRW_REFERENCE = "Tackling domain generalization for out-of-distribution endoscopic imaging"
_STEPS_AN_EPOCH = 250
# A fifth of the source patients are scored, to show how large a gap the unseen site opens.
_CUT_DOWN = {"validation_fraction": 0.0, "test_fraction": 0.2, "keep": "last", "as_published": False}


def dcac_overlay(
    *, epochs: int, batch_size: int, patch_size: Sequence[int], in_channels: int, widths: Sequence[int], margin: float
) -> Config:
    """nnU-Net's U-Net, optimiser and augmentation. The bundle adds its own preprocessing and inferer."""
    dims = len(patch_size)
    affine = transform(
        "RandBatchAffined",
        size="@patch_size",
        rotate=180 if dims == 2 else [30, 30, 30],
        rotate_prob=0.2,
        scale=[0.7, 1.4],
        scale_prob=0.2,
        mirror_axes=list(range(dims)),
    )
    return {
        "max_steps": epochs * _STEPS_AN_EPOCH,
        "batch_size": batch_size,
        "patch_size": list(patch_size),
        "learning_rate": 0.01,
        "encoder_weights": None,
        "validation_fraction": 0.0,
        "keep": "last",
        "one_way_asd": True,
        "as_published": True,
        "network_def#method": "dcac",
        "network_def#backbone": component(
            "common.networks.UNet", spatial_dims=dims, in_channels=in_channels, channels=list(widths)
        ),
        "postprocessing": compose(transform("ToSourceMaskd")),
        "loss#batch_dice": dims == 2,
        "optimizer": component(
            "torch.optim.SGD", _mode_="callable", lr="@learning_rate", momentum=0.99, nesterov=True, weight_decay=3e-05
        ),
        "schedule": engine("PolynomialDecay", power=0.9, stairs=epochs),
        "+train#trainer": {"encoder_rate": 1.0, "max_gradient_norm": 12},
        "+train#sampler": {
            "margin": margin,
            "foreground_share": 0.33,
            "slices_beyond": None,
            "balance_sites": False,
            "context_slices": 1,
        },
        "augmentation": compose(
            affine,
            transform("RandBatchNoised", prob=0.1, limits=[0, 0.1]),
            transform("RandBatchBlurd", prob=0.2, limits=[0.5, 1.0]),
            transform("RandBatchGaind", prob=0.15, limits=[0.75, 1.25]),
            transform("RandBatchContrastd", prob=0.15, limits=[0.75, 1.25]),
            transform("RandBatchLowResolutiond", prob=0.25, limits=[0.5, 1.0]),
            transform("RandBatchGammad", prob=0.1, limits=[0.7, 1.5], invert=True, keep_statistics=True),
            transform("RandBatchGammad", prob=0.3, limits=[0.7, 1.5], keep_statistics=True),
        ),
    }


def dcac_on_cpu(paper: Config, *, max_steps: int, patch_size: Sequence[int], batch_size: int = 8) -> Config:
    """``paper`` with a narrow U-Net of five stages and a short run."""
    smaller = {
        "max_steps": max_steps,
        "batch_size": batch_size,
        "patch_size": list(patch_size),
        "network_def#backbone": paper["network_def#backbone"] | {"channels": [16, 32, 64, 128, 128]},
        "schedule": engine("PolynomialDecay", power=0.9),
    }
    return paper | _CUT_DOWN | smaller


def srw_on_cpu(*, max_steps: int) -> Config:
    """The SRW paper's recipe with a ResNet-18, a narrow decoder, pictures of half the side and a short run."""
    smaller = {
        "max_steps": max_steps,
        "patch_size": [128, 128],
        "encoder_weights": RESNET_WEIGHTS,
        "network_def#backbone": SRW_OVERLAY["network_def#backbone"]
        | {"encoder": "resnet18", "auxiliary_weight": 0.0, "width": 64, "depth": 4},
        "optimizer": SRW_OVERLAY["optimizer"] | {"fused": True},
        "+train#trainer": SRW_OVERLAY["+train#trainer"] | {"max_epochs": 1},
    }
    return {name: value for name, value in SRW_OVERLAY.items() if name != "imports"} | _CUT_DOWN | smaller


SRW_OVERLAY: Config = {
    "imports": ["$import math"],
    "max_steps": "$50 * math.ceil(len(@train#dataset) / @batch_size)",
    "batch_size": 8,
    "patch_size": [256, 256],
    "learning_rate": 0.01,
    "encoder_weights": "timm/resnet50.tv_in1k",
    "validation_fraction": 0.1,
    "test_fraction": 0.1,
    "as_published": True,
    "network_def#method": "srw",
    "network_def#backbone": component("common.networks.DeepLabV3Plus", encoder="resnet50", auxiliary_weight=0.4),
    "inferer": engine("MirroredInferer"),
    "loss#dice_weight": 0.0,
    "optimizer": component(
        "torch.optim.SGD", _mode_="callable", lr="@learning_rate", momentum=0.9, weight_decay=0.0005
    ),
    "schedule": engine("PolynomialDecay", power=0.9),
    "+train#trainer": {"max_epochs": 50, "encoder_rate": 1.0, "max_gradient_norm": None},
    "+train#sampler": {"balance_sites": False},
    "augmentation": compose(
        transform("RandBatchAffined", size="@patch_size", scale=[0.5, 2.0], shift=0.125, mirror_axes=[1]),
        transform("RandBatchColourJitterd", prob=0.5, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1),
        transform("RandBatchBlurd", prob=0.5, limits=[0.15, 1.3]),
    ),
}
