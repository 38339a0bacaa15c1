"""Resizing whole images, edge to edge, in bounded memory."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_SLAB_VOXELS = 2**23
_LARGE_PICTURE = 640 * 512


def resize_planes(planes: Tensor, size: Sequence[int]) -> Tensor:
    """Resize the last two axes of a 4D tensor linearly, averaging where it shrinks."""
    if planes.shape[2:] == tuple(size):
        return planes
    shrinks = any(new < old for new, old in zip(size, planes.shape[2:], strict=True))
    return functional.interpolate(planes, tuple(size), mode="bilinear", align_corners=False, antialias=shrinks)


def _resize_depth(volume: Tensor, depth: int) -> Tensor:
    flat = volume.flatten(2)[None]
    return resize_planes(flat, (depth, flat.shape[3]))[0].unflatten(2, volume.shape[2:])


def slabs(depth: int, *planes: Sequence[int]) -> list[slice]:
    thickness = max(_SLAB_VOXELS // max(map(math.prod, planes)), 1)
    return [slice(start, start + thickness) for start in range(0, depth, thickness)]


def _is_large_picture(image: np.ndarray, shape: Sequence[int]) -> bool:
    """Such a one is shrunk as bytes, which is several times faster and errs by under one grey level."""
    is_shareable = image.flags.writeable and min(image.strides) > 0
    return (
        image.dtype == np.uint8 and is_shareable and math.prod(image.shape[1:]) > max(_LARGE_PICTURE, math.prod(shape))
    )


def resize(image: np.ndarray, shape: Sequence[int]) -> Tensor:
    """``(channels, ...)`` of any type and strides to float32 ``(channels, *shape)``."""
    if len(shape) == 2 and _is_large_picture(image, shape):
        return resize_planes(torch.from_numpy(image)[None], shape)[0].contiguous().float()
    if len(shape) == 2:
        return resize(image[:, None], (1, *shape))[:, 0]
    result = torch.empty(*image.shape[:2], *shape[1:])
    for slab in slabs(image.shape[1], image.shape[2:], shape[1:]):
        result[:, slab] = resize_planes(torch.from_numpy(np.array(image[:, slab], np.float32, order="C")), shape[1:])
    return _resize_depth(result, shape[0])


def most_likely_class(scores: Tensor, shape: Sequence[int]) -> np.ndarray:
    """Resize ``(classes, ...)`` scores to ``shape`` and take the highest, as uint8."""
    if len(scores) == 1:
        return np.zeros(shape, np.uint8)
    if len(shape) == 2:
        return most_likely_class(scores[:, None], (1, *shape))[0]
    # Only the lead over the background matters, which saves resizing one channel.
    leads = _resize_depth(scores[1:] - scores[:1], shape[0])
    classes = np.zeros(shape, np.uint8)
    if leads.max() <= 0:
        return classes
    for slab in slabs(shape[0], shape[1:]):
        best, *others = resize_planes(leads[:, slab], shape[1:]).cpu().numpy()
        classes[slab] = best > 0
        for number, lead in enumerate(others, start=2):
            classes[slab][lead > np.maximum(best, 0)] = number
            best = np.maximum(best, lead)
    return classes


def resize_classes(classes: np.ndarray, shape: Sequence[int]) -> Tensor:
    """Resize a ``(1, ...)`` class map, giving each voxel the class that covers most of it."""
    shares = torch.cat([resize(classes == number, shape) for number in range(int(classes.max()) + 1)])
    return torch.from_numpy(most_likely_class(shares, shape))[None]
