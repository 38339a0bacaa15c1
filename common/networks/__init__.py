"""Backbones and blocks. Importing this registers our norms with MONAI's layer factory."""

from common.networks.backbone import Backbone
from common.networks.deeplab import DeepLabV3Plus
from common.networks.dynamic_heads import BorrowedCode, CACHead, Controller, DACHead, DCACHead, DomainPredictor
from common.networks.light_unet import LightUNet
from common.networks.monai_backbone import MonaiBackbone
from common.networks.norms import IBN, SNR, InstanceNorm, Rescale, SampleNorm
from common.networks.unet import UNet
from common.networks.vae import EdgeVAE
from common.networks.whitening import ISW

__all__ = [
    "IBN",
    "ISW",
    "SNR",
    "Backbone",
    "BorrowedCode",
    "CACHead",
    "Controller",
    "DACHead",
    "DCACHead",
    "DeepLabV3Plus",
    "DomainPredictor",
    "EdgeVAE",
    "InstanceNorm",
    "LightUNet",
    "MonaiBackbone",
    "Rescale",
    "SampleNorm",
    "UNet",
]
