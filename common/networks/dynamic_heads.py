"""DCAC's domain predictor, controllers and dynamic heads, for 2D and 3D features.

Hu et al., "Domain and Content Adaptive Convolution based Multi-Source Domain Generalization for Medical
Image Segmentation", IEEE TMI 2023.
"""

from collections.abc import Sequence

import torch
from monai.networks.layers import Conv
from torch import Tensor, nn

from common.networks.norms import InstanceNorm, SampleNorm, spatial_mean
from common.networks.unet import LEAKY_SLOPE, initialise_he

Kernel = tuple[Tensor, Tensor]


def dynamic_convolution(features: Tensor, kernel: Kernel) -> Tensor:
    """A 1x1 convolution in which each sample has its own ``(outputs, inputs)`` weights and its own biases."""
    weights, biases = kernel
    return torch.baddbmm(biases.unsqueeze(2), weights, features.flatten(2)).unflatten(2, features.shape[2:])


class DomainPredictor(nn.Module):
    """Site logits from the pooled output of every encoder stage. No gradient reaches the encoder."""

    def __init__(self, encoder_channels: Sequence[int], num_sites: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(sum(encoder_channels), num_sites)

    def forward(self, encoded: list[Tensor]) -> Tensor:
        return self.classifier(torch.cat([spatial_mean(features.detach()) for features in encoded], dim=1))


class Controller(nn.Module):
    """One affine map from a code to the kernels of a chain of dynamic layers: all weights, then all biases.

    Args:
        widths: the chain's channel counts, its input first.
    """

    def __init__(self, code_size: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        self.sizes = [widths[layer] * widths[layer + 1] for layer in range(len(widths) - 1)] + self.widths[1:]
        self.linear = nn.Linear(code_size, sum(self.sizes))
        initialise_he(self)

    def forward(self, code: Tensor) -> list[Kernel]:
        parts = self.linear(code).split(self.sizes, dim=1)
        layers = len(self.widths) - 1
        return [
            (parts[layer].unflatten(1, [self.widths[layer + 1], self.widths[layer]]), parts[layers + layer])
            for layer in range(layers)
        ]


class DACHead(nn.Module):
    """Domain adaptive convolution: ``leaky_relu(h - norm(dynamic(h)))``, removing what is the site's own."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = SampleNorm()
        self.activation = nn.LeakyReLU(LEAKY_SLOPE)

    def forward(self, features: Tensor, kernels: list[Kernel]) -> Tensor:
        return self.activation(features - self.norm(dynamic_convolution(features, kernels[0])))


class CACHead(nn.Module):
    """Content adaptive convolution: dynamic layers with a norm and a leaky ReLU between them."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = SampleNorm()
        self.activation = nn.LeakyReLU(LEAKY_SLOPE)

    def forward(self, features: Tensor, kernels: list[Kernel]) -> Tensor:
        for kernel in kernels[:-1]:
            features = self.activation(self.norm(dynamic_convolution(features, kernel)))
        return dynamic_convolution(features, kernels[-1])


class DCACHead(nn.Module):
    """One decoder scale's head: a static projection to ``width`` channels, then DAC, then CAC."""

    def __init__(self, spatial_dims: int, in_channels: int, width: int) -> None:
        super().__init__()
        self.project = Conv[Conv.CONV, spatial_dims](in_channels, width, 1)
        self.norm = InstanceNorm(width)
        self.activation = nn.LeakyReLU(LEAKY_SLOPE)
        self.dac = DACHead()
        self.cac = CACHead()
        initialise_he(self)

    def forward(self, features: Tensor, domain_kernels: list[Kernel], content_kernels: list[Kernel]) -> Tensor:
        # So few channels are handled fastest one whole channel after another.
        projected = self.activation(self.norm(self.project(features).contiguous()))
        return self.cac(self.dac(projected, domain_kernels), content_kernels)
