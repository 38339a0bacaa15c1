"""The prostate gland in T2-weighted MRI."""

from common.recipes import augmentations, papers
from common.recipes.recipe import RESNET_WEIGHTS, Recipe, compose, engine, preprocessing, resnet_unet, transform

_PAPER = papers.dcac_overlay(
    epochs=200,
    batch_size=32,
    patch_size=[256, 256],
    in_channels=1,
    widths=[32, 64, 128, 256, 480, 480, 480],
    margin=0.5,
) | {
    "imports": ["$from common.data import median_spacing"],
    "preprocessing": preprocessing(
        transform("ResampleVolumed", spacing=[[0, 100], "$median_spacing(@split)[1]", "$median_spacing(@split)[2]"]),
        transform("Standardised"),
    ),
    "train#preprocessing": compose("@preprocessing", transform("CropToLabelledSlicesd")),
    "inferer": engine(
        "SliceWiseInferer", inferer=engine("MirroredInferer", window="@patch_size", overlap=0.5, mirror_axes=[0, 1])
    ),
}
_PAPER_CPU = papers.dcac_on_cpu(_PAPER, max_steps=2000, patch_size=[64, 64]) | {
    "preprocessing": preprocessing(
        transform("ResampleVolumed", spacing=[[0, 100], 2.4, 2.4]), transform("Standardised")
    ),
    "inferer": engine("SliceWiseInferer", inferer=engine("MirroredInferer", window="@patch_size", overlap=0.5)),
}

RECIPE = Recipe(
    name="prostate_mri",
    title="Prostate gland segmentation in T2-weighted MRI",
    modality="MR",
    references=[papers.DCAC_REFERENCE],
    task={
        "kind": "mr",
        "channels": ["T2"],
        "label_values": [[0], [1, 2, 255]],
        "structures": {"gland": [1]},
        "always_present": ["gland"],
        "descriptions": {"gland": {"category": "anatomy", "code": ["41216001", "SCT", "Prostate"]}},
        "series": {
            "plane": "axial",
            "weighting": "t2",
            "body_parts": ["prostate", "pelvis"],
            "sex": "M",
            "field_of_view": "small",
        },
    },
    backbone=resnet_unet(in_channels="$3 * @task.num_channels", input_norm="instance"),
    num_sites=4,
    encoder_weights=RESNET_WEIGHTS,
    encoder_rate=0.5,
    patch_size=[112, 112],
    batch_size=16,
    max_steps=1000,
    preprocessing=[
        transform("ResampleVolumed", spacing=[[2.5, 5.0], 0.8, 0.8]),
        transform("FlattenShadingd", sigma=[3, 10, 10]),
        transform("Standardised", percentiles=[0.5, 99.5]),
    ],
    sampler={"margin": 0.2, "foreground_share": 0.8, "slices_beyond": 2},
    augmentation=augmentations.MR_SLICES,
    inferer=engine(
        "OrganInferer",
        window="@patch_size",
        context_slices="@context_slices",
        mirror_axes=[1],
        smoothing=0.6,
        search_window=[256, 256],
    ),
    postprocessing=[transform("ToSourceMaskd"), transform("KeepLargestd")],
    calibration_cases=64,
    scoring={"gland_slices": True},
    paper=_PAPER,
    paper_cpu=_PAPER_CPU,
)
