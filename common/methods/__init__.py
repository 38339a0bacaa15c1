"""The methods. A new one is a file with a :class:`Method` and an entry in ``METHODS``."""

import copy
import importlib
from collections.abc import Mapping
from typing import Any

from torch import nn

from common.arguments import as_flag
from common.errors import DgsegError
from common.methods.base import Method
from common.methods.bigaug import BigAug
from common.methods.dcac import ABLATIONS, DCAC
from common.methods.deepall import DeepAll
from common.methods.dofe import DoFE
from common.methods.endouda import EndoUDA
from common.methods.feddg import FedDG
from common.methods.ibn import IBNNet
from common.methods.robustnet import RobustNet
from common.methods.saml import SAML
from common.methods.snr import SNRNet
from common.methods.srw import SRW, DCACWithSRW
from common.networks import Backbone, MonaiBackbone

__all__ = [
    "ABLATIONS",
    "DCAC",
    "METHODS",
    "SAML",
    "SRW",
    "BigAug",
    "DCACWithSRW",
    "DeepAll",
    "DoFE",
    "EndoUDA",
    "FedDG",
    "IBNNet",
    "Method",
    "RobustNet",
    "SNRNet",
    "build_network",
    "method_class",
]

METHODS: dict[str, type[Method]] = {
    "deepall": DeepAll,
    "dcac": DCAC,
    "ibn": IBNNet,
    "robustnet": RobustNet,
    "snr": SNRNet,
    "srw": SRW,
    "dcac+srw": DCACWithSRW,
    "bigaug": BigAug,
    "saml": SAML,
    "feddg": FedDG,
    "dofe": DoFE,
    "endouda": EndoUDA,
    **dict.fromkeys(ABLATIONS, DCAC),
}


def method_class(name: str) -> type[Method]:
    """One of ``METHODS``, or a user's own subclass of :class:`Method`, named as ``package.Class``."""
    if isinstance(name, str) and "." in name:
        return _imported_method(name)
    if not isinstance(name, str) or name not in METHODS:
        raise DgsegError(
            f"There is no method called {name!r}. Choose from: {', '.join(METHODS)}; or name your own class, as in "
            "my_package.MyMethod."
        )
    return METHODS[name]


def _imported_method(name: str) -> type[Method]:
    module, _, class_name = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), class_name, None)
    except ModuleNotFoundError as error:
        package = str(error.name).split(".")[0]
        raise DgsegError(
            f"The method {name} needs the Python package {package!r} ({error}). Install it, or put the folder that "
            "holds it on PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise DgsegError(f"{module} has no subclass of common.methods.Method called {class_name}. Check the name.")
    return found


def build_network(
    method: str,
    backbone: nn.Module,
    num_classes: int,
    num_sites: int,
    options: Mapping[str, Any] | None = None,
    encoder_weights: str | None = None,
    *,
    as_published: bool = True,
) -> Method:
    """The network of the method with this name, on a copy of ``backbone``.

    Args:
        method: one of ``METHODS``, or ``package.Class``.
        backbone: a :class:`Backbone`, or MONAI's SegResNet, DynUNet or UNet.
        num_sites: 0 means that no data was given, as when MONAI only checks a config; nothing is downloaded.
        options: keyword arguments of the method's class, beside those that an ablation's name stands for.
        encoder_weights: a hub name or a file to start the encoder from; None or ``none`` for random weights.
        as_published: leave out what we added to the method for short runs on a pretrained encoder. The bundles
            pass False. It is the default because MONAI Label builds a format 1 bundle's network with no migration.
    """
    kind = method_class(method)
    backbone = copy.deepcopy(backbone)
    if not isinstance(backbone, Backbone):
        backbone = MonaiBackbone(backbone)
    if num_sites and encoder_weights not in (None, "none"):
        backbone.load_encoder_weights(str(encoder_weights))
    chosen = {**(kind.published_options if as_flag(as_published, "as_published") else {}), **(options or {})}
    try:
        return kind(backbone, num_classes, max(num_sites, 1), **ABLATIONS.get(method, {}), **chosen)
    except TypeError as error:
        if not options:
            raise
        raise DgsegError(f"The method {method!r} does not take the options {dict(options)}: {error}.") from error
