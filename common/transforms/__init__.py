"""Preprocessing, augmentation of whole batches, and postprocessing, as MONAI dictionary transforms."""

from common.transforms.aligned import AlignedPreprocessing
from common.transforms.bigaug import RandBatchBigAugd, RandBatchElasticd
from common.transforms.colour import RandBatchChannelDrawd, RandBatchColourJitterd
from common.transforms.disc import CropAroundDiscd, RandBatchApertured, RandBatchRemoveDiscd, RandBatchResizeCupd
from common.transforms.fourier import mix_amplitudes
from common.transforms.intensity import (
    RandBatchBiasFieldd,
    RandBatchBlurd,
    RandBatchContrastd,
    RandBatchGaind,
    RandBatchGammad,
    RandBatchLowResolutiond,
    RandBatchNoised,
    RandBatchSharpend,
    RandBatchShiftd,
    RandBatchToneCurved,
)
from common.transforms.lungs import KeepNearLungsd
from common.transforms.postprocessing import KeepLargestd, NestClassesd, ToSourceMaskd
from common.transforms.preprocessing import (
    CropToLabelledSlicesd,
    FlattenShadingd,
    ReadScand,
    ResampleVolumed,
    ResizePictured,
    Standardised,
    WindowCTd,
)
from common.transforms.spatial import RandBatchAffined

__all__ = [
    "AlignedPreprocessing",
    "CropAroundDiscd",
    "CropToLabelledSlicesd",
    "FlattenShadingd",
    "KeepLargestd",
    "KeepNearLungsd",
    "NestClassesd",
    "RandBatchAffined",
    "RandBatchApertured",
    "RandBatchBiasFieldd",
    "RandBatchBigAugd",
    "RandBatchBlurd",
    "RandBatchChannelDrawd",
    "RandBatchColourJitterd",
    "RandBatchContrastd",
    "RandBatchElasticd",
    "RandBatchGaind",
    "RandBatchGammad",
    "RandBatchLowResolutiond",
    "RandBatchNoised",
    "RandBatchRemoveDiscd",
    "RandBatchResizeCupd",
    "RandBatchSharpend",
    "RandBatchShiftd",
    "RandBatchToneCurved",
    "ReadScand",
    "ResampleVolumed",
    "ResizePictured",
    "Standardised",
    "ToSourceMaskd",
    "WindowCTd",
    "mix_amplitudes",
]
