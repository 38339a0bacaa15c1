"""MONAI's U-shaped networks as backbones."""

from collections.abc import Callable
from typing import Any

import torch
from monai.networks import eval_mode, nets
from monai.networks.blocks import Convolution
from torch import Tensor, nn

from common.errors import DgsegError
from common.networks.backbone import Backbone, cropped_like

# A network's encoder stages, and its decoder's steps from coarse to fine.
Parts = tuple[list[list[nn.Module]], list["UpStep"]]


class UpStep(nn.Module):
    """``after(join(before(coarse), skip))``, where ``join`` is ``add``, ``coarse_first`` or ``skip_first``."""

    def __init__(self, before: nn.Module, join: str, after: nn.Module) -> None:
        super().__init__()
        self.before = before
        self.join = join
        self.after = after

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        fine = cropped_like(self.before(coarse), skip)
        if self.join == "add":
            return self.after(fine + skip)
        return self.after(torch.cat([skip, fine] if self.join == "skip_first" else [fine, skip], dim=1))


def _segresnet(network: Any) -> Parts:
    stages = [[layer] for layer in network.down_layers]
    stages[0][:0] = [network.convInit] + ([] if network.dropout_prob is None else [network.dropout])
    blocks = list(network.up_layers)
    # The last convolution is the classifier. The norm and the activation before it are the decoder's.
    blocks[-1] = nn.Sequential(blocks[-1], *network.conv_final[:-1])
    return stages, [UpStep(before, "add", after) for before, after in zip(network.up_samples, blocks, strict=True)]


def _dynunet(network: Any) -> Parts:
    stages = [[layer] for layer in (network.input_block, *network.downsamples, network.bottleneck)]
    return stages, [UpStep(block.transp_conv, "coarse_first", block.conv_block) for block in network.upsamples]


def _unet(network: Any) -> Parts:
    stages: list[list[nn.Module]] = []
    ups: list[nn.Module] = []
    level = network.model
    for _ in network.channels[:-1]:
        down, skip_connection, up = level
        stages.append([down])
        ups.insert(0, up)
        level = skip_connection.submodule
    # Its last upsampling is also its classifier, so one that keeps the features takes that place.
    widths = network.channels
    inputs = 2 * widths[0] if len(widths) > 2 else widths[0] + widths[1]
    options = {"act": network.act, "norm": network.norm, "is_transposed": True}
    ups[-1] = Convolution(network.dimensions, inputs, widths[0], network.strides[0], network.up_kernel_size, **options)
    return [*stages, [level]], [UpStep(nn.Identity(), "skip_first", up) for up in ups]


STAGES_OF: dict[type, Callable[[Any], Parts]] = {nets.SegResNet: _segresnet, nets.DynUNet: _dynunet, nets.UNet: _unet}


class MonaiBackbone(Backbone):
    """One of MONAI's networks, cut into its stages, without its own classifier: each method adds its heads.

    ``build_network`` makes one of any backbone that is in ``STAGES_OF``.

    Example:
        ``MonaiBackbone(SegResNet(spatial_dims=2, in_channels=3))``
    """

    def __init__(self, network: nn.Module) -> None:
        if type(network) not in STAGES_OF:
            raise DgsegError(
                f"{type(network).__name__} cannot be a backbone, as its stages are not known. Use "
                f"{', '.join(kind.__name__ for kind in STAGES_OF)}, or a subclass of common.networks.Backbone."
            )
        stages, steps = STAGES_OF[type(network)](network)
        first = next(layer for layer in stages[0][0].modules() if isinstance(layer, nn.modules.conv._ConvNd))
        dims = len(first.kernel_size)
        super().__init__(dims, first.in_channels, [nn.Sequential(*layers) for layers in stages], [], [])
        self.steps = nn.ModuleList(steps)
        with eval_mode(self):
            encoded = self.encode(torch.zeros(1, self.in_channels, *self._smallest_size(network, dims)))
            self.encoder_channels = [features.shape[1] for features in encoded]
            self.decoder_channels = [features.shape[1] for features in self.decode(encoded)]

    def decode(self, encoded: list[Tensor]) -> list[Tensor]:
        decoded = [encoded[-1]]
        for index, step in enumerate(self.steps):
            decoded.insert(0, step(decoded[0], encoded[-2 - index]))
        return decoded[:-1]

    def _smallest_size(self, network: nn.Module, dims: int) -> list[int]:
        """A size that leaves the last stage two voxels wide, which an instance norm needs."""
        if isinstance(network, nets.SegResNet):
            return [2 ** len(self.stages)] * dims
        strides = torch.stack([torch.tensor(stride).expand(dims) for stride in network.strides])  # type: ignore[union-attr]
        return (2 * strides.prod(dim=0)).tolist()
