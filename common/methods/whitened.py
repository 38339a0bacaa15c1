"""What RobustNet and SRW share: a warm-up, then masks, then a whitening loss."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from PIL import Image, ImageDraw
from torch import Tensor

from common.arguments import as_count
from common.io import atomic_path
from common.methods.base import Batch, Criterion, Method, Training
from common.methods.fitting import source_images
from common.methods.options import as_fraction
from common.networks import ISW, Backbone
from common.networks.norms import channel_deviations
from common.networks.recording import recording
from common.transforms.colour import photometric_view


class Whitened(Method):
    """Trains the :class:`ISW` blocks that a subclass puts in the backbone.

    Args:
        whitening_weight: the weight of the mean whitening loss over the blocks.
        warm_up: the fraction of the run before the masks are estimated and frozen.
        pairs: photometric pairs in one estimate.
        estimates: how many estimates are intersected.
    """

    needs_own_losses = True

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        whitening_weight: float = 0.6,
        warm_up: float = 0.1,
        pairs: int = 500,
        estimates: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        self.whitening_weight = whitening_weight
        self.warm_up = as_fraction(warm_up, "warm_up")
        self.pairs = as_count(pairs, "pairs")
        self.estimates = as_count(estimates, "estimates")

    def whitening_blocks(self) -> list[ISW]:
        return [block for block in self.modules() if isinstance(block, ISW)]

    def phases(self) -> dict[str, float]:
        return {"whitening": self.warm_up}

    def start_phase(self, name: str, training: Training) -> None:
        blocks = self.whitening_blocks()
        self._measure_deviations(training)
        for block in blocks:
            block.mask.fill_(True)
        for draw in range(self.estimates):
            for block, variance in zip(blocks, self._pair_variances(training, draw), strict=True):
                block.mask &= block.select(variance)

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        with recording(self, ISW) as seen:
            terms = super().losses(batch, criterion)
        whitening = torch.stack([block.loss(seen[block][0]) for block in self.whitening_blocks()])
        return terms | {"whitening": self.whitening_weight * whitening.mean()}

    def write_pictures(self, folder: Path, side: int = 384, gap: int = 24) -> None:
        blocks = self.whitening_blocks()
        sheet = Image.new("L", (len(blocks) * (side + gap) + gap, side + 2 * gap), 255)
        for index, block in enumerate(blocks):
            mask = block.mask.cpu().numpy()
            channels, left = len(mask), gap + index * (side + gap)
            shades = np.where(mask | mask.T, 0, 230).astype(np.uint8)
            sheet.paste(Image.fromarray(shades).resize((side, side), Image.Resampling.BOX), (left, gap))
            share = mask.sum() / (channels * (channels - 1) / 2)
            caption = f"Block {index + 1}, {channels} channels: {share:.1%} of covariances whitened (dark)"
            ImageDraw.Draw(sheet).text((left, gap // 3), caption, fill=0)
        with atomic_path(folder / "whitening_masks.png") as path:
            sheet.save(path)

    def _measure_deviations(self, training: Training) -> None:
        if scaled := {block: block.deviation for block in self.whitening_blocks() if block.deviation is not None}:
            with eval_mode(self), training.autocast(), recording(self, ISW) as seen:
                self.backbone.encode(source_images(training))
            for block, deviation in scaled.items():
                deviation.copy_(channel_deviations(seen[block][0]))

    def _pair_variances(self, training: Training, draw: int) -> list[Tensor]:
        blocks = self.whitening_blocks()
        totals = [torch.zeros_like(block.mask, dtype=torch.float32) for block in blocks]
        with eval_mode(self), training.autocast(), recording(self, ISW) as seen:
            for batch in training.source_batches(self.pairs, draw):
                images = batch["image"]
                self.backbone.encode(torch.cat([images, photometric_view(images, training.in_colour)]))
                for total, block in zip(totals, blocks, strict=True):
                    total += block.pair_variance(*seen[block][0].chunk(2))
        return totals
