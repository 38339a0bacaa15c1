"""Normalisation layers for 2D and 3D features, registered with MONAI's layer factory."""

import torch
from monai.networks.layers import Norm
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-5
_CHANNELS_A_VECTOR = 16
# With fewer values in a sample, a GPU would spend longer starting its kernels than running them.
_LARGE_SAMPLE = 2**18
_SMALLEST_SCALE = 0.1  # of the mean over channels


def is_eager_on_cpu(features: Tensor) -> bool:
    """Whether a detour round one of torch's slow CPU kernels would pay, and end up in no exported graph."""
    return features.is_cpu and not torch.jit.is_tracing()


def _is_large_on_gpu(features: Tensor) -> bool:
    """There, autocast turns group norm's input into float32, and its kernel copies that out of channels-last."""
    return features.is_cuda and not torch.jit.is_tracing() and features.numel() >= _LARGE_SAMPLE * features.size(0)


def _as_own_batch(sample: Tensor) -> Tensor:
    return sample[None].movedim(-1, 1)


def spatial_mean(features: Tensor) -> Tensor:
    """Global average pooling: ``(batch, channels, ...)`` to ``(batch, channels)``."""
    return features.mean(dim=list(range(2, features.dim())))


class InstanceNorm(nn.GroupNorm):
    """Instance norm that keeps the channels-last layout, which torch's own gives up."""

    def __init__(self, num_features: int, affine: bool = True) -> None:
        super().__init__(num_features, num_features, EPSILON, affine)

    def forward(self, features: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and not features.is_contiguous():  # noqa: SIM102 - TorchScript skips the rest
            if is_eager_on_cpu(features) or _is_large_on_gpu(features):
                return self._channels_last(features)
        return functional.group_norm(features, self.num_groups, self.weight, self.bias, self.eps)

    @torch.jit.unused
    def _channels_last(self, features: Tensor) -> Tensor:
        if features.is_cpu and self.num_groups < _CHANNELS_A_VECTOR:
            return torch.empty_like(features).copy_(self(features.contiguous()))
        # In this layout, group norm's gradient takes twenty times as long as batch norm's.
        return torch.cat(
            [
                torch.native_batch_norm(_as_own_batch(sample), self.weight, self.bias, None, None, True, 0, self.eps)[0]
                for sample in features.movedim(1, -1)
            ]
        )


def per_channel(values: Tensor, features: Tensor) -> Tensor:
    """One value a channel, in the type of ``features`` and shaped to broadcast over them."""
    return values.to(features.dtype).view([-1] + [1] * (features.dim() - 2))


def channel_deviations(features: Tensor) -> Tensor:
    """Each channel's deviation within a sample, averaged over the samples. A dead channel gets a small one."""
    return at_least_small(features.float().flatten(2).std(dim=2, correction=0).mean(dim=0))


def at_least_small(scales: Tensor) -> Tensor:
    return scales.clamp(min=_SMALLEST_SCALE * scales.mean() + EPSILON)


class Rescale(nn.Module):
    """A learned scale and shift for each channel: the second half of an affine norm."""

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(per_channel(self.bias, features), features, per_channel(self.weight, features))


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
