"""DCAC's domain predictor, controllers and dynamic heads, for 2D and 3D features.

Hu et al., "Domain and Content Adaptive Convolution based Multi-Source Domain Generalization for Medical
Image Segmentation", IEEE TMI 2023.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from monai.networks.layers import Conv
from torch import Tensor, nn
from torch.nn import functional

from common.networks.norms import InstanceNorm, SampleNorm, at_least_small, spatial_mean
from common.networks.unet import LEAKY_SLOPE, initialise_he

Kernel = tuple[Tensor, Tensor]


def dynamic_convolution(features: Tensor, kernel: Kernel) -> Tensor:
    """A 1x1 convolution in which each sample has its own ``(outputs, inputs)`` weights and its own biases."""
    weights, biases = kernel
    return torch.baddbmm(biases.unsqueeze(2), weights, features.flatten(2)).unflatten(2, features.shape[2:])


def pooled(stages: list[Tensor]) -> Tensor:
    """The spatial means of several feature maps, joined."""
    return torch.cat([spatial_mean(features) for features in stages], dim=1)


class DomainPredictor(nn.Module):
    """Site logits from the pooled output of encoder stages.

    Args:
        encoder_channels: the widths of the stages to read, which are the encoder's last.
        detach: let no gradient reach the encoder.
    """

    def __init__(self, encoder_channels: Sequence[int], num_sites: int, detach: bool = True) -> None:
        super().__init__()
        self.stages = len(encoder_channels)
        self.detach = detach
        self.classifier = nn.Linear(sum(encoder_channels), num_sites)

    def forward(self, encoded: list[Tensor]) -> Tensor:
        means = self.read(encoded)
        return self.classifier(means.detach() if self.detach else means)

    def read(self, encoded: list[Tensor]) -> Tensor:
        return pooled(encoded[-self.stages :])

    def fit(self, means: Tensor, sites: Tensor, penalty: float = 0.05) -> None:
        """Replace the classifier by a logistic regression of ``sites`` on standardised ``means``.

        Sites differ by little beside the means' common offset, so gradient descent needs a very long run to find this.
        """
        centre, scale = means.mean(dim=0), at_least_small(means.std(dim=0, correction=0))
        standard = (means - centre) / scale
        weight, bias = (torch.zeros_like(part, requires_grad=True) for part in self.classifier.parameters())
        balance = 1 / sites.bincount(minlength=len(bias)).clamp(min=1)
        optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            error = functional.cross_entropy(functional.linear(standard, weight, bias), sites, balance)
            total = error + penalty / 2 * weight.square().sum()
            total.backward()
            return total

        optimizer.step(loss)
        with torch.no_grad():
            self.classifier.weight.copy_(weight / scale)
            self.classifier.bias.copy_(bias - self.classifier.weight @ centre)


class BorrowedCode(nn.Module):
    """Passes a code on in training, and at test time puts one in its place that is not the image's own.

    That is the mean code of the last training batch, unless ``taken_from`` names a case.
    """

    code: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("code", torch.zeros(size))

    def forward(self, code: Tensor) -> Tensor:
        if self.training:
            self.code.copy_(code.detach().mean(dim=0))
            return code
        return self.code.expand_as(code)

    @contextmanager
    def own(self) -> Iterator[None]:
        """Inside, each image keeps its code."""
        with self.register_forward_hook(lambda _, inputs, output: inputs[0]):
            yield

    @contextmanager
    def taken_from(self, predict_case: Callable[[], object]) -> Iterator[None]:
        """Inside, images get the codes of the images that ``predict_case`` ran, in order and over again."""
        codes: list[Tensor] = []
        with self.own(), self.register_forward_pre_hook(lambda _, inputs: codes.extend(inputs[0])):
            predict_case()
        supply = itertools.cycle(codes or [self.code])
        with self.register_forward_hook(lambda _, inputs, output: torch.stack([next(supply) for _ in output])):
            yield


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
    """Domain adaptive convolution: ``leaky_relu(h - norm(dynamic(h)))``, removing what is the site's own.

    Args:
        add: use a plus in place of the minus.
    """

    def __init__(self, add: bool = False) -> None:
        super().__init__()
        self.add = add
        self.norm = SampleNorm()
        self.activation = nn.LeakyReLU(LEAKY_SLOPE)

    def forward(self, features: Tensor, kernels: list[Kernel]) -> Tensor:
        residual = self.norm(dynamic_convolution(features, kernels[0]))
        return self.activation(features + residual if self.add else features - residual)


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
    """One decoder scale's head: a static projection to ``width`` channels, then DAC, then CAC.

    Args:
        layers: which of ``dac`` and ``cac`` there are, in order.
        num_classes: the outputs of the static classifier that follows if DAC comes last.
        add_residual: see :class:`DACHead`.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        width: int,
        layers: Sequence[str] = ("dac", "cac"),
        num_classes: int = 2,
        add_residual: bool = False,
    ) -> None:
        super().__init__()
        self.project = Conv[Conv.CONV, spatial_dims](in_channels, width, 1)
        self.norm = InstanceNorm(width)
        self.activation = nn.LeakyReLU(LEAKY_SLOPE)
        self.dac = DACHead(add_residual) if "dac" in layers else None
        self.cac = CACHead() if "cac" in layers else None
        self.classifier = Conv[Conv.CONV, spatial_dims](width, num_classes, 1) if layers[-1] == "dac" else None
        initialise_he(self)

    def forward(self, features: Tensor, domain_kernels: list[Kernel], content_kernels: list[Kernel]) -> Tensor:
        # So few channels are handled fastest one whole channel after another.
        hidden = self.activation(self.norm(self.project(features).contiguous()))
        if self.classifier is not None:
            if self.cac is not None:
                hidden = self.cac(hidden, content_kernels)
            assert self.dac is not None
            return self.classifier(self.dac(hidden, domain_kernels))
        else:
            if self.dac is not None:
                hidden = self.dac(hidden, domain_kernels)
            assert self.cac is not None
            return self.cac(hidden, content_kernels)
