"""The plan for pictures: each one whole, or in patches where the structures are too fine for that."""

from typing import Any

import numpy as np

from common.recipes import augmentations
from common.recipes.planning.facts import Facts, multiple_of, two_digits
from common.recipes.recipe import (
    CONVNEXT_WEIGHTS,
    RESNET_WEIGHTS,
    Config,
    convnext_unet,
    engine,
    resnet_unet,
    transform,
)

_WHOLE_SIDE, _PATCH_SIDE = 256, 128
# In pixels. The ConvNeXt draws on a grid of 4, and the ResNet on one of 2.
_THINNEST_FOR_WHOLE, _WANTED_THICKNESS = 16, 10
_MOST_MAGNIFICATION, _MOST_PIXELS = 2, 1024**2


def plan_pictures(facts: Facts) -> dict[str, Any]:
    """The arguments of a recipe."""
    is_colour = facts.share("is_grey") < 0.5
    thickness = facts.percentile(lambda case: case["thickness"] / np.sqrt(np.prod(case["shape"])))
    is_whole = _WHOLE_SIDE * thickness >= _THINNEST_FOR_WHOLE
    is_endoscopic = is_whole and facts.share("has_aperture") > 0.5
    # A camera may be held any way up. A grey picture is usually a radiograph or a section, which has a top.
    mirror_axes = facts.mirror_axes([0, 1] if is_colour or not facts.is_one_organ else [1])
    rotate = 180 if is_colour and len(mirror_axes) == 2 else 20
    plan = _whole(facts, thickness, is_endoscopic) if is_whole else _patches(facts, thickness)
    affine = augmentations.COLOUR_PICTURES[0] | {"rotate": rotate, "mirror_axes": mirror_axes}
    if is_whole and is_colour:
        augmentation = [affine, *augmentations.COLOUR_PICTURES[1:]]
    else:
        augmentation = [affine | {"scale": [0.75, 1.3]}, *_intensities(is_colour, noise=0.04 if is_whole else 0.15)]
    facts.reasons.append(
        f"The pictures are {'in colour' if is_colour else 'grey'}, so training turns them by up to {rotate} degrees "
        f"and changes their {'colours' if is_colour else 'brightness'}."
    )
    window = {} if is_whole else {"window": "@patch_size", "overlap": 0.25}
    return plan | {
        "modality": "photograph" if is_colour else "grey picture",
        "task": facts.described_task({"area_share": {}} if is_endoscopic else None),
        "augmentation": augmentation,
        "inferer": engine("MirroredInferer", **window, mirror_axes=mirror_axes if is_whole else mirror_axes[-1:]),
        "postprocessing": [transform("ToSourceMaskd")],
    }


def _intensities(is_colour: bool, noise: float) -> list[Config]:
    return [
        transform("RandBatchBiasFieldd", prob=0.4, limits=[0, 0.2]),
        transform("RandBatchGammad", prob=0.6, limits=[0.7, 1.5], per_channel=is_colour),
        transform("RandBatchGaind", prob=0.4, limits=[0.75, 1.3]),
        transform("RandBatchLowResolutiond", prob=0.15, limits=[0.6, 1.0]),
        transform("RandBatchSharpend", prob=0.2, limits=[0.3, 1.5]),
        transform("RandBatchNoised", prob=0.25, limits=[0, noise]),
    ]


def _whole(facts: Facts, thickness: float, is_endoscopic: bool) -> dict[str, Any]:
    side = multiple_of(32, 1.5 * facts.percentile(lambda case: max(case["shape"])), 128, _WHOLE_SIDE)
    facts.reasons.append(
        f"The network sees each picture whole, at {side} x {side} pixels, where a typical structure is still "
        f"{side * thickness:.0f} pixels thick."
    )
    if is_endoscopic:
        facts.reasons.append("The pictures have a black margin, so only the live picture within it is measured.")
    return {
        "backbone": convnext_unet(),
        "encoder_weights": CONVNEXT_WEIGHTS,
        "encoder_rate": 0.15,
        "patch_size": [side, side],
        "batch_size": 8,
        "max_steps": multiple_of(100, 15 * len(facts.cases), 1500, 3200),
        "batch_dice": len(facts.labelled) < len(facts.cases),
        "preprocessing": [transform("ResizePictured", size="@patch_size", live_picture=is_endoscopic)],
        "validations": 2,
        "calibration_cases": 192,
    }


def _patches(facts: Facts, thickness: float) -> dict[str, Any]:
    rows, columns = facts.percentile(lambda case: case["shape"])
    in_pixels = facts.percentile(lambda case: case["thickness"])
    scale = two_digits(
        min(_WANTED_THICKNESS / in_pixels, _MOST_MAGNIFICATION, np.sqrt(_MOST_PIXELS / (rows * columns)))
    )
    # Pictures differ in size because their cameras do, or because they are parts of one size of view.
    spread_in_pixels = np.std([np.log(case["thickness"]) for case in facts.labelled])
    spread_in_sides = np.std([np.log(case["thickness"] / max(case["shape"])) for case in facts.labelled])
    longest_side = round(scale * max(rows, columns))
    resizing = {"scale": scale} if spread_in_pixels < spread_in_sides else {"longest_side": longest_side}
    side = multiple_of(16, scale * min(rows, columns), 64, _PATCH_SIDE)
    facts.reasons.append(
        f"A typical structure is {in_pixels:.0f} pixels thick, and would be {_WHOLE_SIDE * thickness:.0f} in a whole "
        f"picture of {_WHOLE_SIDE}. So the network sees patches of {side} pixels, at {scale:g} times the usual size."
    )
    return {
        "backbone": resnet_unet(decoder_channels=[64, 32, 24]),
        "encoder_weights": RESNET_WEIGHTS,
        "encoder_rate": 0.5,
        "patch_size": [side, side],
        "batch_size": 12,
        "max_steps": 3000,
        "preprocessing": [transform("ResizePictured", **resizing), transform("Standardised")],
        "sampler": {"margin": 0.15, "foreground_share": 0.6},
        "validations": 1,
        "calibration_cases": multiple_of(8, 2e7 / (rows * columns * scale**2), 16, 192),
    }
