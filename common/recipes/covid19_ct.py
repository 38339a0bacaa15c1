"""COVID-19 lesions in chest CT."""

from common.recipes import augmentations, papers
from common.recipes.recipe import RESNET_WEIGHTS, Recipe, engine, preprocessing, resnet_unet, transform

_PAPER = papers.dcac_overlay(
    epochs=1000,
    batch_size=2,
    patch_size=[128, 192, 192],
    in_channels=1,
    widths=[32, 64, 128, 256, 320, 320],
    margin=0.25,
) | {
    "imports": ["$from common.data import ct_window", "$from common.data import median_spacing"],
    "preprocessing": preprocessing(
        transform("ResampleVolumed", spacing="$median_spacing(@split)"),
        transform("WindowCTd", window="$ct_window(@split)"),
    ),
    "inferer": engine("MirroredInferer", window="@patch_size", overlap=0.5, mirror_axes=[0, 1, 2]),
}
_PAPER_CPU = papers.dcac_on_cpu(_PAPER, max_steps=600, patch_size=[48, 48, 48], batch_size=2) | {
    "preprocessing": preprocessing(
        transform("ResampleVolumed", spacing=[3.0, 3.0, 3.0]), transform("WindowCTd", window="$ct_window(@split)")
    ),
    "inferer": engine("MirroredInferer", window="@patch_size", overlap=0.25),
}
_LESION = {
    "category": "abnormality",
    "code": ["52988006", "SCT", "Lesion"],
    "region": ["39607008", "SCT", "Lung"],
    "measurements": {"volume_ml": {}, "lung_share": {}},
}

RECIPE = Recipe(
    name="covid19_ct",
    title="COVID-19 lesion segmentation in chest CT",
    modality="CT",
    references=[papers.DCAC_REFERENCE],
    task={
        "kind": "ct",
        "channels": ["CT"],
        "label_values": [[0], [1, 255]],
        "structures": {"lesion": [1]},
        "descriptions": {"lesion": _LESION},
        "series": {"plane": "axial", "body_parts": ["chest"], "kernel": "sharp"},
    },
    method="dcac",
    backbone=resnet_unet(decoder_channels=[48, 32, 16], spatial_dims=3, in_channels="$@task.num_channels"),
    num_sites=2,
    encoder_weights=RESNET_WEIGHTS,
    encoder_rate=0.5,
    patch_size=[8, 96, 96],
    batch_size=4,
    max_steps=1500,
    preprocessing=[
        transform("ResampleVolumed", spacing=[5.0, 1.6, 1.6]),
        transform("WindowCTd", window={"low": -1250, "high": 250, "mean": -500, "deviation": 500}),
    ],
    sampler={"margin": [0.25, 0.2, 0.2], "foreground_share": 0.5},
    augmentation=augmentations.CT_PATCHES,
    inferer=engine("MirroredInferer", window="@patch_size", overlap=0.25, mirror_axes=[]),
    postprocessing=[transform("KeepNearLungsd"), transform("ToSourceMaskd")],
    calibration_cases=16,
    paper=_PAPER,
    paper_cpu=_PAPER_CPU,
)
