"""Exchanging style between images through their Fourier amplitudes."""

import torch
from torch import Tensor


def mix_amplitudes(images: Tensor, donors: Tensor, share: Tensor, half_width: float = 0.01) -> Tensor:
    """Move each image's low-frequency amplitudes towards another's, and keep its phase. Volumes go slice by slice.

    Args:
        donors: for each image, the index of the image whose amplitudes it gets.
        share: how far each image moves, from 0 to 1, shaped to broadcast over ``images``.
        half_width: the highest frequency that moves, in cycles a pixel. One cycle an image always does.
    """
    height, width = images.shape[-2:]
    row_reach, column_reach = (max(int(half_width * length), 1) for length in (height, width))
    rows = torch.arange(-row_reach, row_reach + 1, device=images.device) % height
    spectrum = torch.fft.rfft2(images)
    low = spectrum[..., rows, : column_reach + 1]
    amplitude = low.abs()
    spectrum[..., rows, : column_reach + 1] = torch.polar(amplitude.lerp(amplitude[donors], share), low.angle())
    return torch.fft.irfft2(spectrum, (height, width))
