"""Backbones on a timm encoder: cutting it into stages, and finding its weights."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from monai.networks.layers import Conv, Norm
from monai.utils import ensure_tuple
from torch import Tensor, nn

from common.errors import DgsegError
from common.networks.backbone import Backbone, to_slices, to_volumes
from common.networks.norms import InstanceNorm


class _ImageNetNorm(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.deviation


def _input_norm(name: str | None, channels: int) -> nn.Module | None:
    if name not in (None, "instance", "imagenet"):
        raise DgsegError(f"input_norm is {name!r}. Use 'instance', 'imagenet' or null.")
    if name == "instance":
        return InstanceNorm(channels, affine=False)
    if name == "imagenet" and channels != 3:
        raise DgsegError(f"input_norm 'imagenet' needs 3 channels, not {channels}. Use 'instance' or null.")
    return _ImageNetNorm() if name else None


class _OnSlices(nn.Module):
    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, volumes: Tensor) -> Tensor:
        return to_volumes(self.layers(to_slices(volumes)), volumes.shape[2])


def _timm_stages(encoder: str, depth: int, spatial_dims: int, **options: Any) -> tuple[list[nn.Sequential], Any]:
    """The stages, and timm's description of them."""
    import timm  # Over a second to import, which a plain U-Net need not pay.

    if not timm.is_model(encoder):
        raise DgsegError(f"timm has no encoder called {encoder!r}. timm.list_models() lists the names.")
    whole: Any = timm.create_model(encoder, num_classes=0, **options)
    if depth > len(whole.feature_info):
        raise DgsegError(f"The encoder {encoder!r} has a depth of {len(whole.feature_info)}, not {depth}.")
    nested = any("." in level["module"] for level in whole.feature_info)
    model = timm.models.FeatureListNet(whole, tuple(range(depth)), flatten_sequential=nested)
    stages = [nn.Sequential()]
    for name, module in model.items():
        stages[-1].add_module(name, module)
        if name in model.return_layers:
            stages.append(nn.Sequential())
    if spatial_dims == 3:
        stages = [nn.Sequential(_OnSlices(stage)) for stage in stages]
    return stages[:depth], model.feature_info


def _read_weights(source: str, encoder: str) -> dict[str, Tensor]:
    """The tensors of a file or a hub model, without its classifier."""
    import timm

    path = Path(source).expanduser()
    if path.is_file():
        weights = timm.models.load_state_dict(str(path))
    elif path.suffix.lower() in (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar"):
        # A mistyped path is never sent to the hub.
        raise FileNotFoundError("there is no such file")
    else:
        weights = timm.models.load_state_dict_from_hf(source)
    classifiers = ensure_tuple(timm.get_pretrained_cfg_value(encoder, "classifier"))
    return {key: tensor for key, tensor in weights.items() if key.rpartition(".")[0] not in classifiers}


class TimmBackbone(Backbone):
    """The encoder half of a backbone. Building it downloads nothing.

    Args:
        encoder: a timm architecture, such as ``resnet18``.
        depth: how many of its feature levels to keep.
        input_norm: ``instance`` standardises each picture's channels, ``imagenet`` uses fixed statistics.
        spatial_dims: with 3, the 2D encoder runs on each slice, and the decoder joins the slices.
        freeze_depthwise: pretrained depthwise convolutions are not trained.
    """

    def __init__(
        self,
        encoder: str,
        depth: int,
        in_channels: int,
        decoder_channels: Sequence[int],
        input_norm: str | None,
        spatial_dims: int = 2,
        freeze_depthwise: bool = False,
        **timm_options: Any,
    ) -> None:
        options = {
            "encoder": encoder,
            "depth": depth,
            "spatial_dims": spatial_dims,
            "in_chans": in_channels,
            **timm_options,
        }
        stages, levels = _timm_stages(**options)
        norm = _input_norm(input_norm, in_channels)
        super().__init__(spatial_dims, in_channels, stages, levels.channels(), decoder_channels, norm)
        self.stage_strides = levels.reduction()
        self._timm_options = options
        self._freeze_depthwise = freeze_depthwise

    def load_encoder_weights(self, source: str) -> None:
        encoder = self._timm_options["encoder"]
        try:
            # Left to drop the classifier itself, timm would let any other missing or foreign tensor pass too.
            overlay = {
                "state_dict": _read_weights(source, encoder),
                "classifier": None,
                "hf_hub_id": None,
                "url": None,
            }
            stages, _ = _timm_stages(**self._timm_options, pretrained=True, pretrained_cfg_overlay=overlay)
        except Exception as error:
            reason = textwrap.shorten(str(error), 200).rstrip(".") or type(error).__name__
            raise DgsegError(
                f"Cannot load {source!r} into the encoder {encoder!r}: {reason}. Pass --encoder_weights with "
                "that encoder's hub name or its .safetensors or .pth file, or 'none' for random weights."
            ) from error
        self.stages.load_state_dict(nn.ModuleList(stages).state_dict())
        self.mark_pretrained()

    def mark_pretrained(self) -> None:
        super().mark_pretrained()
        # On a CPU their gradients cost over a third of a ConvNeXt's step.
        for layer in self.stages.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                layer.requires_grad_(not self._freeze_depthwise)

    def insert_early_norm(self, stage: int, norm: nn.Module) -> nn.Module | None:
        from timm.models.resnet import BasicBlock, Bottleneck

        modules = self.stages[stage]
        blocks = [module for module in modules.modules() if isinstance(module, BasicBlock | Bottleneck)]
        if blocks:
            final_relu = "act3" if isinstance(blocks[-1], Bottleneck) else "act2"
            setattr(blocks[-1], final_relu, nn.Sequential(norm, nn.ReLU()))
            return None
        if hasattr(modules, "bn1") and hasattr(modules, "act1"):
            replaced = modules.get_submodule("bn1")
            modules.bn1, modules.act1 = norm, nn.ReLU()
            return replaced
        return super().insert_early_norm(stage, norm)


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1, dims: int = 2) -> nn.Sequential:
    return nn.Sequential(
        Conv[Conv.CONV, dims](inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False),
        Norm[Norm.BATCH, dims](outputs),
        nn.ReLU(inplace=True),
    )
