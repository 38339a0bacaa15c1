"""Crops around the optic disc, and the augmentation that teaches a network what is not one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional

from common.transforms.grids import plain
from common.transforms.intensity import RandBatchIntensityd, choose_samples, uniform
from common.transforms.resize import most_likely_class, resize_planes

_MOST_VESSEL_MOVEMENT = 0.6
_WARPED_RADIUS = 0.93  # of the disc's, which is not quite round


@dataclass(frozen=True)
class Circle:
    """In pixels from the picture's top left corner."""

    row: float
    column: float
    diameter: float

    @classmethod
    def of(cls, mask: Tensor) -> "Circle":
        """The circle with the centre and area of a mask that is not empty."""
        points = mask.nonzero().float()
        row, column = (points.mean(dim=0) + 0.5).tolist()
        return cls(row, column, 2 * math.sqrt(len(points) / math.pi))


@dataclass(frozen=True)
class Square:
    """A square of whole pixels, which may reach beyond its picture."""

    top: int
    left: int
    side: int

    @classmethod
    def around(cls, circle: Circle, share: float) -> "Square":
        """The square whose middle ``share`` the circle spans."""
        side = max(round(circle.diameter / share), 2)
        return cls(round(circle.row - side / 2), round(circle.column - side / 2), side)

    def cut(self, picture: Tensor, size: Sequence[int]) -> Tensor:
        """This part of ``(channels, rows, columns)`` at ``size``. The picture's edge is repeated outwards."""
        steps = torch.arange(self.side, device=picture.device)
        rows = (steps + self.top).clamp(0, picture.shape[1] - 1)
        columns = (steps + self.left).clamp(0, picture.shape[2] - 1)
        return resize_planes(picture.index_select(1, rows).index_select(2, columns)[None], size)[0]

    def paste(self, part: Tensor, picture: Tensor) -> None:
        """The reverse of ``cut``, in place."""
        part = resize_planes(part[None], (self.side, self.side))[0]
        target = picture[:, max(self.top, 0) : self.top + self.side, max(self.left, 0) : self.left + self.side]
        target.copy_(part[:, max(-self.top, 0) :, max(-self.left, 0) :][:, : target.shape[1], : target.shape[2]])

    def locate(self, circle: Circle, size: int) -> Circle:
        """Where a circle in a ``size`` cut lies in the picture."""
        scale = self.side / size
        return Circle(self.top + scale * circle.row, self.left + scale * circle.column, scale * circle.diameter)


class CropAroundDiscd(Transform):
    """Cut a training picture, crop or whole photograph, so that its labelled disc spans ``share`` of ``size``."""

    def __init__(self, size: Sequence[int], share: float) -> None:
        self.size = size
        self.share = share

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        label = plain(data["label"])
        square = Square.around(Circle.of(label[0] > 0), self.share)
        shares = square.cut(torch.cat([label == number for number in range(int(label.max()) + 1)]).float(), self.size)
        return {
            **data,
            "image": square.cut(plain(data["image"]), self.size),
            "label": most_likely_class(shares, self.size)[None],
        }


def _unit_grid(images: Tensor) -> Tensor:
    """``(1, 2, rows, columns)`` of x and y in -1..1."""
    identity = torch.eye(2, 3, device=images.device)[None]
    return functional.affine_grid(identity, [1, 1, *images.shape[2:]], align_corners=False).permute(0, 3, 1, 2)


def _length(vectors: Tensor) -> Tensor:
    return torch.hypot(vectors[:, :1], vectors[:, 1:])


class _OnSomeCrops(Transform):
    """Changes the image and the label of each sample with the probability ``prob``."""

    def __init__(self, prob: float, reach: float) -> None:
        self.prob = prob
        self.reach = reach

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        images, labels = data["image"], data["label"]
        chosen = choose_samples(images, self.prob)
        if not len(chosen):
            return dict(data)
        image, label = self.change(images.index_select(0, chosen), labels.index_select(0, chosen))
        return {**data, "image": images.index_copy(0, chosen, image), "label": labels.index_copy(0, chosen, label)}

    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class RandBatchRemoveDiscd(_OnSomeCrops):
    """Take the centred disc out of a crop, so that crops alone show a network what its absence looks like.

    The retina around it is pulled in to close the hole or, a third of the time, its colour fills the hole.

    Args:
        reach: how far from the centre the removal goes, as a share of half the side.
    """

    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        retina = torch.where(uniform((0, 3), images) < 1, self._filled(images), self._pulled_in(images))
        return retina, torch.zeros_like(labels)

    def _pulled_in(self, images: Tensor) -> Tensor:
        offsets = _unit_grid(images) - torch.empty(len(images), 2, 1, 1, device=images.device).uniform_(-1, 1)
        distance = _length(offsets).clamp(min=1e-6)
        grid = offsets / distance * (self.reach + uniform((0.15, 0.4), images) * distance)
        return functional.grid_sample(images, grid.permute(0, 2, 3, 1), "bilinear", "reflection", align_corners=False)

    def _filled(self, images: Tensor) -> Tensor:
        outside = ((_length(_unit_grid(images)) - self.reach) / uniform((0.01, 0.2), images)).clamp(0, 1)
        colour = (images * outside).sum((2, 3), keepdim=True) / outside.sum((2, 3), keepdim=True)
        return (colour * uniform((0.85, 1.2), images)).lerp(images, outside)


class RandBatchResizeCupd(_OnSomeCrops):
    """Shrink or widen the cup of a centred disc by a radial warp that leaves the disc's outline where it is.

    Data sets hold few very small or very large cups, so a network draws those too near the usual size.
    The pallor moves with the cup, but the vessels only part of the way, or their width would give the warp away.

    Args:
        reach: the disc's radius, as a share of half the side.
        limits: the least and most magnification of the disc's centre.
    """

    def __init__(self, prob: float, reach: float, limits: Sequence[float]) -> None:
        super().__init__(prob, reach)
        self.limits = limits

    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        zoom = uniform((math.log(self.limits[0]), math.log(self.limits[1])), images).exp()
        pallor = _without_vessels(images)
        vessels = self._warped(images / pallor, zoom ** uniform((0, _MOST_VESSEL_MOVEMENT), images))
        label = self._warped(labels.float(), zoom, "nearest").to(labels)
        return (vessels * self._warped(pallor, zoom)).clamp(max=1), label

    def _warped(self, images: Tensor, zoom: Tensor, mode: str = "bilinear") -> Tensor:
        points = _unit_grid(images)
        radius = (_length(points) / (_WARPED_RADIUS * self.reach)).clamp(max=1)
        grid = (points / (zoom + (1 - zoom) * radius)).permute(0, 2, 3, 1)
        return functional.grid_sample(images, grid, mode, align_corners=False)


def _without_vessels(images: Tensor, side: int = 32) -> Tensor:
    """A morphological closing of a small copy, at the size of ``images`` and nowhere zero."""
    small = functional.adaptive_max_pool2d(images, side)
    closed = -functional.max_pool2d(-functional.max_pool2d(small, 3, 1, 1), 3, 1, 1)
    return functional.interpolate(closed, images.shape[2:], mode="bilinear") + 0.01


class RandBatchApertured(RandBatchIntensityd):
    """Black out one side along an arc, as a camera's aperture does beside a disc near the edge."""

    def perturb(self, images: Tensor) -> Tensor:
        angle, radius = uniform((0, 2 * math.pi), images), uniform((2.5, 5), images)
        centre = torch.cat([angle.cos(), angle.sin()], dim=1) * (radius - uniform((0.65, 1.1), images))
        return images * (_length(_unit_grid(images) - centre) < radius)
