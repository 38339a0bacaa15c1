"""A bundle's network as TorchScript or ONNX, checked against the network itself."""

import logging
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import monai.bundle
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from common.errors import DgsegError
from common.methods import Method

logger = logging.getLogger(__name__)

# The largest difference allowed between logits, as a share of the largest logit.
TOLERANCE = 1e-3
_OPSET = 18


def write_torchscript(bundle: Path, network: Method, patch_size: Sequence[int]) -> None:
    """Add ``models/model.ts`` to the folder ``bundle``, whose network is ``network``."""
    path = bundle / "models" / "model.ts"
    with _converting("TorchScript"):
        monai.bundle.ckpt_export(
            filepath=str(path), config_file=str(bundle / "configs" / "inference.json"), bundle_root=str(bundle)
        )
        _compare(torch.jit.load(path), network, _probes(network, patch_size))


def write_onnx(bundle: Path, network: Method, patch_size: Sequence[int]) -> None:
    """Add ``models/model.onnx``, which takes any batch and image size, to the folder ``bundle``."""
    if missing := [name for name in ("onnx", "onnxruntime") if not find_spec(name)]:
        raise DgsegError(
            f"The ONNX export needs {', '.join(missing)}. Install dgseg's onnx extra: `pip install '.[onnx]'` in its "
            "checkout."
        )
    import onnxruntime

    path = bundle / "models" / "model.onnx"
    probes = _probes(network, patch_size)
    spatial = ("depth", "height", "width")[-len(patch_size) :]
    axes = {0: "batch", **dict(enumerate(spatial, start=2))}
    with _converting("ONNX"):
        with torch.no_grad(), _UnflattenAsView():
            # Traced: the dynamo exporter takes several times as long, and writes this machine's paths into the file.
            torch.onnx.export(
                network,
                (probes[0],),
                path,
                dynamo=False,
                input_names=["image"],
                output_names=["pred"],
                dynamic_axes={"image": axes, "pred": axes},
                opset_version=_OPSET,
            )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        _compare(lambda image: torch.from_numpy(session.run(None, {"image": image.numpy()})[0]), network, probes)


class _UnflattenAsView(TorchFunctionMode):
    """The ONNX exporter fixes the sizes that come out of ``unflatten``, but not those of the equal ``view``."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.unflatten and not kwargs:
            tensor, axis, sizes = args
            return tensor.view(*tensor.shape[:axis], *sizes, *tensor.shape[axis:][1:])
        return func(*args, **(kwargs or {}))


def _probes(network: Method, patch_size: Sequence[int]) -> list[Tensor]:
    """One image of the size that prediction uses, and two of an odd size with unequal sides."""
    # Long axes shrink, to spare memory. Short ones might then be too short for the encoder's strides.
    lengths = [*(max(3 * length // 4, min(length, 64)) for length in patch_size[:-1]), patch_size[-1] + 4]
    odd_size = [length | 1 for length in lengths]
    random = torch.Generator().manual_seed(0)
    return [
        torch.rand(batch, network.backbone.in_channels, *size, generator=random)
        for batch, size in ((1, patch_size), (2, odd_size))
    ]


@torch.no_grad()
def _compare(exported: Callable[[Tensor], Tensor], network: Method, probes: Sequence[Tensor]) -> None:
    for image in probes:
        expected, actual = network(image), exported(image)
        torch.testing.assert_close(actual, expected, rtol=0, atol=TOLERANCE * expected.abs().max().item())
        size = " x ".join(map(str, image.shape))
        logger.info(f"On an input of {size}, the logits differ by at most {(actual - expected).abs().max():.1e}.")


@contextmanager
def _converting(name: str) -> Iterator[None]:
    """Keep the converters' remarks from the user, and turn their failure into a message."""
    talkative = {log: log.level for log in map(logging.getLogger, ("monai.bundle.scripts", "torch.onnx"))}
    try:
        for log in talkative:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        reason = textwrap.shorten(str(error.__cause__ or error), 400).rstrip(".")
        raise DgsegError(
            f"The network has no {name} form that gives its own output, so nothing was written: {reason}. "
            "Use another --format."
        ) from error
    finally:
        for log, level in talkative.items():
            log.setLevel(level)
