"""The U-Net of the DCAC paper, which is nnU-Net's."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.networks.layers import Conv, get_norm_layer
from torch import Tensor, nn

from common.networks.backbone import Backbone, cropped_like

LEAKY_SLOPE = 0.01


def initialise_he(module: nn.Module) -> None:
    """He-normal weights and zero biases for every convolution and linear layer in ``module``."""
    for layer in module.modules():
        if isinstance(layer, nn.modules.conv._ConvNd | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, a=LEAKY_SLOPE)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _double_convolution(
    dims: int, inputs: int, outputs: int, stride: int | Sequence[int], norm: str | tuple
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels, step in ((inputs, stride), (outputs, 1)):
        layers += [
            Conv[Conv.CONV, dims](channels, outputs, 3, step, padding=1),
            get_norm_layer(norm, dims, outputs),
            nn.LeakyReLU(LEAKY_SLOPE, inplace=True),
        ]
    return nn.Sequential(*layers)


class _UpStage(nn.Module):
    def __init__(self, dims: int, inputs: int, outputs: int, stride: int | Sequence[int], norm: str | tuple) -> None:
        super().__init__()
        self.upsample = Conv[Conv.CONVTRANS, dims](inputs, outputs, stride, stride, bias=False)
        self.convolve = _double_convolution(dims, 2 * outputs, outputs, 1, norm)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        return self.convolve(torch.cat([cropped_like(self.upsample(coarse), skip), skip], dim=1))


class UNet(Backbone):
    """Two 3-wide convolutions a stage, strided downsampling and transposed upsampling, in 2D or 3D.

    Hu et al., "Domain and Content Adaptive Convolution based Multi-Source Domain Generalization for
    Medical Image Segmentation", IEEE TMI 2023.

    Args:
        channels: the width of each stage.
        strides: the stride into each stage after the first, one number or one an axis. Default 2.
        norm: any norm of MONAI's layer factory.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        channels: Sequence[int],
        strides: Sequence[int | Sequence[int]] | None = None,
        norm: str | tuple = "instance_channels_last",
    ) -> None:
        strides = [2] * (len(channels) - 1) if strides is None else strides
        stages = [
            _double_convolution(spatial_dims, inputs, outputs, stride, norm)
            for inputs, outputs, stride in zip([in_channels, *channels[:-1]], channels, [1, *strides], strict=True)
        ]
        super().__init__(spatial_dims, in_channels, stages, channels, channels[:-1])
        self.stage_strides = np.cumprod([1, *map(np.max, strides)]).tolist()
        self.up_stages = nn.ModuleList(
            _UpStage(spatial_dims, channels[level + 1], channels[level], strides[level], norm)
            for level in reversed(range(len(strides)))
        )
        initialise_he(self)

    def decode(self, encoded: list[Tensor]) -> list[Tensor]:
        decoded = [encoded[-1]]
        for index, stage in enumerate(self.up_stages):
            decoded.insert(0, stage(decoded[0], encoded[-2 - index]))
        return decoded[:-1]
