"""Colour augmentation of whole batches of RGB pictures in 0..1."""

import math

import torch
from torch import Tensor

from common.transforms.intensity import (
    RandBatchIntensityd,
    gaussian_blur,
    sample_axes,
    to_unit_range,
    uniform,
)
from common.transforms.transfer import upload

_LUMA = (0.299, 0.587, 0.114)


def _around_one(strength: float) -> tuple[float, float]:
    return max(1 - strength, 0), 1 + strength


def colour_jitter(images: Tensor, brightness: float, contrast: float, saturation: float, hue: float) -> Tensor:
    """Random changes with torchvision's ranges. Hue turns about the grey axis, by up to ``hue`` of a turn."""
    images = (images * uniform(_around_one(brightness), images)).clamp_(0, 1)
    images = images.mean(sample_axes(images), keepdim=True).lerp(images, uniform(_around_one(contrast), images))
    if saturation or hue:
        identity = torch.eye(3, device=images.device)
        to_grey = upload(torch.tensor(_LUMA, dtype=images.dtype), images.device).expand(3, 3)
        saturate = to_grey.lerp(identity, uniform(_around_one(saturation), images).view(-1, 1, 1))
        angle = 2 * math.pi * uniform((-hue, hue), images).view(-1, 1, 1)
        across = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
        turn = angle.cos() * identity + angle.sin() * across + (1 - angle.cos()) / 3
        images = torch.bmm(turn @ saturate, images.flatten(2)).view_as(images)
    return images.clamp_(0, 1)


def photometric_view(images: Tensor, in_colour: bool) -> Tensor:
    """RobustNet's second view: strong jitter and a blur. Grey images get no change of saturation or hue."""
    with torch.autocast(images.device.type, enabled=False):
        if in_colour:
            jittered = colour_jitter(images, 0.8, 0.8, 0.8, 0.3)
        else:
            unit, low, span = to_unit_range(images)
            jittered = low + span * colour_jitter(unit, 0.8, 0.8, 0, 0)
        return gaussian_blur(jittered, (0.15, 1.3))


class RandBatchColourJitterd(RandBatchIntensityd):
    """See :func:`colour_jitter`."""

    def __init__(self, prob: float, brightness: float, contrast: float, saturation: float, hue: float) -> None:
        super().__init__(prob)
        self.strengths = brightness, contrast, saturation, hue

    def perturb(self, images: Tensor) -> Tensor:
        return colour_jitter(images, *self.strengths)


class RandBatchChannelDrawd(RandBatchIntensityd):
    """Fills each channel with one drawn at random, as other lights show other wavelengths in each."""

    def perturb(self, images: Tensor) -> Tensor:
        drawn = torch.randint(images.shape[1], (*images.shape[:2], 1, 1), device=images.device)
        return images.take_along_dim(drawn, dim=1)
