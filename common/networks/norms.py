"""Normalisation layers for 2D and 3D features, registered with MONAI's layer factory."""

import torch
from monai.networks.layers import Norm
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-5


def spatial_mean(features: Tensor) -> Tensor:
    """Global average pooling: ``(batch, channels, ...)`` to ``(batch, channels)``."""
    return features.mean(dim=list(range(2, features.dim())))


class InstanceNorm(nn.GroupNorm):
    """Instance norm that keeps the channels-last layout, which torch's own gives up."""

    def __init__(self, num_features: int, affine: bool = True) -> None:
        super().__init__(num_features, num_features, EPSILON, affine)


class SampleNorm(nn.Module):
    """Standardise each sample over all its channels and positions together, with nothing learned."""

    def forward(self, features: Tensor) -> Tensor:
        return functional.group_norm(features, 1)


class IBN(nn.Module):
    """Instance norm on half the channels and batch norm on the rest (Pan et al., IBN-Net a, ECCV 2018)."""

    def __init__(self, num_features: int, spatial_dims: int = 2) -> None:
        super().__init__()
        self.sizes = [num_features // 2, num_features - num_features // 2]
        # A residual U-Net also normalises its output, which may be a single channel.
        self.instance = InstanceNorm(self.sizes[0]) if self.sizes[0] else nn.Identity()
        self.batch = Norm[Norm.BATCH, spatial_dims](self.sizes[1])

    def forward(self, features: Tensor) -> Tensor:
        halves = features.split(self.sizes, dim=1)
        return torch.cat([self.instance(halves[0]), self.batch(halves[1])], dim=1)


class SNR(nn.Module):
    """Style normalisation and restitution (Jin et al., IEEE TMM 2021).

    With ``N = IN(F)`` and ``R = F - N``, a channel gate ``a`` gives back the useful part of what the
    norm removed: the output is ``N + a R``.
    """

    def __init__(self, num_features: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(num_features // reduction, 1)
        self.norm = InstanceNorm(num_features)
        self.gate = nn.Sequential(
            nn.Linear(num_features, hidden), nn.ReLU(), nn.Linear(hidden, num_features), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        normalised = self.norm(features)
        residual = features - normalised
        gate = self.gate(spatial_mean(residual))
        return normalised + gate.view(list(gate.shape) + [1] * (features.dim() - 2)) * residual


def _ibn_for(dim: int) -> object:
    return lambda num_features: IBN(num_features, dim)


Norm.add_factory_callable("sample", lambda dim: SampleNorm)
Norm.add_factory_callable("instance_channels_last", lambda dim: InstanceNorm)
Norm.add_factory_callable("ibn", _ibn_for)
Norm.add_factory_callable("snr", lambda dim: SNR)
