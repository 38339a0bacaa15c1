"""Domain and content adaptive convolution (Hu et al., IEEE TMI 2023), and the paper's ablations of it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch
from monai.networks import eval_mode
from torch import Tensor, nn
from torch.nn import functional

from common.arguments import as_count, as_flag
from common.errors import DgsegError
from common.methods.base import Batch, Criterion, Method, Training, full_size
from common.networks import Backbone, BorrowedCode, Controller, DCACHead, DomainPredictor
from common.networks.dynamic_heads import Kernel, pooled

# The heads are sites x classes wide. One site would squeeze everything through two channels.
_ONE_SITE_WIDTH_FACTOR = 4
_SAMPLES_TO_REFIT = 512

# The dynamic layers of each layout's head, in order.
_LAYOUTS = {
    "dac-cac": ("dac", "cac"),
    "cac-dac": ("cac", "dac"),
    "dac": ("dac",),
    "cac": ("cac",),
    "unified": ("cac",),
}

ABLATIONS: dict[str, dict[str, Any]] = {
    "dcac-no-dac": {"layout": "cac"},
    "dcac-no-cac": {"layout": "dac"},
    "d-cac": {"layout": "unified"},
    "cdac": {"layout": "cac-dac"},
    "dcac-shuffled": {"shuffle_content": True},
    "dcac-ng": {"truncate_gradient": False},
    "dcac-plus": {"add_residual": True},
    "dcac-m": {"multi_scale_content": True},
    "dcac-single-scale": {"multi_scale_domain": False},
    **{f"dcac-scales-{scales}": {"scales": scales} for scales in range(1, 6)},
}


class DCAC(Method):
    """Dynamic heads whose kernels come from the image's site and from its content.

    As in the authors' code, training gives the domain controller the true site, and inference gives it
    the predictor's softmax. The defaults give the paper's full model.

    Args:
        layout: the heads in order: ``dac-cac``, ``cac-dac``, ``dac`` or ``cac``; or ``unified``, a single head
            whose controller reads both codes.
        scales: put heads on only so many of the finest decoder scales, and give each of them a loss.
        truncate_gradient: keep the domain loss from the encoder.
        add_residual: DAC adds what it finds, and does not subtract it.
        multi_scale_domain: the domain predictor reads every encoder stage, and not only the last.
        multi_scale_content: so does the content controller.
        shuffle_content: at test time, no image gets its own content kernels; see :class:`BorrowedCode`.
        refit_predictor: fit the domain predictor afresh before each validation. This is not in the paper, and is
            left out where the predictor's loss shapes the encoder.
    """

    needs_own_losses = True
    published_options: ClassVar[dict[str, Any]] = {"refit_predictor": False}

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        layout: str = "dac-cac",
        scales: int | None = None,
        truncate_gradient: bool = True,
        add_residual: bool = False,
        multi_scale_domain: bool = True,
        multi_scale_content: bool = False,
        shuffle_content: bool = False,
        refit_predictor: bool = True,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites)
        if layout not in _LAYOUTS:
            raise DgsegError(f"layout is {layout!r}. Choose from: {', '.join(_LAYOUTS)}.")
        self.scales = None if scales is None else as_count(scales, "scales")
        if (self.scales or 0) > len(backbone.decoder_channels):
            raise DgsegError(
                f"Heads on {scales} scales were asked for, but the decoder has {len(backbone.decoder_channels)}. "
                "Ask for fewer, or use a deeper backbone, such as the U-Net of paper.json."
            )
        layers, channels = _LAYOUTS[layout], backbone.encoder_channels
        width = num_classes * (num_sites if num_sites > 1 else _ONE_SITE_WIDTH_FACTOR)
        self.unified = layout == "unified"
        self.content_stages = len(channels) if as_flag(multi_scale_content, "multi_scale_content") else 1
        content_size = sum(channels[-self.content_stages :])
        read = channels if as_flag(multi_scale_domain, "multi_scale_domain") else channels[-1:]
        detach = as_flag(truncate_gradient, "truncate_gradient")
        self.refits_predictor = as_flag(refit_predictor, "refit_predictor") and detach and num_sites > 1
        content_widths = [width, width, width, num_classes if layers[-1] == "cac" else width]

        self.domain_predictor = DomainPredictor(read, num_sites, detach) if layout != "cac" else None
        self.domain_controller = Controller(num_sites, [width, width]) if "dac" in layers else None
        self.content_controller = (
            Controller(content_size + num_sites * self.unified, content_widths) if "cac" in layers else None
        )
        self.borrowed = BorrowedCode(content_size) if as_flag(shuffle_content, "shuffle_content") else None
        if self.borrowed is not None and self.content_controller is None:
            raise DgsegError("The layout 'dac' has no content kernels to shuffle. Leave out shuffle_content.")
        self.heads = nn.ModuleList(
            DCACHead(backbone.spatial_dims, inputs, width, layers, num_classes, as_flag(add_residual, "add_residual"))
            for inputs in backbone.decoder_channels[: self.scales]
        )

    def forward(self, image: Tensor) -> Tensor:
        encoded = self.backbone.encode(image)
        domain_kernels, content_kernels = self._kernels(encoded, self.domain_code(encoded))
        return full_size(self.heads[0](self.backbone.decode(encoded)[0], domain_kernels, content_kernels), image)

    def domain_code(self, encoded: list[Tensor]) -> Tensor | None:
        if self.domain_predictor is None:
            return None
        return self.domain_predictor(encoded).softmax(dim=1)

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        encoded = self.backbone.encode(batch["image"])
        kernels = self._kernels(encoded, functional.one_hot(batch["site"], self.num_sites).float())
        logits = [head(level, *kernels) for head, level in zip(self.heads, self.backbone.decode(encoded), strict=False)]
        if self.scales is not None:
            # The criterion gives the last of several outputs no weight.
            logits.append(logits[-1])
        terms = self.segmentation_losses(logits, encoded, batch["label"], criterion)
        if self.domain_predictor is not None:
            terms["domain"] = functional.cross_entropy(self.domain_predictor(encoded), batch["site"])
        return terms

    def before_validation(self, training: Training) -> None:
        if self.domain_predictor is None or not self.refits_predictor:
            return
        samples_seen = (training.step_number + 1) * len(training.batch_sites)
        means, sites = [], []
        with eval_mode(self), training.autocast():
            for batch in training.source_batches(min(_SAMPLES_TO_REFIT, samples_seen), 0):
                means.append(self.domain_predictor.read(self.backbone.encode(batch["image"])).float())
                sites.append(batch["site"])
        self.domain_predictor.fit(torch.cat(means), torch.cat(sites))

    def scoring(self, predict_another_case: Callable[[], object] | None) -> AbstractContextManager[Any]:
        if self.borrowed is None:
            return super().scoring(predict_another_case)
        return self.borrowed.own() if predict_another_case is None else self.borrowed.taken_from(predict_another_case)

    def notice(self) -> str | None:
        if self.borrowed is not None:
            return "This ablation never segments an image with its own content kernels. Use dcac for real predictions."
        if self.num_sites > 1 or self.domain_predictor is None:
            return None
        return (
            "There is one source site, so DCAC has no sites to tell apart: its domain head is a fixed layer, "
            "and only its content head adapts to each image."
        )

    def _kernels(self, encoded: list[Tensor], domain_code: Tensor | None) -> tuple[list[Kernel], list[Kernel]]:
        domain_kernels: list[tuple[Tensor, Tensor]] = []
        content_kernels: list[tuple[Tensor, Tensor]] = []
        if self.domain_controller is not None:
            assert domain_code is not None
            domain_kernels = self.domain_controller(domain_code)
        if self.content_controller is not None:
            content = pooled(encoded[-self.content_stages :])
            if self.borrowed is not None:
                content = self.borrowed(content)
            if self.unified and domain_code is not None:
                content = torch.cat([domain_code, content], dim=1)
            content_kernels = self.content_controller(content)
        return domain_kernels, content_kernels
