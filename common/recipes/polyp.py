"""Polyps in colonoscopy frames."""

from common.recipes import augmentations, papers
from common.recipes.recipe import EDGENEXT_WEIGHTS, Recipe, convnext_unet, engine, transform

_POLYP = {
    "category": "abnormality",
    "code": ["68496003", "SCT", "Polyp of colon"],
    "region": ["71854001", "SCT", "Colon"],
    # The network draws on a grid of a 64th of the side, so it cannot tell a narrower gap from none.
    "measurements": {"count": {"min_share": 0.001, "min_gap": 0.015, "live_picture": True}, "area_share": {}},
}

RECIPE = Recipe(
    name="polyp",
    title="Polyp segmentation in colonoscopy frames",
    modality="endoscopy",
    references=[papers.SRW_REFERENCE],
    task={
        "kind": "picture",
        "label_values": [[0], [1, 255]],
        "structures": {"polyp": [1]},
        "descriptions": {"polyp": _POLYP},
        "series": {"body_parts": ["colon"]},
    },
    backbone=convnext_unet("edgenext_small"),
    num_sites=4,
    encoder_weights=EDGENEXT_WEIGHTS,
    encoder_rate=0.15,
    patch_size=[256, 256],
    batch_size=8,
    max_steps=2400,
    batch_dice=False,
    preprocessing=[transform("ResizePictured", size="@patch_size", live_picture=True)],
    augmentation=augmentations.COLOUR_PICTURES,
    inferer=engine("SecondLookInferer"),
    postprocessing=[transform("ToSourceMaskd")],
    paper=papers.SRW_OVERLAY | {"keep": "best"},
    paper_cpu=papers.srw_on_cpu(max_steps=1000),
)
