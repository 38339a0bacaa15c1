"""Writing a trained bundle's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from common.io import atomic_path
from common.store.configs import format_config
from common.store.unpacking import sha256
from common.store.weights import save_tensors

_COPIED = ("configs/logging.conf", "configs/multi_gpu_train.json", "configs/paper.json", "configs/paper_cpu.json")


def write_bundle(
    folder: Path,
    source: Path,
    state: Mapping[str, Tensor],
    *,
    configs: Mapping[str, dict[str, Any]],
    documents: Mapping[str, bytes],
) -> None:
    """Fill ``folder``. The overlays and the user's own scripts come from the bundle ``source``.

    Args:
        configs: under their files' names, with ``metadata.json``, which gets the weights' digest.
        documents: under their paths within the bundle.
    """
    weights = folder / "models" / "model.pt"
    save_tensors({name: _as_stored(tensor) for name, tensor in state.items()}, weights)
    metadata = configs["metadata.json"]
    metadata["dgseg"]["model"] = f"{metadata['version']}+{sha256(weights)[:10]}"
    files = {f"configs/{name}": format_config(config).encode() for name, config in configs.items()} | dict(documents)
    scripts = [path.relative_to(source).as_posix() for path in source.glob("scripts/**/*.py")]
    files |= {name: (source / name).read_bytes() for name in (*_COPIED, *scripts) if (source / name).is_file()}
    for name, content in files.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_bytes(content)


def _as_stored(tensor: Tensor) -> Tensor:
    # Kernels are nearly all of the size. Norm statistics stay exact, as they may not fit float16.
    is_kernel = tensor.is_floating_point() and tensor.dim() > 1
    return (tensor.half() if is_kernel else tensor).cpu().contiguous()
