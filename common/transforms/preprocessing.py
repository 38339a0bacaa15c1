"""From a file to the grid that the network works on. Each transform also treats ``label``, if there is one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from scipy import ndimage

from common import io
from common.data import Task
from common.data.orientation import to_working_axes, working_affine, working_spacing
from common.errors import DgsegError
from common.transforms.grids import affine_of, part_of, placed, plain, with_values
from common.transforms.monai_label import check_request
from common.transforms.resize import resize, resize_classes

# Far above any real scan, and below what a spacing in the wrong unit would ask for.
_MOST_WORKING_VOXELS = 2**29


class ReadScand(Transform):
    """Read ``image``, a path or a :class:`common.io.Scan`, and keep the scan under ``scan`` for the way back."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        check_request(data)
        if "label" in data:
            scan, classes = self.task.read_case(data)
            return {**data, "scan": scan, "image": placed(scan.pixels, scan.affine), "label": classes[None]}
        scan = data["image"] if isinstance(data["image"], io.Scan) else self.task.read_scan(data["image"])
        return {**data, "scan": scan, "image": placed(scan.pixels, scan.affine)}


def _resized(
    arrays: Mapping[str, np.ndarray], affine: np.ndarray, box: Sequence[slice], shape: Sequence[int]
) -> dict[str, Any]:
    """A ``box`` of the ``image``, and of the ``label`` if there is one, at ``shape``."""
    result: dict[str, Any] = {"image": placed(resize(arrays["image"][:, *box], shape), part_of(affine, box, shape))}
    if "label" in arrays:
        result["label"] = resize_classes(arrays["label"][:, *box], shape)
    return result


def _arrays(data: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {key: np.asarray(data[key]) for key in ("image", "label") if key in data}


def _whole(image: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(0, length) for length in image.shape[1:])


class ResampleVolumed(Transform):
    """Turn a volume to axial slices (head, back, left) and resample it along its own axes.

    Args:
        spacing: millimetres along each of those axes. ``[low, high]`` keeps any spacing in that range.
    """

    def __init__(self, spacing: Sequence[float | Sequence[float]]) -> None:
        self.spacing = spacing

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan, affine = data["scan"], affine_of(data["image"])
        turned = {key: to_working_axes(array, affine) for key, array in _arrays(data).items()}
        old = np.array(working_spacing(affine))
        new = [np.clip(size, np.min(wanted), np.max(wanted)) for size, wanted in zip(old, self.spacing, strict=True)]
        extent = old * turned["image"].shape[1:]
        shape = np.maximum(np.round(extent / new), 1)
        if shape.prod() > _MOST_WORKING_VOXELS:
            raise DgsegError(
                f"{scan.name} spans {' x '.join(f'{size:.0f}' for size in extent)} mm, which is no scan of a "
                "person. Correct the spacing or the units in its header."
            )
        turned_affine = working_affine(affine, data["image"].shape[1:])
        return {**data, **_resized(turned, turned_affine, _whole(turned["image"]), shape.astype(int).tolist())}


class ResizePictured(Transform):
    """Scale a picture to 0..1 and stretch it to ``size`` (rows, columns). None keeps its size.

    Args:
        live_picture: of an endoscopy processor's screen, take only the live picture.
        longest_side: in place of ``size``, scale the picture so that its longer side has this many pixels.
        scale: in place of either, magnify the picture by this factor.
    """

    def __init__(
        self,
        size: Sequence[int] | None = None,
        *,
        live_picture: bool = False,
        longest_side: int | None = None,
        scale: float = 1.0,
    ) -> None:
        self.size = size
        self.live_picture = live_picture
        self.longest_side = longest_side
        self.scale = scale

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        arrays, affine = _arrays(data), affine_of(data["image"])
        box = _whole(arrays["image"])
        if self.live_picture:
            scan = data["scan"]
            is_as_read = arrays["image"].shape[1:] == scan.shape and np.array_equal(affine, np.eye(4))
            live = (scan if is_as_read else io.Scan(arrays["image"])).live_picture
            box = live.box if live and live.is_framed else box
            if live and live.hidden:
                arrays["image"] = arrays["image"].copy()
                arrays["image"][:, *live.hidden] = 0
        size = [span.stop - span.start for span in box]
        scale = self.longest_side / max(size) if self.longest_side else self.scale
        size = [max(round(length * scale), 1) for length in size]
        result = _resized(arrays, affine, box, self.size or size)
        plain(result["image"]).div_(255)
        return {**data, **result}


class Standardised(Transform):
    """Give each channel zero mean and unit deviation, after clipping it to two of its own percentiles."""

    def __init__(self, percentiles: Sequence[float] = (0, 100)) -> None:
        self.percentiles = percentiles

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = np.asarray(data["image"])
        each: dict[str, Any] = {"axis": tuple(range(1, image.ndim)), "keepdims": True}
        image = image.clip(*np.percentile(image, self.percentiles, **each).astype(np.float32))
        # NumPy's sums do not depend on the number of threads, as torch's do.
        image = (image - image.mean(**each)) / np.maximum(image.std(**each), np.finfo(np.float32).tiny ** 0.5)
        return {**data, "image": with_values(data["image"], image)}


class FlattenShadingd(Transform):
    """Divide each channel of a volume by its blurred self, which evens out the brightness near a receiving coil.

    Args:
        sigma: of the blur, in voxels along each axis.
        floor: the share of the mean brightness that is added to the divisor, so that noise in air stays dark.
    """

    def __init__(self, sigma: Sequence[float], floor: float = 0.25) -> None:
        self.sigma = sigma
        self.floor = floor

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = np.asarray(data["image"])
        image, shape = (
            (image - np.percentile(image, 0.5, axis=(1, 2, 3), keepdims=True)).clip(min=0),
            np.array(image.shape[1:]),
        )
        # So wide a blur needs only two samples a sigma.
        coarse_shape = np.clip(np.round(2 * shape / self.sigma), 1, shape).astype(int)
        coarse = resize(image, coarse_shape.tolist()).numpy()
        shading = ndimage.gaussian_filter(coarse, (0, *(self.sigma * coarse_shape / shape)), mode="nearest")
        means = coarse.mean(axis=(1, 2, 3), keepdims=True)
        divisor = shading + self.floor * means + np.finfo(np.float32).tiny
        flat = torch.from_numpy(image) / resize(divisor, shape.tolist())
        return {**data, "image": with_values(data["image"], flat)}


class WindowCTd(Transform):
    """Clip Hounsfield units to ``low..high``, then subtract ``mean`` and divide by ``deviation``."""

    def __init__(self, window: Mapping[str, float]) -> None:
        self.window = window

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        clipped = plain(data["image"]).clamp(self.window["low"], self.window["high"])
        return {
            **data,
            "image": with_values(data["image"], clipped.sub_(self.window["mean"]).div_(self.window["deviation"])),
        }


class CropToLabelledSlicesd(Transform):
    """Keep only the slices from the first to the last with a label, as the DCAC paper does. For training."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        labelled = data["label"].flatten(2).any(dim=2)[0].nonzero()
        kept = slice(int(labelled[0]), int(labelled[-1]) + 1) if len(labelled) else slice(None)
        return {**data, "image": data["image"][:, kept], "label": data["label"][:, kept]}
