"""Running preprocessing and postprocessing of any origin, so that image, label and mask stay aligned."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import (
    Activationsd,
    AsDiscreted,
    Compose,
    Invertd,
    InvertibleTransform,
    LazyTransform,
    MapTransform,
    Randomizable,
)

from common.errors import DgsegError
from common.transforms.grids import GridChange, affine_of, placed, plain
from common.transforms.postprocessing import ToSourceMaskd
from common.transforms.preprocessing import ReadScand

Data = dict[str, Any]
Step = Callable[[Data], Data]

# The attributes in which MONAI's transforms keep the key that guides them.
_SOURCE_KEYS = ("source_key", "mask_key", "key_dst", "label_key")


def steps_of(transform: Any) -> list[Any]:
    """The transforms in a chain, those of nested chains included."""
    if type(transform) is Compose:
        return [step for inner in transform.transforms for step in steps_of(inner)]
    return [transform]


def is_ours(step: Any) -> bool:
    return type(step).__module__.startswith("common.")


def is_spatial(step: Any) -> bool:
    """Whether this is one of MONAI's transforms that move voxels."""
    moves = type(step).__module__.startswith(("monai.transforms.spatial", "monai.transforms.croppad"))
    return moves and "LowResolution" not in type(step).__name__


def _cannot_be_undone(step: Any, why: str) -> DgsegError:
    return DgsegError(
        f"The preprocessing step {type(step).__name__} {why}, so a mask could not be put back on its input's grid. "
        "Remove it, or use MONAI's Spacingd, Orientationd, Flipd, Resized, crops or pads, which can be undone."
    )


class AlignedPreprocessing:
    """Runs a preprocessing chain, and refuses a step that changes geometry without saying how.

    A step that is not ours gets the image as a MetaTensor with its affine. If it moves the image, the label follows,
    whatever the step's ``keys`` and ``mode``.

    Args:
        has_labels: False, as in prediction, also refuses a step that needs the label.

    Example:
        ``AlignedPreprocessing(Compose([ReadScand(task), Spacingd("image", [1, 1, 3])]))({"image": "scan.nii.gz"})``
    """

    def __init__(self, transform: Step, *, has_labels: bool = True) -> None:
        self.steps = steps_of(transform)
        self._is_checked = False
        if not self.steps or not isinstance(self.steps[0], ReadScand):
            raise DgsegError(
                "Preprocessing must begin with common.transforms.ReadScand, which reads every format with its "
                "geometry. Put it in the place of LoadImaged and EnsureChannelFirstd."
            )
        for step in self.steps:
            if isinstance(step, Randomizable):
                raise _cannot_be_undone(step, "is random, and belongs in augmentation")
            if is_spatial(step) and not isinstance(step, InvertibleTransform):
                raise _cannot_be_undone(step, "has no inverse")
            if not has_labels and "label" in (getattr(step, name, None) for name in _SOURCE_KEYS):
                raise DgsegError(
                    f"The preprocessing step {type(step).__name__} reads the label, which a new image does not have. "
                    "Let it read the image, or add it to train#preprocessing alone."
                )
            if isinstance(step, MapTransform):
                step.allow_missing_keys = step.allow_missing_keys or set(step.keys) <= {"image", "label"}
            if isinstance(step, LazyTransform):
                step.lazy = False

    def __call__(self, data: Mapping[str, Any]) -> Data:
        result = dict(data)
        for step in self.steps:
            result = step(result) if is_ours(step) else self._run_other(step, result)
        self._is_checked = True
        return result

    def _run_other(self, step: Step, data: Data) -> Data:
        before, affine = plain(data["image"]), affine_of(data["image"])
        # Copies, as some of MONAI's transforms work in place and the first image is the scan's own pixels.
        given = {key: placed(np.asarray(data[key]).copy(), affine) for key in ("image", "label") if key in data}
        for tensor in given.values():
            tensor.meta["original_channel_dim"] = 0  # For EnsureChannelFirstd.
        result = step(data | given)
        if not isinstance(result, Mapping):
            raise _cannot_be_undone(step, "makes several images of one")
        image = result["image"]
        is_tracked = isinstance(image, MetaTensor) and image.applied_operations
        new_affine = affine_of(image) if is_tracked else affine
        image = plain(np.ascontiguousarray(image) if isinstance(image, np.ndarray) else image)
        is_resized = image.shape[1:] != before.shape[1:]
        is_moved = not np.allclose(new_affine, affine)
        if image.dim() != before.dim() or (is_resized and not is_moved and not is_spatial(step)):
            raise _cannot_be_undone(step, "changes the image's size without recording how")
        if not is_moved and not is_resized and not self._is_checked and _is_mirrored(image, before):
            raise _cannot_be_undone(step, "mirrors or transposes the image without recording it")
        result = {**result, "image": placed(image, new_affine)}
        if "label" in data and (is_moved or is_resized):
            label = np.asarray(data["label"])[0]
            shares = torch.from_numpy(np.stack([label == number for number in range(int(label.max()) + 1)])).float()
            classes = GridChange.between(affine, new_affine, image.shape[1:]).classes(shares)
            result["label"] = np.ascontiguousarray(classes[None])
        return result


def _is_mirrored(image: torch.Tensor, before: torch.Tensor) -> bool:
    """Whether ``image`` is like a mirror image or a transpose of ``before``, more than like ``before`` itself."""
    new, old = (tensor[0].float() for tensor in (image, before))
    random = torch.Generator().manual_seed(0)
    points = tuple(torch.randint(length, (4096,), generator=random) for length in new.shape)

    def likeness(view: torch.Tensor) -> float:
        return float(torch.corrcoef(torch.stack([new[points], view[points]]))[0, 1].abs().nan_to_num())

    axes = range(old.dim())
    turned = (old.permute(order) for order in itertools.permutations(axes))
    flips = [flip for count in range(old.dim() + 1) for flip in itertools.combinations(axes, count)]
    best = max(likeness(view.flip(flip)) for view in turned if view.shape == new.shape for flip in flips)
    return best > max(likeness(old) + 1e-3, 0.9)


def _spoils_classes(step: Any, *, is_mask: bool) -> bool:
    """Whether this step takes class numbers for scores, or leaves class numbers where scores are needed."""
    if isinstance(step, AsDiscreted) and "pred" in step.keys:
        index = step.keys.index("pred")
        takes_argmax, is_one_hot = step.argmax[index], step.to_onehot[index] is not None
        return (takes_argmax or is_one_hot) if is_mask else (takes_argmax and not is_one_hot)
    return isinstance(step, Invertd) or (is_mask and isinstance(step, Activationsd))


class AlignedPostprocessing:
    """Runs a postprocessing chain. MONAI's transforms get the mask with the channel axis that they expect."""

    def __init__(self, transform: Step) -> None:
        self.steps = steps_of(transform)
        if not any(isinstance(step, ToSourceMaskd) for step in self.steps):
            raise DgsegError(
                "Postprocessing must hold common.transforms.ToSourceMaskd, which puts the mask on its input's grid. "
                "Put it in the place of Activationsd, Invertd and AsDiscreted."
            )
        self._first_on_mask = 1 + next(i for i, step in enumerate(self.steps) if isinstance(step, ToSourceMaskd))
        for index, step in enumerate(self.steps):
            if _spoils_classes(step, is_mask=index >= self._first_on_mask):
                raise DgsegError(
                    f"The postprocessing step {type(step).__name__} would spoil the mask, since ToSourceMaskd already "
                    "takes the likeliest class and puts it on the input's grid. Remove that step."
                )

    def __call__(self, data: Mapping[str, Any], before_mask: Step = dict) -> Data:
        """``before_mask`` is one more step, the last to work on the probabilities."""
        place = self._first_on_mask - 1
        return self._run([*self.steps[:place], before_mask, *self.steps[place:]], data, is_mask=False)

    def tidy(self, data: Mapping[str, Any]) -> Data:
        """Run only the steps that work on a mask, for one in ``pred`` that is already on its scan's grid."""
        return self._run(self.steps[self._first_on_mask :], data, is_mask=True)

    def _run(self, steps: list[Any], data: Mapping[str, Any], *, is_mask: bool) -> Data:
        result = dict(data)
        for step in steps:
            if is_mask and isinstance(step, MapTransform):
                result = step(result | {"pred": np.ascontiguousarray(result["pred"][None])})
                result["pred"] = np.asarray(result["pred"])[0].astype(np.uint8)
            else:
                result = step(result)
            is_mask = is_mask or isinstance(step, ToSourceMaskd)
        return result
