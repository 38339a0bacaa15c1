"""Federated domain generalisation by episodic learning in frequency space (Liu et al., CVPR 2021)."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from common.arguments import as_count
from common.errors import DgsegError
from common.losses import nt_xent, outline_embeddings
from common.methods.base import Batch, Training
from common.methods.episodic import Episodic, samples, standing_in
from common.methods.options import as_factor
from common.networks import Backbone
from common.transforms import mix_amplitudes
from common.transforms.intensity import uniform
from common.transforms.transfer import upload

_MOST_GRADIENT = 100.0


class FedDG(Episodic):
    """Each site trains its own copy of the network, and the copies are averaged at the end of each round.

    A step takes every copy one step on its site's share of the batch: the images as they are and then, after a
    virtual step, with another site's low-frequency amplitudes. The network itself is the latest average.

    Args:
        rounds: how many rounds the run is cut into. A run of fewer steps has one a step.
        half_width: see :func:`mix_amplitudes`.
        boundary_weight: the weight of the contrastive loss that parts contours from the bands around them.

    See :class:`Episodic` for the other arguments.
    """

    needs_own_losses = True

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        rounds: int = 100,
        half_width: float = 0.01,
        boundary_weight: float = 0.1,
        **options: Any,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        self.rounds = as_count(rounds, "rounds")
        self.half_width = as_factor(half_width, "half_width")
        if half_width >= 0.5:
            raise DgsegError(f"half_width is {half_width!r}. It is in cycles a pixel, so it must be under 0.5.")
        self.boundary_weight = as_factor(boundary_weight, "boundary_weight")
        # Each site's values of _averaged(), while a round is under way.
        self.copies: list[list[Tensor]] = []

    def create_optimizers(self, create: Callable[[Iterable[nn.Parameter]], Optimizer]) -> list[Optimizer]:
        return [create(self.parameters()) for _ in range(self.num_sites)]

    def training_state(self) -> dict[str, Any]:
        return {"copies": self.copies}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self.copies = [
            [torch.empty_like(tensor).copy_(value) for tensor, value in zip(self._averaged(), copy, strict=True)]
            for copy in state["copies"]
        ]

    def train_step(self, batch: Batch, training: Training) -> dict[str, Tensor]:
        sites, tensors = training.batch_sites, self._averaged()
        if not self.copies:
            self.copies = [[tensor.detach().clone() for tensor in tensors] for _ in range(self.num_sites)]
        restyled = batch | {"image": self.restyle(batch["image"], sites, training.in_colour)}
        local_terms = []
        for site in sorted(set(sites)):
            own = [position for position, other in enumerate(sites) if other == site]
            with standing_in(tensors, self.copies[site]):
                optimizer = training.optimizers[site]
                local_terms.append(self._local_step(samples(batch, own), samples(restyled, own), training, optimizer))
        step, max_steps = training.step_number, training.max_steps
        if (step + 1) * self.rounds // max_steps > step * self.rounds // max_steps:
            self._end_round(training.site_sizes)
        return {name: torch.stack([terms[name] for terms in local_terms]).mean() for name in local_terms[0]}

    def restyle(self, images: Tensor, sites: list[int], in_colour: bool) -> Tensor:
        """Each image, moved a random part of the way to the amplitudes of an image of another site."""
        site = torch.tensor(sites)
        donors = upload(torch.multinomial((site[:, None] != site).float(), 1)[:, 0], images.device)
        mixed = mix_amplitudes(images, donors, uniform((0, 1), images), self.half_width)
        return torch.empty_like(images).copy_(mixed.clamp_(0, 1) if in_colour else mixed)

    def _local_step(self, batch: Batch, restyled: Batch, training: Training, optimizer: Optimizer) -> dict[str, Tensor]:
        masks = torch.cat([batch["label"] == value for value in range(1, self.num_classes)], dim=1)
        segmentation, _, features = self.half_pass(batch, training)
        training.backward(segmentation)
        with torch.no_grad():
            known = outline_embeddings(features, masks)
        with self.virtual_step(training, optimizer, lambda gradient: gradient.clamp_(-_MOST_GRADIENT, _MOST_GRADIENT)):
            loss, _, features = self.half_pass(restyled, training)
            new = outline_embeddings(features, masks)
            embeddings, present = (torch.cat(parts).unbind(1) for parts in zip(known, new, strict=True))
            boundary = self.boundary_weight / 2 * torch.stack(list(map(nt_xent, embeddings, present))).mean()
            training.backward(loss + boundary)
        training.update(optimizer)
        return {"segmentation": segmentation, "restyled": loss, "boundary": boundary}

    def _averaged(self) -> list[Tensor]:
        """The weights, and batch norm's running statistics."""
        return [tensor for tensor in self.state_dict(keep_vars=True).values() if tensor.is_floating_point()]

    def _end_round(self, site_sizes: list[int]) -> None:
        for tensor, *values in zip(self._averaged(), *self.copies, strict=True):
            average = tensor.detach().zero_()
            for size, value in zip(site_sizes, values, strict=True):
                average.add_(value, alpha=size / sum(site_sizes))
        self.copies = []
