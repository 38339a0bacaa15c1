"""Intensity augmentation of whole batches, in 2D and 3D, on the batch's device.

Random numbers come from torch's global generator, which the trainer seeds at each step.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional

from common.transforms.transfer import upload

Range = Sequence[float]


def uniform(limits: Range, images: Tensor, per_channel: bool = False) -> Tensor:
    """One draw for each sample, or for each of its channels, shaped to broadcast over ``images``."""
    shape = (len(images), images.shape[1] if per_channel else 1) + (1,) * (images.dim() - 2)
    return torch.empty(shape, device=images.device).uniform_(*limits)


def choose_samples(images: Tensor, prob: float) -> Tensor:
    """The indices of some of the batch, drawn on the host so that a GPU need not be waited for."""
    return upload((torch.rand(len(images)) < prob).nonzero()[:, 0], images.device)


def sample_axes(images: Tensor) -> tuple[int, ...]:
    return tuple(range(1, images.dim()))


def to_unit_range(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample scaled to 0..1, with the offset and span that scale it back."""
    low = images.amin(sample_axes(images), keepdim=True)
    span = (images.amax(sample_axes(images), keepdim=True) - low).clamp(min=1e-6)
    return (images - low) / span, low, span


def gaussian_blur(images: Tensor, sigma: Range) -> Tensor:
    """Blur each sample with its own sigma. The border is repeated outwards."""
    radius = max(round(2.5 * sigma[1]), 1)
    offsets = torch.arange(-radius, radius + 1, device=images.device).view(-1, *(1,) * images.dim())
    weights = (-0.5 * (offsets / uniform(sigma, images)) ** 2).softmax(dim=0)
    blurred = functional.pad(images, (radius,) * (2 * images.dim() - 4), mode="replicate")
    for axis in range(2, images.dim()):
        padded, blurred = blurred, blurred.narrow(axis, 0, images.shape[axis]) * weights[0]
        for shift in range(1, len(weights)):
            blurred.addcmul_(padded.narrow(axis, shift, images.shape[axis]), weights[shift])
    return blurred


def _interpolate(images: Tensor, size: Sequence[int]) -> Tensor:
    return functional.interpolate(images, tuple(size), mode="bilinear" if len(size) == 2 else "trilinear")


class RandBatchIntensityd(Transform):
    """Changes each sample of the batch in ``image`` with probability ``prob``."""

    def __init__(self, prob: float) -> None:
        self.prob = prob

    def perturb(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        images = data["image"]
        chosen = choose_samples(images, self.prob)
        if len(chosen):
            images = images.index_copy(0, chosen, self.perturb(images.index_select(0, chosen)))
        return {**data, "image": images}


class _Ranged(RandBatchIntensityd):
    def __init__(self, prob: float, limits: Range) -> None:
        super().__init__(prob)
        self.limits = limits


class RandBatchNoised(_Ranged):
    """Add Gaussian noise whose deviation is within ``limits``."""

    def perturb(self, images: Tensor) -> Tensor:
        return images.addcmul(torch.randn_like(images), uniform(self.limits, images))


class RandBatchBlurd(_Ranged):
    """Blur with a Gaussian whose sigma, in voxels, is within ``limits``."""

    def perturb(self, images: Tensor) -> Tensor:
        return gaussian_blur(images, self.limits)


class RandBatchGaind(_Ranged):
    """Multiply by a factor within ``limits``."""

    def perturb(self, images: Tensor) -> Tensor:
        return images * uniform(self.limits, images)


class RandBatchShiftd(_Ranged):
    """Add an offset within ``limits``."""

    def perturb(self, images: Tensor) -> Tensor:
        return images + uniform(self.limits, images)


class RandBatchContrastd(_Ranged):
    """Scale about the mean by a factor within ``limits``, keeping the range."""

    def perturb(self, images: Tensor) -> Tensor:
        axes = sample_axes(images)
        stretched = images.mean(axes, keepdim=True).lerp(images, uniform(self.limits, images))
        return stretched.clamp(images.amin(axes, keepdim=True), images.amax(axes, keepdim=True))


class RandBatchLowResolutiond(_Ranged):
    """Subsample by a factor within ``limits``, one for the batch, and interpolate back."""

    def perturb(self, images: Tensor) -> Tensor:
        factor = float(torch.empty(()).uniform_(*self.limits))
        size = [max(round(length * factor), 1) for length in images.shape[2:]]
        return _interpolate(functional.interpolate(images, size, mode="nearest-exact"), images.shape[2:])


class RandBatchBiasFieldd(_Ranged):
    """Multiply the signal above the minimum by a smooth field whose log has a deviation within ``limits``."""

    def perturb(self, images: Tensor, knots: int = 4) -> Tensor:
        coarse = torch.randn(len(images), 1, *(knots,) * (images.dim() - 2), device=images.device)
        field = _interpolate((coarse * uniform(self.limits, images)).exp(), images.shape[2:])
        low = images.amin(sample_axes(images), keepdim=True)
        return low.addcmul(images - low, field)


class RandBatchGammad(_Ranged):
    """Raise the image, scaled to 0..1, to a power within ``limits``, drawn uniformly in its logarithm.

    Args:
        invert: work on the negative.
        per_channel: draw a power for each channel, which changes a picture's colours.
        keep_statistics: restore the mean and deviation afterwards, as nnU-Net does.
    """

    def __init__(
        self,
        prob: float,
        limits: Range,
        invert: bool = False,
        per_channel: bool = False,
        keep_statistics: bool = False,
    ) -> None:
        super().__init__(prob, limits)
        self.sign = -1 if invert else 1
        self.per_channel = per_channel
        self.keep_statistics = keep_statistics

    def perturb(self, images: Tensor) -> Tensor:
        unit, low, span = to_unit_range(self.sign * images)
        power = uniform([math.log(limit) for limit in self.limits], images, self.per_channel).exp()
        changed = self.sign * low.addcmul(unit.clamp_(min=1e-6).log_().mul_(power).exp_(), span)
        if not self.keep_statistics:
            return changed
        axes = sample_axes(images)
        gain = images.std(axes, keepdim=True) / changed.std(axes, keepdim=True).clamp(min=1e-6)
        return (changed - changed.mean(axes, keepdim=True)) * gain + images.mean(axes, keepdim=True)


class RandBatchSharpend(_Ranged):
    """Unsharp masking: add back the detail that a blur removes, times a factor within ``limits``."""

    def perturb(self, images: Tensor) -> Tensor:
        axes = sample_axes(images)
        sharpened = images.addcmul(images - gaussian_blur(images, (1.0, 2.0)), uniform(self.limits, images))
        return sharpened.clamp(images.amin(axes, keepdim=True), images.amax(axes, keepdim=True))


class RandBatchToneCurved(_Ranged):
    """Pass the image's range through a random rising curve of straight pieces.

    The logarithms of the pieces' slopes have a deviation within ``limits``.
    """

    def perturb(self, images: Tensor, pieces: int = 4) -> Tensor:
        unit, low, span = to_unit_range(images)
        spread = uniform(self.limits, images)
        rises = (spread * torch.randn(pieces, *spread.shape, device=images.device)).softmax(dim=0)
        curved = torch.zeros_like(images)
        for piece, rise in enumerate(rises):
            curved.addcmul_((unit * pieces - piece).clamp_(0, 1), rise)
        return low.addcmul(curved, span)
