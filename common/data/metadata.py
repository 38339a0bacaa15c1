"""What a bundle's ``metadata.json`` says of its data, in the terms of MONAI's bundle specification."""

from collections.abc import Mapping, Sequence
from typing import Any

from common.data.task import Task

_COLOURS = ("red", "green", "blue")


def data_metadata(
    task: Task, *, modality: str, in_channels: int, patch_size: Sequence[int], model: Mapping[str, Any]
) -> dict[str, Any]:
    """The entries that follow from the task and the network.

    Args:
        in_channels: of the network, which may see several adjacent slices of each of the task's channels.
        model: the configs of ``preprocessing`` and ``inferer``.
    """
    is_picture = task.kind == "picture"
    classes = {str(number): name for number, name in enumerate(task.names_of_classes)}
    legend = ", ".join(f"{number} is {name}" for number, name in classes.items())
    last_step = (model["preprocessing"].get("transforms") or [{}])[-1]
    is_unit_range = isinstance(last_step, dict) and last_step.get("_target_") == "common.transforms.ResizePictured"
    is_patch = not is_picture or any(model["inferer"].get(key) for key in ("window", "roi_size", "size"))
    port = {"type": "image", "spatial_shape": list(patch_size), "dtype": "float32", "is_patch_data": is_patch}
    image = {
        "format": "magnitude",
        "modality": modality,
        "num_channels": in_channels,
        "value_range": [0, 1] if is_unit_range else [],
        "channel_def": {str(number): name for number, name in enumerate(_input_channels(task, in_channels))},
    }
    logits = {"format": "logits", "num_channels": task.num_classes, "value_range": [], "channel_def": classes}
    mask = {
        "type": "image",
        "format": "segmentation",
        "num_channels": 1,
        "spatial_shape": ["*"] * (2 if is_picture else 3),
        "dtype": "uint8",
        "value_range": [0, task.num_classes - 1],
        "is_patch_data": False,
        "channel_def": classes,
    }
    source = "a picture of any size" if is_picture else f"a volume of any grid, with {' and '.join(task.channels)}"
    stored = zip(task.names_of_classes, task.label_values, strict=True)
    return {
        "data_type": "PNG, JPEG, TIFF or DICOM" if is_picture else "NIfTI, NRRD, MetaImage or DICOM",
        "image_classes": f"{modality}: {source}. The network takes it as `preprocessing` leaves it.",
        "label_classes": ", ".join(f"{' or '.join(map(str, values))} is {name}" for name, values in stored),
        "pred_classes": f"One channel on the input's own grid: {legend}",
        "network_data_format": {
            "inputs": {"image": port | image},
            "outputs": {"pred": port | logits},
            "post_processed_outputs": {"pred": mask},
        },
    }


def _input_channels(task: Task, in_channels: int) -> list[str]:
    if task.kind == "picture":
        names = list(_COLOURS)
    else:
        context = in_channels // task.num_channels
        offsets = [offset - context // 2 for offset in range(context)]
        names = [f"{name}, slice {offset:+}" if offset else name for name in task.channels for offset in offsets]
    # Preprocessing may change the number of channels.
    return names if len(names) == in_channels else [f"channel {number}" for number in range(in_channels)]
