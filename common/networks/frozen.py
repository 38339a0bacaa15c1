"""A copy of a network for prediction on an x86 processor, in which a layer, its norm and its activation are one kernel.

The kernels are those of oneDNN that ``torch.compile`` calls. Calling them directly needs no compiler and no wait.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)
# The children that these blocks of timm's call one after the other, each on the output of the last and of no other.
_CHAINS: dict[str, list[tuple[str, ...]]] = {
    "timm.models.resnet.BasicBlock": [("conv1", "bn1", "act1"), ("conv2", "bn2")],
    "timm.models.resnet.Bottleneck": [("conv1", "bn1", "act1"), ("conv2", "bn2", "act2"), ("conv3", "bn3")],
    "timm.layers.mlp.Mlp": [("fc1", "act")],
}
# These multiply the output of their `mlp.fc2` by their `gamma`.
_SCALED = (
    "timm.models.convnext.ConvNeXtBlock",
    "timm.models.edgenext.ConvBlock",
    "timm.models.edgenext.SplitTransposeBlock",
)
_OF_THE_SHAPE_ALONE = "timm.models.edgenext.PositionalEncodingFourier"


class _Fused:
    """Stands in for the ``forward`` of a convolution or linear layer. Its weights are cast and packed once."""

    def __init__(self, layer: Any, activation: tuple[str, list[float], str], dtype: torch.dtype) -> None:
        self.weight = layer.weight.detach().to(dtype)
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.activation = activation
        self.geometry = () if type(layer) is nn.Linear else (layer.padding, layer.stride, layer.dilation, layer.groups)
        self.packed: Tensor | None = None

    def __call__(self, features: Tensor) -> Tensor:
        kernels, features = torch.ops.mkldnn, features.to(self.weight.dtype)
        if self.packed is None:
            # The best packing depends on the input's size, but any size can use it.
            self.packed = (
                kernels._reorder_convolution_weight(self.weight, *self.geometry, features.shape)
                if self.geometry
                else kernels._reorder_linear_weight(self.weight, features.shape[:-1].numel())
            )
        kernel = kernels._convolution_pointwise if self.geometry else kernels._linear_pointwise
        return kernel.default(features, self.packed, self.bias, *self.geometry, *self.activation)


def _class_name(module: nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__name__}"


def _can_be_fused(layer: Any) -> bool:
    """Subclasses are left alone, since they may compute something else."""
    if "forward" in vars(layer):
        return False
    if type(layer) in _CONVOLUTIONS:
        return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return type(layer) is nn.Linear


def _activation(module: Any) -> tuple[str, list[float], str] | None:
    if type(module) is nn.ReLU:
        return "relu", [], ""
    if type(module) is nn.GELU or _class_name(module) == "timm.layers.activations.GELU":
        return "gelu", [], getattr(module, "approximate", "none")
    return None


def _chains(parent: nn.Module) -> Iterator[Sequence[str]]:
    names = [name for name, child in parent._modules.items() if child is not None]
    if type(parent) is nn.Sequential:
        yield from (names[start : start + 3] for start in range(len(names)))
    yield from _CHAINS.get(_class_name(parent), [])
    yield from ([name] for name in names)


def _fuse(parent: nn.Module, names: Sequence[str], dtype: torch.dtype) -> None:
    first, *rest = names
    layer: Any = getattr(parent, first)
    if not _can_be_fused(layer):
        return
    layer = copy.copy(layer)  # It may be called from another place too, with no such norm or activation after it.
    norm: Any = getattr(parent, rest[0]) if rest else None
    if type(layer) in _CONVOLUTIONS and type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d) and norm.track_running_stats:
        layer = fuse_conv_bn_eval(layer, norm)
        setattr(parent, rest.pop(0), nn.Identity())
    activation = _activation(getattr(parent, rest[0])) if rest else None
    if activation:
        setattr(parent, rest[0], nn.Identity())
    layer.forward = _Fused(layer, activation or ("none", [], ""), dtype)
    setattr(parent, first, layer)


@torch.no_grad()
def frozen(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy that gives the same output in ``dtype``, but for rounding, and cannot be trained."""
    network = copy.deepcopy(network).eval()
    block: Any
    for block in list(network.modules()):
        if _class_name(block) in _SCALED and block.gamma is not None:
            for tensor in block.mlp.fc2.parameters():
                tensor.movedim(0, -1).mul_(block.gamma)
            block.gamma = None
        if _class_name(block) == _OF_THE_SHAPE_ALONE:
            block.forward = lru_cache(4)(block.forward)
        for names in _chains(block):
            _fuse(block, names, dtype)
    return network


class _Watch:
    """Tells whether a network has changed. That is asked for every frame of a video, so its loops all run in C."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        modules = list(network.modules())
        hooks = [table for module in modules for table in (module._forward_hooks, module._forward_pre_hooks)]
        self.has_hooks = any(hooks)
        members = [table for module in modules for table in (module._modules, module._parameters, module._buffers)]
        self._tables: list[Any] = hooks + members
        self._tensors = [*network.parameters(), *network.buffers()]
        # A fused optimiser changes a tensor's values, but not its version.
        self._first_values = [np.zeros(1)] + [
            tensor.detach().as_strided([min(tensor.numel(), 1)], [1]).numpy()
            for tensor in self._tensors
            if tensor.dtype == torch.float32
        ]
        # Holding the modules keeps their ids from being given to others.
        self._modules, self._at_first = modules, self._state()

    def has_changed(self) -> bool:
        return self._state() != self._at_first

    def _state(self) -> list[object]:
        return [
            *map(id, chain.from_iterable(map(dict.values, self._tables))),
            *map(attrgetter("_version"), self._tensors),
            *map(Tensor.data_ptr, self._tensors),
            np.concatenate(self._first_values).tobytes(),
        ]


class FrozenCopy:
    """Keeps the frozen copy of a network, and makes it again once its weights, layers or precision change."""

    def __init__(self) -> None:
        self._dtype: torch.dtype | None = None
        self._watch: _Watch | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """Packed weights can be neither copied nor pickled."""
        return type(self), ()

    def of(self, network: nn.Module, dtype: torch.dtype) -> nn.Module:
        """A network with hooks is not copied, since they would see other layers than those they were put on."""
        watch = self._watch
        if watch is None or watch.network is not network or dtype != self._dtype or watch.has_changed():
            watch = _Watch(network)
            self._copy = network if watch.has_hooks else frozen(network, dtype)
            self._watch, self._dtype = watch, dtype
        return self._copy
