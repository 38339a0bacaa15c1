"""Files of tensors, and a bundle's weights."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from common.errors import DgsegError
from common.io.files import atomic_path, reading


def save_tensors(content: dict[str, Any], path: Path) -> None:
    # Through memory, because torch reports a full disk as an error that names no cause.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic_path(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load_tensors(path: Path) -> Any:
    with reading(path, "a file of tensors and plain numbers"):
        return torch.load(path, map_location="cpu", weights_only=True)


def load_weights(network: nn.Module, bundle_root: str | Path) -> None:
    """Give ``network`` every tensor of the bundle's ``models/model.pt``, or raise: never a partial load."""
    path = Path(bundle_root) / "models" / "model.pt"
    if not path.is_file():
        raise DgsegError(
            f"{bundle_root} has no trained weights: {path} does not exist. Train it with `python -m monai.bundle run "
            f"training --config_file {path.parents[1] / 'configs' / 'train.json'} --dataset_dir DATA --output_dir RUN` "
            "and use RUN/bundle."
        )
    stored = load_tensors(path)
    shapes = _shapes(stored) if isinstance(stored, Mapping) else {}
    wanted = _shapes(network.state_dict())
    if wrong := sorted(name for name in shapes.keys() | wanted.keys() if shapes.get(name) != wanted.get(name)):
        raise DgsegError(
            f"{path} does not fit the bundle's network_def: {len(wrong)} tensors differ, such as {wrong[0]} "
            f"({shapes.get(wrong[0], 'absent')} in the file, {wanted.get(wrong[0], 'absent')} in the network). "
            "Use the model.pt that was written with these configs."
        )
    network.load_state_dict(stored)


def weights_digest(networks: Iterable[nn.Module]) -> str:
    """Of the tensors as they are, whatever the bundle says that they are."""
    digest = hashlib.sha256()
    for network in networks:
        for tensor in network.state_dict().values():
            digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _shapes(state: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        str(name): tuple(value.shape) if isinstance(value, Tensor) else "no tensor" for name, value in state.items()
    }
