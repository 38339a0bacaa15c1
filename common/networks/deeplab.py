"""DeepLabv3+, the SRW paper's backbone."""

import torch
from torch import Tensor, nn

from common.networks.backbone import resize_like
from common.networks.pretrained import TimmBackbone, conv_norm_relu

_DETAIL_WIDTH = 48


class _ASPP(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [conv_norm_relu(inputs, width, 1)] + [conv_norm_relu(inputs, width, 3, rate) for rate in (6, 12, 18)]
        )
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), conv_norm_relu(inputs, width, 1))
        self.fuse = conv_norm_relu(5 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [branch(features) for branch in self.branches]
        outputs.append(self.pooled(features).expand_as(outputs[0]))
        return self.fuse(torch.cat(outputs, dim=1))


class DeepLabV3Plus(TimmBackbone):
    """Atrous pyramid pooling on a ResNet at output stride 16, decoded at stride 4 (Chen et al., ECCV 2018).

    Args:
        auxiliary_weight: the weight of the training-only classifier on stage 3; 0 for none.
        width: of the pyramid and the decoder.
        depth: 4 leaves out the ResNet's last stage, which is dilated and over half of the cost.

    The other arguments are those of :class:`TimmBackbone`.
    """

    def __init__(
        self,
        encoder: str = "resnet50",
        in_channels: int = 3,
        input_norm: str | None = "imagenet",
        auxiliary_weight: float = 0.4,
        *,
        width: int = 256,
        depth: int = 5,
    ) -> None:
        super().__init__(encoder, depth, in_channels, [width], input_norm, output_stride=16)
        self.auxiliary_weight = float(auxiliary_weight)
        self.smallest_batch = 2  # The pooled branch's batch norm sees one value a sample.
        self.aspp = _ASPP(self.encoder_channels[-1], width)
        self.detail = conv_norm_relu(self.encoder_channels[1], _DETAIL_WIDTH, 1)
        self.fuse = nn.Sequential(conv_norm_relu(width + _DETAIL_WIDTH, width), conv_norm_relu(width, width))

    def decode(self, encoded: list[Tensor]) -> list[Tensor]:
        detail = self.detail(encoded[1])
        return [self.fuse(torch.cat([detail, resize_like(self.aspp(encoded[-1]), detail)], dim=1))]
