"""What every backbone offers a method."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.errors import DgsegError


def to_slices(volumes: Tensor) -> Tensor:
    """``(batch, channels, depth, ...)`` as ``(batch * depth, channels, ...)``; free in channels-last layout."""
    return volumes.transpose(1, 2).flatten(0, 1)


def to_volumes(slices: Tensor, depth: int) -> Tensor:
    return slices.unflatten(0, [-1, depth]).transpose(1, 2)


def resize_like(features: Tensor, reference: Tensor) -> Tensor:
    """Interpolate ``features`` linearly to the spatial size of ``reference``."""
    if features.dim() == 5 and features.shape[2] == reference.shape[2]:
        slices = functional.interpolate(to_slices(features), reference.shape[3:], mode="bilinear", align_corners=False)
        return to_volumes(slices, features.shape[2])
    mode = "bilinear" if features.dim() == 4 else "trilinear"
    return functional.interpolate(features, size=reference.shape[2:], mode=mode, align_corners=False)


def cropped_like(features: Tensor, reference: Tensor) -> Tensor:
    """Upsampled ``features`` at the size of ``reference``. An odd length was rounded up on the way down."""
    for axis in range(2, reference.dim()):
        features = features.narrow(axis, 0, reference.size(axis))
    return features


class Backbone(nn.Module):
    """An encoder in stages and a decoder, with no classifier. Odd input sizes are accepted.

    Attributes:
        stages: the stem (stage 0) and the stages after it, each a ``Sequential`` that a method may extend.
        encoder_channels: the width of each stage's output.
        decoder_channels: the width of each decoder output, finest first.
        auxiliary_weight: the weight of a training-only classifier on the last stage but one; 0 for none.
        smallest_batch: the fewest samples that a training step can take.
        stage_strides: how many pixels of the image one feature of each stage stands for, along a side; empty if
            that is not known.
    """

    auxiliary_weight: float

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        stages: Sequence[nn.Sequential],
        encoder_channels: Sequence[int],
        decoder_channels: Sequence[int],
        input_norm: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.spatial_dims = spatial_dims
        self.in_channels = in_channels
        self.input_norm = input_norm or nn.Identity()
        self.stages = nn.ModuleList(stages)
        self.encoder_channels = list(encoder_channels)
        self.decoder_channels = list(decoder_channels)
        self.auxiliary_weight = 0.0
        self.smallest_batch = 1
        self.stage_strides: list[int] = []
        self.is_pretrained = False

    def encode(self, image: Tensor) -> list[Tensor]:
        """The output of every stage, finest first."""
        features = torch.jit.annotate(list[Tensor], [])
        current = self.input_norm(image)
        for stage in self.stages:
            current = stage(current)
            features.append(current)
        return features

    def decode(self, encoded: list[Tensor]) -> list[Tensor]:
        """The decoder's output at every scale, finest first."""
        raise NotImplementedError

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.decode(self.encode(image))

    def load_encoder_weights(self, source: str) -> None:
        """Start the encoder from a model on the hub, by name, or from a file."""
        raise DgsegError(
            f"{type(self).__name__} has no pretrained encoder to take {source!r}. Pass --encoder_weights none."
        )

    def mark_pretrained(self) -> None:
        """The encoder holds learned weights, which train at a rate of their own."""
        self.is_pretrained = True

    def require_stages(self, stages: Sequence[int]) -> Sequence[int]:
        """``stages`` themselves, once it is known that the encoder has them all."""
        if max(stages) >= len(self.stages):
            raise DgsegError(
                f"This method works on encoder stages {list(stages)}, but the backbone ends at stage "
                f"{len(self.stages) - 1}. Use a deeper backbone or another method."
            )
        return stages

    def append_to_stage(self, stage: int, block: nn.Module) -> None:
        self.stages[stage].add_module(type(block).__name__.lower(), block)

    def insert_early_norm(self, stage: int, norm: nn.Module) -> nn.Module | None:
        """Put ``norm`` where IBN-Net b has its instance norm or, with no such place, after the stage.

        Returns the batch norm whose place it took, if any.
        """
        self.append_to_stage(stage, norm)
        return None
