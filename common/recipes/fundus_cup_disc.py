"""The optic disc and cup in fundus photographs."""

from common.recipes import papers
from common.recipes.recipe import RESNET_WEIGHTS, Recipe, engine, preprocessing, resnet_unet, transform

_PAPER = papers.dcac_overlay(
    epochs=500,
    batch_size=16,
    patch_size=[512, 512],
    in_channels=3,
    widths=[32, 64, 128, 256, 480, 480, 480, 480],
    margin=0.0,
) | {
    "preprocessing": preprocessing(transform("ResizePictured", size="@patch_size"), transform("Standardised")),
    "train#preprocessing": "@preprocessing",
    "inferer": engine("MirroredInferer", mirror_axes=[0, 1]),
}
_NERVE_HEAD = ["81016008", "SCT", "Optic nerve head"]
_RATIO = {"column": "vertical_cup_to_disc_ratio", "code": ["vertical_cdr", "99DGSEG", "Vertical cup to disc ratio"]}
_DESCRIPTIONS = {
    "disc": {
        "category": "anatomy",
        "code": _NERVE_HEAD,
        "region": ["81745001", "SCT", "Eye"],
        "measurements": {"vertical_cup_to_disc_ratio": _RATIO},
    },
    "cup": {"category": "anatomy", "code": ["cup", "99DGSEG", "Optic cup"], "region": _NERVE_HEAD, "measurements": {}},
}

RECIPE = Recipe(
    name="fundus_cup_disc",
    title="Optic cup and disc segmentation in colour fundus photographs",
    modality="fundus photograph",
    references=[papers.DCAC_REFERENCE],
    task={
        "kind": "picture",
        "label_values": [[0], [1], [2]],
        "structures": {"disc": [1, 2], "cup": [2]},
        "always_present": ["disc"],
        "class_names": {"1": "rim"},
        "descriptions": _DESCRIPTIONS,
        "series": {"body_parts": ["eye"]},
    },
    method="dcac",
    backbone=resnet_unet(input_norm="instance"),
    num_sites=4,
    encoder_weights=RESNET_WEIGHTS,
    encoder_rate=1.0,
    patch_size=[128, 128],
    batch_size=16,
    max_steps=1000,
    keep="best",
    preprocessing=[transform("ResizePictured")],
    training_preprocessing=[transform("CropAroundDiscd", size="@patch_size", share="@inferer#share")],
    augmentation=[
        transform("RandBatchResizeCupd", prob=0.4, reach=0.55, limits=[0.25, 2.0]),
        transform("RandBatchRemoveDiscd", prob=0.12, reach=0.65),
        transform("RandBatchApertured", prob=0.1),
        transform(
            "RandBatchAffined",
            size="@patch_size",
            rotate=180,
            rotate_prob=0.5,
            scale=[0.7, 1.3],
            stretch=0.08,
            shift=0.1,
            mirror_axes=[0, 1],
            padding="border",
        ),
        transform("RandBatchBiasFieldd", prob=0.5, limits=[0, 0.25]),
        transform("RandBatchGammad", prob=0.8, limits=[0.5, 2.0], per_channel=True),
        transform("RandBatchColourJitterd", prob=0.5, brightness=0.4, contrast=0.3, saturation=0.3, hue=0.03),
        transform("RandBatchLowResolutiond", prob=0.25, limits=[0.4, 1.0]),
        transform("RandBatchNoised", prob=0.2, limits=[0, 0.015]),
    ],
    inferer=engine("DiscInferer", size="@patch_size", share=0.55),
    postprocessing=[transform("ToSourceMaskd"), transform("NestClassesd")],
    paper=_PAPER,
    paper_cpu=papers.dcac_on_cpu(_PAPER, max_steps=1200, patch_size=[64, 64]),
)
