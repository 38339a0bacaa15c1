"""Training our methods in full under MONAI's own trainer."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import torch
from ignite.engine import Events
from monai.data import DataLoader
from monai.engines import SupervisedTrainer
from torch import Tensor

from common.engines.training.schedule import phase_starts
from common.errors import DgsegError
from common.losses.stock import as_criterion
from common.methods.base import Batch, Method, Training
from common.transforms.grids import plain


class MethodHandler:
    """Gives a ``SupervisedTrainer`` the losses and phases of its network's method, such as SRW's whitening.

    The trainer's ``loss_function`` becomes the segmentation loss at each scale. Its ``inferer`` is not used.

    Args:
        sites: the names that the data's ``site_key`` holds, in order. With none, it holds numbers from 0.

    Attributes:
        terms: the named terms of the last step's loss.

    Example:
        ``SupervisedTrainer(..., network=build_network("srw", backbone, 2, 1), train_handlers=[MethodHandler()])``
    """

    def __init__(self, sites: Sequence[str] = (), *, site_key: str = "site") -> None:
        self.sites = list(sites)
        self.site_key = site_key
        self.terms: dict[str, Tensor] = {}

    def attach(self, engine: SupervisedTrainer) -> None:
        self.engine = engine
        # The trainer attaches its handlers before it has its network and its loss.
        engine.add_event_handler(Events.STARTED, self._take_over)
        engine.add_event_handler(Events.ITERATION_STARTED, self._start_phases)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._after_last_epoch)

    @property
    def step_number(self) -> int:
        return self.engine.state.iteration - 1

    @property
    def batch_sites(self) -> list[int]:
        return self._last_sites.tolist()

    @property
    def in_colour(self) -> bool:
        images = self._prepared(self.engine.state.batch)["image"]
        return images.dim() == 4 and images.shape[1] == 3 and bool(images.min() >= 0)

    def autocast(self) -> AbstractContextManager[Any]:
        return (
            torch.autocast("cuda", **self.engine.amp_kwargs)
            if self.engine.amp
            else torch.autocast("cpu", enabled=False)
        )

    def source_batches(self, count: int, draw: int) -> Iterator[Batch]:
        given = cast(DataLoader, self.engine.data_loader)
        loader = DataLoader(given.dataset, batch_size=given.batch_size, shuffle=True, collate_fn=given.collate_fn)
        endless = itertools.chain.from_iterable(itertools.repeat(loader))
        return map(self._prepared, itertools.islice(endless, math.ceil(count / (given.batch_size or 1))))

    def _take_over(self) -> None:
        engine, network = self.engine, self.engine.network
        if not isinstance(network, Method) or type(network).train_step is not Method.train_step:
            raise DgsegError(
                f"MethodHandler cannot train a {type(network).__name__}. It takes a network of "
                "common.methods.build_network whose method makes one pass a step, not wrapped for several devices."
            )
        self.network = network
        steps = engine.state.max_epochs * engine.state.epoch_length
        self.phase_starts = phase_starts(network.phases(), steps)
        if steps <= len(self.phase_starts):
            raise DgsegError(f"{type(network).__name__} needs a step for each of its phases. Train for longer.")
        if engine.loss_function != self._total:
            self.criterion = as_criterion(engine.loss_function)
            engine.inferer, engine.loss_function = cast(Any, self._forward), self._total

    def _start_phases(self) -> None:
        if self.step_number == 0:
            self.network.before_training(cast(Training, self))
        for name, start in self.phase_starts.items():
            if self.step_number == start:
                self.network.start_phase(name, cast(Training, self))

    def _after_last_epoch(self) -> None:
        if self.engine.state.epoch == self.engine.state.max_epochs:
            self.network.before_validation(cast(Training, self))

    def _prepared(self, data: Mapping[str, Any]) -> Batch:
        engine = self.engine
        images, labels = engine.prepare_batch(data, engine.state.device, engine.non_blocking, **engine.to_kwargs)[:2]
        if labels.shape[1] != 1:
            raise DgsegError(f"The labels have {labels.shape[1]} channels. Give class numbers in one, not one-hot.")
        return {
            "image": plain(images),
            "label": plain(labels),
            "site": self._sites(data, len(images)).to(images.device),
        }

    def _sites(self, data: Mapping[str, Any], count: int) -> Tensor:
        if self.site_key in data:
            given = data[self.site_key]
            if isinstance(given, Tensor):
                return plain(given).long()
            if set(given) <= set(self.sites):
                return torch.tensor([self.sites.index(name) for name in given])
        if self.network.num_sites > 1:
            raise DgsegError(
                f"The network is for {self.network.num_sites} sites, so each case needs {self.site_key!r}: a number "
                "from 0, or one of the names that MethodHandler is given as its sites."
            )
        return torch.zeros(count, dtype=torch.long)

    def _forward(self, *_: Any, **__: Any) -> Tensor:
        """The step's logits, from the one pass that also gives every term of the loss."""
        seen = []

        def criterion(logits: Tensor | Sequence[Tensor], label: Tensor) -> Tensor:
            seen.append(logits if isinstance(logits, Tensor) else logits[0])
            return self.criterion(logits, label)

        batch = self.network.augment(self._prepared(self.engine.state.batch), self.in_colour)
        self._last_sites = batch["site"]
        self.terms = self.network.losses(batch, criterion)
        return seen[0]

    def _total(self, logits: Tensor, label: Tensor) -> Tensor:
        return torch.stack(list(self.terms.values())).sum()
