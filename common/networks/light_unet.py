"""The default backbone: a narrow decoder on a small pretrained encoder."""

from collections.abc import Sequence

from torch import Tensor, nn

from common.errors import DgsegError
from common.networks.backbone import resize_like
from common.networks.pretrained import TimmBackbone, conv_norm_relu


class _UpStage(nn.Module):
    def __init__(self, coarse_channels: int, skip_channels: int, outputs: int, dims: int) -> None:
        super().__init__()
        self.from_coarse = conv_norm_relu(coarse_channels, outputs, 1, dims=dims)
        self.from_skip = conv_norm_relu(skip_channels, outputs, 1, dims=dims)
        self.fuse = conv_norm_relu(outputs, outputs, dims=dims)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        return self.fuse(resize_like(self.from_coarse(coarse), skip) + self.from_skip(skip))


class LightUNet(TimmBackbone):
    """A U-Net whose decoder narrows each input before it adds them, so the encoder is most of the cost.

    Args:
        decoder_channels: widths from coarse to fine. With fewer than ``depth - 1`` the decoder stops early,
            and the logits are interpolated the rest of the way.

    The other arguments are those of :class:`TimmBackbone`.
    """

    def __init__(
        self,
        encoder: str = "resnet18",
        depth: int = 4,
        decoder_channels: Sequence[int] = (64, 32, 16),
        in_channels: int = 3,
        input_norm: str | None = None,
        spatial_dims: int = 2,
        freeze_depthwise: bool = False,
    ) -> None:
        if not 0 < len(decoder_channels) < depth:
            raise DgsegError(f"An encoder of depth {depth} takes 1 to {depth - 1} decoder_channels.")
        super().__init__(
            encoder, depth, in_channels, decoder_channels[::-1], input_norm, spatial_dims, freeze_depthwise
        )
        coarse_channels = [self.encoder_channels[-1], *decoder_channels]
        self.up_stages = nn.ModuleList(
            _UpStage(coarse_channels[index], self.encoder_channels[-2 - index], outputs, spatial_dims)
            for index, outputs in enumerate(decoder_channels)
        )

    def decode(self, encoded: list[Tensor]) -> list[Tensor]:
        decoded = [encoded[-1]]
        for index, stage in enumerate(self.up_stages):
            decoded.insert(0, stage(decoded[0], encoded[-2 - index]))
        return decoded[:-1]
