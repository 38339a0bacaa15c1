"""Where a preprocessed image lies on its scan, and moving scores from one grid to another.

An image is a MetaTensor whose affine every transform keeps true, ours and MONAI's alike. So any chain of flips, turns,
crops and resamplings is undone in one step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.data.utils import to_affine_nd
from nibabel import orientations
from torch import Tensor
from torch.nn import functional

from common.errors import DgsegError
from common.io import Scan
from common.transforms.resize import most_likely_class, resize, slabs

# Of a voxel.
_ROUNDING = 1e-3


def placed(image: np.ndarray | Tensor, affine: np.ndarray | None) -> MetaTensor:
    """``image`` with its affine. A picture has none of its own, so its pixels are the unit."""
    return MetaTensor(plain(image), affine=torch.from_numpy(np.eye(4) if affine is None else np.array(affine, float)))


def plain(image: np.ndarray | Tensor) -> Tensor:
    return image.as_tensor() if isinstance(image, MetaTensor) else torch.as_tensor(image)


def affine_of(image: Any) -> np.ndarray:
    if not isinstance(image, MetaTensor):
        raise DgsegError("The image has lost its place in the scan. Preprocessing must keep it a MetaTensor.")
    return to_affine_nd(3, image.affine.numpy())


def with_values(image: Any, values: np.ndarray | Tensor) -> Tensor:
    """Other values on the grid of ``image``."""
    return placed(values, affine_of(image)) if isinstance(image, MetaTensor) else plain(values)


def part_of(affine: np.ndarray, box: Sequence[slice], shape: Sequence[int]) -> np.ndarray:
    """The affine of a ``box`` of a grid, once that box is resized edge to edge to ``shape``."""
    change = np.eye(4)
    for axis, (span, length) in enumerate(zip(box, shape, strict=True)):
        change[axis, axis] = (span.stop - span.start) / length
        change[axis, 3] = span.start + (change[axis, axis] - 1) / 2
    return affine @ change


@dataclass(frozen=True)
class GridChange:
    """The way from one grid to another. What the first does not reach is background.

    Attributes:
        matrix: from a voxel's index in the first grid to its index in the second.
        shape: of the second grid.
    """

    matrix: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def between(cls, first: np.ndarray, second: np.ndarray, shape: Sequence[int]) -> "GridChange":
        return cls(to_affine_nd(len(shape), np.linalg.solve(second, first)), tuple(shape))

    @classmethod
    def to_scan(cls, image: Any, scan: Scan) -> "GridChange":
        return cls.between(affine_of(image), np.eye(4) if scan.affine is None else scan.affine, scan.shape)

    def classes(self, scores: Tensor) -> np.ndarray:
        """The class with the highest interpolated score, as uint8."""
        if (fit := self._fit(scores.shape[1:])) is None:
            return np.concatenate([part.argmax(dim=0).byte().numpy() for part in self._sampled(scores)])
        turn, box, size = fit
        classes = orientations.apply_orientation(most_likely_class(scores, size), turn)
        if classes.shape == self.shape:
            return classes
        whole = np.zeros(self.shape, np.uint8)
        whole[box] = classes
        return whole

    def probabilities(self, scores: Tensor) -> np.ndarray:
        if (fit := self._fit(scores.shape[1:])) is None:
            return torch.cat(list(self._sampled(scores)), dim=1).numpy()
        turn, box, size = fit
        whole = np.zeros((len(scores), *self.shape), np.float32)
        whole[0] = 1
        for target, source in zip(whole, scores.cpu().numpy(), strict=True):
            target[box] = orientations.apply_orientation(resize(source[None], size)[0].numpy(), turn)
        return whole

    def _fit(self, shape: Sequence[int]) -> tuple[np.ndarray, tuple[slice, ...], list[int]] | None:
        """The turn, the box and its size before the turn, if the first grid covers whole voxels of the second.

        That is the usual case, and resizing is then several times faster than sampling.
        """
        linear, offset = self.matrix[:-1, :-1], self.matrix[:-1, -1]
        if np.count_nonzero(np.abs(linear * shape) > _ROUNDING) != len(shape):
            return None
        edges = np.sort(
            [linear @ (corner - 0.5) + offset + 0.5 for corner in (np.zeros(len(shape)), np.array(shape))], 0
        )
        low, high = np.rint(edges).astype(int)
        if np.abs(edges - [low, high]).max() > _ROUNDING or (low < 0).any() or (high > self.shape).any():
            return None
        axes = np.abs(linear).argmax(axis=0)
        turn = np.column_stack([axes, np.sign(linear[axes, np.arange(len(shape))])])
        return turn, tuple(map(slice, low, high)), (high - low)[axes].tolist()

    def _sampled(self, scores: Tensor) -> Iterator[Tensor]:
        """The scores on the second grid, in slabs along its first axis."""
        inverse = torch.from_numpy(np.linalg.inv(self.matrix)).float()
        size, scores = torch.tensor(scores.shape[1:]), scores.float().cpu()
        for slab in slabs(self.shape[0], (len(scores), *self.shape[1:])):
            axes = [torch.arange(length, dtype=torch.float32) for length in self.shape]
            points = torch.stack(torch.meshgrid(axes[0][slab], *axes[1:], indexing="ij"), dim=-1)
            # To grid_sample's -1..1, whose axes run backwards.
            grid = (2 * (points @ inverse[:-1, :-1].T + inverse[:-1, -1]) + 1) / size - 1
            part = functional.grid_sample(
                scores[None], grid.flip(-1)[None], padding_mode="border", align_corners=False
            )[0]
            outside = (grid.abs() > 1 + _ROUNDING).any(dim=-1)
            part.masked_fill_(outside, 0)
            part[0].masked_fill_(outside, 1)
            yield part
