"""The augmentations that a built-in bundle shares with the tasks that `dgseg new` plans."""

from common.recipes.recipe import transform

MR_SLICES = [
    transform(
        "RandBatchAffined", size="@patch_size", rotate=20, scale=[0.7, 1.35], stretch=0.1, shift=0.08, mirror_axes=[1]
    ),
    transform("RandBatchBiasFieldd", prob=0.6, limits=[0, 0.35]),
    transform("RandBatchGammad", prob=0.6, limits=[0.6, 1.6]),
    transform("RandBatchToneCurved", prob=0.4, limits=[0.2, 0.6]),
    transform("RandBatchLowResolutiond", prob=0.25, limits=[0.5, 1.0]),
    transform("RandBatchSharpend", prob=0.25, limits=[0.3, 1.5]),
    transform("RandBatchNoised", prob=0.25, limits=[0, 0.15]),
]
CT_PATCHES = [
    transform(
        "RandBatchAffined",
        size="@patch_size",
        rotate=20,
        scale=[0.8, 1.25],
        shift=0.1,
        mirror_axes=[0, 1, 2],
        padding="border",
    ),
    transform("RandBatchGammad", prob=0.8, limits=[0.35, 2.0]),
    transform("RandBatchToneCurved", prob=0.6, limits=[0.3, 1.0]),
    transform("RandBatchGaind", prob=0.5, limits=[0.8, 1.2]),
    transform("RandBatchShiftd", prob=0.5, limits=[-0.2, 0.2]),
    transform("RandBatchLowResolutiond", prob=0.25, limits=[0.5, 1.0]),
    transform("RandBatchNoised", prob=0.25, limits=[0, 0.1]),
]
COLOUR_PICTURES = [
    transform(
        "RandBatchAffined",
        size="@patch_size",
        rotate=180,
        scale=[0.5, 1.3],
        stretch=0.15,
        shift=0.12,
        mirror_axes=[0, 1],
        padding="reflection",
    ),
    transform("RandBatchGammad", prob=0.7, limits=[0.6, 1.7], per_channel=True),
    transform("RandBatchColourJitterd", prob=0.6, brightness=0.3, contrast=0.3, saturation=0.5, hue=0.1),
    transform("RandBatchSharpend", prob=0.4, limits=[0.3, 2.5]),
    transform("RandBatchLowResolutiond", prob=0.2, limits=[0.5, 1.0]),
]
