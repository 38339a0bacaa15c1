"""Barrett's oesophagus in endoscopy frames: the polyp recipe on smaller pictures, with more change of colour."""

from dataclasses import replace

from common.recipes import papers, polyp
from common.recipes.recipe import transform

_BARRETT = {
    "category": "abnormality",
    # Not in pydicom's dictionaries. The Human Phenotype Ontology gives this number.
    "code": ["302914006", "SCT", "Barrett's esophagus"],
    "region": ["32849002", "SCT", "Esophagus"],
    "measurements": {"area_share": {}},
}

RECIPE = replace(
    polyp.RECIPE,
    name="barrett",
    title="Barrett's oesophagus segmentation in endoscopy frames",
    task={
        "kind": "picture",
        "label_values": [[0], [1, 255]],
        "structures": {"barrett": [1]},
        "descriptions": {"barrett": _BARRETT},
        "series": {"body_parts": ["oesophagus", "stomach"]},
    },
    num_sites=2,
    encoder_rate=0.3,
    patch_size=[192, 192],
    max_steps=2000,
    paper=papers.SRW_OVERLAY,
    paper_cpu=papers.srw_on_cpu(max_steps=600),
    augmentation=[
        transform(
            "RandBatchAffined",
            size="@patch_size",
            rotate=180,
            scale=[0.7, 1.8],
            stretch=0.15,
            shift=0.1,
            mirror_axes=[0, 1],
        ),
        transform("RandBatchChannelDrawd", prob=0.5),
        transform("RandBatchGammad", prob=0.8, limits=[0.5, 2.0], per_channel=True),
        transform("RandBatchColourJitterd", prob=0.5, brightness=0.3, contrast=0.3, saturation=0.5, hue=0.03),
        transform("RandBatchSharpend", prob=0.5, limits=[0.5, 4]),
        transform("RandBatchLowResolutiond", prob=0.2, limits=[0.5, 1.0]),
    ],
)
