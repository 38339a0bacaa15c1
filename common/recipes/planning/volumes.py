"""The plan for volumes: slices around one organ, or windows over everything for scattered structures."""

from typing import Any

import numpy as np

from common.recipes import augmentations
from common.recipes.planning.facts import NEARLY_ALL, Facts, multiple_of, two_digits
from common.recipes.recipe import RESNET_WEIGHTS, Config, engine, resnet_unet, transform

_CONTEXT_SLICES = 3
# The share of a window's side that a large organ should span, and the most slices that it should cover.
_ORGAN_SHARE, _PARTS_SHARE, _MOST_ORGAN_SLICES = 0.68, 0.75, 48
_LARGEST_WINDOW, _PIXELS_A_BATCH = 160, 200_000
# Against the images' own spacing.
_FINEST_SPACING, _COARSEST_USUAL_SPACING = 0.55, 1.5
_PATCH_DEPTH, _PATCH_SIDE = 8, 96
# Voxels across a typical lesion, and in a whole volume, that keep a run to minutes.
_WANTED_THICKNESS, _MOST_VOXELS = 14, 8e6


def plan_volumes(facts: Facts) -> dict[str, Any]:
    """The arguments of a recipe."""
    plan = _one_organ(facts) if facts.is_one_organ else _scattered(facts)
    return plan | {
        "modality": facts.task["kind"].upper(),
        "task": facts.described_task(),
        "encoder_weights": RESNET_WEIGHTS,
        "encoder_rate": 0.5,
        "validations": 1,
    }


def _spacing(facts: Facts) -> tuple[float, float]:
    """The usual distance between slices, and between pixels."""
    between_slices, *in_plane = facts.percentile(lambda case: case["spacing"])
    return between_slices, float(np.mean(in_plane))


def _is_hounsfield(facts: Facts) -> bool:
    return facts.task["kind"] == "ct" and len(facts.task["channels"]) == 1


def _normalisation(facts: Facts) -> Config:
    if not _is_hounsfield(facts):
        facts.reasons.append("Each channel of each volume is standardised, as its values have no fixed scale.")
        # A small lesion may be the brightest thing in its volume, as in PET.
        return transform("Standardised", percentiles=[0.5, 99.5 if facts.is_one_organ else 99.99])
    low, high = (
        facts.percentile(lambda case: case["window"][0], 25),
        facts.percentile(lambda case: case["window"][1], 75),
    )
    spare = max(0.1 * (high - low), 50)
    low, high = (10 * round(value / 10) for value in (low - spare, high + spare))
    facts.reasons.append(f"The CT is clipped to {low} to {high} HU, which holds the labels and what lies around them.")
    return transform(
        "WindowCTd", window={"low": low, "high": high, "mean": (low + high) // 2, "deviation": (high - low) // 3}
    )


def _augmentation(facts: Facts, mirror_axes: list[int], like: list[Config]) -> list[Config]:
    affine, *_ = like
    _, *intensities = augmentations.CT_PATCHES if _is_hounsfield(facts) else augmentations.MR_SLICES
    return [affine | {"mirror_axes": mirror_axes}, *intensities]


def _slice_backbone(**arguments: Any) -> Config:
    return resnet_unet(in_channels=f"${_CONTEXT_SLICES} * @task.num_channels", **arguments)


def _one_organ(facts: Facts) -> dict[str, Any]:
    between_slices, pixel = _spacing(facts)
    height = facts.percentile(lambda case: case["extent"][0])
    width = facts.percentile(lambda case: max(case["extent"][1:]), 90)
    # The parts of an organ are thinner than the whole, so they get a larger window that the organ fills more.
    has_parts = len(facts.task["label_values"]) > 2
    least_side, span = (128, width / _PARTS_SHARE) if has_parts else (112, width / _ORGAN_SHARE)
    side = multiple_of(16, span / (_COARSEST_USUAL_SPACING * pixel), least_side, _LARGEST_WINDOW)
    in_plane = two_digits(max(span / side, _FINEST_SPACING * pixel))
    side = multiple_of(16, span / in_plane, 64, side)
    step = max(between_slices, height / _MOST_ORGAN_SLICES)
    facts.reasons.append(
        f"The labels are one organ, up to {width:.0f} mm wide. So it is first found, then segmented "
        f"slice by slice in windows of {side} pixels at {in_plane:g} mm, with a neighbouring slice on each side."
    )
    preprocessing = [
        transform("ResampleVolumed", spacing=[[two_digits(0.7 * step), two_digits(1.4 * step)], in_plane, in_plane])
    ]
    is_mr = facts.task["kind"] == "mr"
    if is_mr:
        preprocessing.append(transform("FlattenShadingd", sigma=[3, 10, 10]))
        facts.reasons.append("Each volume is divided by its blurred self, which removes a receiving coil's shading.")
    mirror_axes = [axis - 1 for axis in facts.mirror_axes([2])]
    return {
        "backbone": _slice_backbone(input_norm="instance" if is_mr else None),
        "patch_size": [side, side],
        "batch_size": multiple_of(4, _PIXELS_A_BATCH / side**2, 8, 16),
        "max_steps": 2400 if has_parts else 1500,
        "preprocessing": [*preprocessing, _normalisation(facts)],
        "sampler": {"margin": 0.2, "foreground_share": 0.8, "slices_beyond": 2},
        "augmentation": _augmentation(facts, mirror_axes, like=augmentations.MR_SLICES),
        "inferer": engine(
            "OrganInferer",
            window="@patch_size",
            context_slices="@context_slices",
            mirror_axes=mirror_axes,
            smoothing=0.6,
        ),
        "postprocessing": [transform("ToSourceMaskd"), transform("KeepLargestd")],
        "calibration_cases": _calibration_cases(facts, [step, in_plane, in_plane]),
    }


def _scattered(facts: Facts) -> dict[str, Any]:
    between_slices, pixel = _spacing(facts)
    thickness = facts.percentile(lambda case: case["thickness"])
    in_plane = max(thickness / _WANTED_THICKNESS, pixel) if thickness > 3 * pixel else pixel * _FINEST_SPACING
    field = facts.percentile(lambda case: np.multiply(case["shape"], case["spacing"]))
    in_plane = min(in_plane, max(pixel, field[1:].min() / (2 * _PATCH_SIDE)))
    spacing = np.array([max(between_slices, min(3 * in_plane, thickness / 3)), in_plane, in_plane])
    spacing *= max(np.cbrt(np.prod(field / spacing) / _MOST_VOXELS), 1)
    spacing = np.array([two_digits(size) for size in spacing])
    depth, *plane = field / spacing
    side = multiple_of(16, min(plane), 32, _PATCH_SIDE)
    is_3d = depth >= _PATCH_DEPTH
    facts.reasons.append(
        f"The labels are not one organ, and are typically {thickness:.0f} mm thick. So the whole volume is covered, at "
        f"{' x '.join(f'{size:g}' for size in spacing)} mm, in windows of {side} pixels and "
        + (f"{_PATCH_DEPTH} slices." if is_3d else "one slice with its neighbours, as there are too few slices for 3D.")
    )
    postprocessing = [transform("ToSourceMaskd")]
    if _is_hounsfield(facts) and facts.share("in_lungs") >= NEARLY_ALL:
        postprocessing.insert(0, transform("KeepNearLungsd"))
        facts.reasons.append("The labels lie in the lungs, so whatever is found away from the lungs is removed.")
    # Lesions look alike any way round. Among several structures, where each lies helps to tell them apart.
    mirror_axes = facts.mirror_axes([0, 1, 2] if len(facts.task["structures"]) == 1 else [2])
    windows = engine("MirroredInferer", window="@patch_size", overlap=0.25, mirror_axes=[])
    plan = {
        "preprocessing": [transform("ResampleVolumed", spacing=spacing.tolist()), _normalisation(facts)],
        "postprocessing": postprocessing,
        "calibration_cases": _calibration_cases(facts, spacing.tolist()),
    }
    if not is_3d:
        return plan | {
            "backbone": _slice_backbone(),
            "patch_size": [side, side],
            "batch_size": 16,
            "max_steps": 3000,
            "sampler": {"margin": 0.2, "foreground_share": 0.5},
            "augmentation": _augmentation(
                facts, [axis - 1 for axis in mirror_axes if axis], like=augmentations.CT_PATCHES
            ),
            "inferer": engine("SliceWiseInferer", inferer=windows, context_slices="@context_slices"),
        }
    return plan | {
        "backbone": resnet_unet(decoder_channels=[48, 32, 16], spatial_dims=3, in_channels="$@task.num_channels"),
        "patch_size": [_PATCH_DEPTH, side, side],
        "batch_size": 4,
        "max_steps": 1800,
        "sampler": {"margin": [0.25, 0.2, 0.2], "foreground_share": 0.5},
        "augmentation": _augmentation(facts, mirror_axes, like=augmentations.CT_PATCHES),
        "inferer": windows,
    }


def _calibration_cases(facts: Facts, spacing: list[float]) -> int:
    """As many as take about half a minute."""
    voxels = facts.percentile(lambda case: np.prod(np.multiply(case["shape"], case["spacing"]) / spacing))
    return multiple_of(4, 8e7 / voxels, 12, 64)
