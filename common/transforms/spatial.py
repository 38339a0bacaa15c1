"""Spatial augmentation of whole batches, in 2D and 3D, on the batch's device."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional

from common.arguments import as_size
from common.transforms.transfer import upload


def _symmetric(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1


def _sometimes(values: Tensor, prob: float) -> Tensor:
    return values * (torch.rand(len(values), 1) < prob)


class RandBatchAffined(Transform):
    """Turn, scale, mirror and shift ``image`` and ``label`` in one resampling, and cut out the centre.

    Args:
        size: the size of the result.
        rotate: the most degrees. In 3D, one number turns in the axial plane, and three about each axis.
        scale: the least and most magnification.
        stretch: the most that one axis is magnified beyond that, as a share.
        shift: the most movement, as a share of ``size``.
        mirror_axes: spatial axes that are each mirrored half of the time.
        padding: what lies beyond the image: ``zeros``, ``border`` or ``reflection``.
    """

    def __init__(
        self,
        size: Sequence[int],
        rotate: float | Sequence[float] = 0.0,
        rotate_prob: float = 1.0,
        scale: Sequence[float] = (1.0, 1.0),
        scale_prob: float = 1.0,
        stretch: float = 0.0,
        shift: float = 0.0,
        mirror_axes: Sequence[int] = (),
        padding: str = "zeros",
    ) -> None:
        self.size = as_size(size, "patch_size")
        self.rotate = torch.tensor(rotate, dtype=torch.float32).view(-1).deg2rad()
        self.rotate_prob = rotate_prob
        self.log_scale = [math.log(limit) for limit in scale]
        self.scale_prob = scale_prob
        self.stretch = stretch
        self.shift = shift
        self.mirrored = torch.tensor([axis in mirror_axes for axis in range(len(size))])
        self.padding = padding

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, label = data["image"], data["label"]
        linear, offset = self._draw(len(image))
        # From voxels about the centre to affine_grid's -1..1, whose axes run backwards.
        source, target = torch.tensor(image.shape[2:]), torch.tensor(self.size)
        linear = (linear * target / source[:, None]).flip(1, 2)
        offset = (2 * offset / source).flip(1)
        theta = upload(torch.cat([linear, offset[:, :, None]], dim=2), image.device)
        grid = functional.affine_grid(theta, [len(image), 1, *self.size], align_corners=False)
        return {
            **data,
            "image": functional.grid_sample(image, grid, "bilinear", self.padding, align_corners=False),
            "label": functional.grid_sample(label.float(), grid, "nearest", self.padding, align_corners=False),
        }

    def _draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Each sample's map from a voxel of the result to a voxel of the source, both about their centres."""
        dims = len(self.size)
        log_zoom = _sometimes(torch.empty(count, 1).uniform_(*self.log_scale), self.scale_prob)
        zoom = (log_zoom + math.log1p(self.stretch) * _symmetric(count, dims)).exp()
        signs = torch.where(self.mirrored & (torch.rand(count, dims) < 0.5), -1, 1)
        linear = torch.diag_embed(signs / zoom)
        angles = _sometimes(self.rotate * _symmetric(count, len(self.rotate)), self.rotate_prob)
        planes = [(0, 1)] if dims == 2 else [(1, 2), (0, 2), (0, 1)]
        for angle, (first, second) in zip(angles.T, planes, strict=False):
            turn = torch.eye(dims).repeat(count, 1, 1)
            turn[:, first, first] = turn[:, second, second] = angle.cos()
            turn[:, first, second], turn[:, second, first] = -angle.sin(), angle.sin()
            linear = turn @ linear
        return linear, self.shift * torch.tensor(self.size) * _symmetric(count, dims)
