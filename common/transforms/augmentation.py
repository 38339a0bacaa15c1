"""Running a chain of augmentations in which ours, which take a whole batch, stand beside MONAI's."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from monai.transforms import Compose, MapTransform, Randomizable
from torch import Tensor

from common.errors import DgsegError
from common.transforms.aligned import is_spatial, steps_of
from common.transforms.grids import plain

Batch = dict[str, Tensor]


def for_batches(augmentation: Callable[[Batch], Batch]) -> Callable[[Batch], Batch]:
    """The chain as a transform of whole batches, whose random numbers all follow from torch's generator.

    Example:
        ``for_batches(Compose([RandBatchGammad(0.5, (0.7, 1.5)), RandFlipd(["image", "label"], 0.5, 0)]))(batch)``
    """
    steps = [_for_batches(step) for step in steps_of(augmentation)]

    def augment(batch: Batch) -> Batch:
        for step in steps:
            if isinstance(step, Randomizable):
                step.set_random_state(seed=int(torch.randint(2**31, ())))
            batch = step(batch)
        return batch

    return augment


def _leaves(step: Any) -> list[Any]:
    return [leaf for inner in step.transforms for leaf in _leaves(inner)] if isinstance(step, Compose) else [step]


def _takes_samples(step: Any) -> bool:
    return isinstance(step, MapTransform) or type(step).__module__.startswith("monai.")


def _for_batches(step: Any) -> Any:
    if all(map(_takes_samples, _leaves(step))):
        return _PerSample(step)
    if isinstance(step, Compose):  # Such as OneOf, which then chooses once for the whole batch.
        step.transforms = tuple(map(_for_batches, step.transforms))
    return step


class _PerSample(Randomizable):
    """One of MONAI's dictionary transforms, on each sample of a batch in turn."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        for leaf in _leaves(transform):
            _keep_label_aligned(leaf)

    def set_random_state(self, seed: int | None = None, state: Any = None) -> "_PerSample":
        if isinstance(self.transform, Randomizable):
            self.transform.set_random_state(seed, state)
        return self

    def __call__(self, batch: Batch) -> Batch:
        pairs = zip(batch["image"], batch["label"].float(), strict=True)
        samples = [self._one({"image": image, "label": label}) for image, label in pairs]
        name = type(self.transform).__name__
        if len({sample[key].shape[1:] for sample in samples for key in ("image", "label")}) > 1:
            raise DgsegError(f"The augmentation {name} gives samples of several sizes. Give it one fixed size.")
        images, labels = (torch.stack([plain(sample[key]) for sample in samples]) for key in ("image", "label"))
        if not torch.equal(labels, labels.round()):
            raise DgsegError(f"The augmentation {name} changes the label's values. Take 'label' out of its keys.")
        return batch | {"image": images.float(), "label": labels}

    def _one(self, sample: Batch) -> Mapping[str, Any]:
        try:
            result = self.transform(sample)
        except (IndexError, ValueError, RuntimeError) as error:
            channels, *size = sample["image"].shape
            raise DgsegError(
                f"The augmentation {type(self.transform).__name__} failed on a {len(size)}D sample of {channels} "
                f"channels and the size {size} ({error}). Check its axes and sizes."
            ) from error
        if isinstance(result, Mapping):
            return result
        if len(result) != 1:
            raise DgsegError(
                f"The augmentation {type(self.transform).__name__} makes several samples of one. Set its num_samples "
                "to 1, and raise --batch_size."
            )
        return result[0]


def _keep_label_aligned(step: Any) -> None:
    name = type(step).__name__
    if not isinstance(step, MapTransform):
        raise DgsegError(f"The augmentation {name} takes an array. Use MONAI's dictionary form, {name}d.")
    if not is_spatial(step):
        return
    if not {"image", "label"} <= set(step.keys):
        raise DgsegError(f"The augmentation {name} would part the image from its label. Set its keys to both.")
    # Interpolated class numbers would be other classes. In a pad, `mode` means something else.
    if hasattr(step, "mode") and type(step).__module__.startswith("monai.transforms.spatial"):
        step.mode = tuple("nearest" if key == "label" else mode for key, mode in zip(step.keys, step.mode, strict=True))
