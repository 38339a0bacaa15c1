"""The one trainer. It owns precision, randomness, the schedule and distribution, and knows no method by name."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai import engines
from monai.networks import eval_mode
from torch import Tensor, nn
from torch.optim import Optimizer

from common.arguments import as_count
from common.data import PatchSampler
from common.engines import processes
from common.engines.hardware import Hardware
from common.engines.settings import USUAL_EPOCHS
from common.engines.training.schedule import phase_starts
from common.errors import DgsegError
from common.losses.stock import as_criterion
from common.methods.base import Batch, Criterion, Method
from common.transforms.augmentation import for_batches
from common.transforms.transfer import upload

logger = logging.getLogger(__name__)

# Separate streams of random numbers, so that a method's own draws never change the batches.
_BATCHES, _PHASES, _SOURCE_IMAGES = range(3)
_STEPS_BETWEEN_LOSS_CHECKS = 10
_STEPS_WORTH_VALIDATING = 50


def seed_weights(seed: int) -> None:
    """Make the initial weights of the networks that are built next depend on ``seed`` alone."""
    torch.manual_seed(as_count(seed, "seed", least=0))


class Trainer(engines.Trainer):
    """Trains a :class:`Method` for ``max_steps``. Each step depends only on the seed and its number.

    Each of several processes draws its own batch. Gradients and running statistics are averaged at every update:
    some methods run the network several times a step or swap its weights, which DistributedDataParallel forbids.

    Args:
        optimizer: makes an optimiser from parameters, such as a ``_target_`` in ``callable`` mode.
        schedule: the factor on the learning rate, from the step and ``max_steps``.
        augmentation: dictionary transforms. Ours get the whole batch, and MONAI's one sample at a time.
        loss_function: ours, or one of MONAI's or torch's, which is then applied at each scale.
        max_epochs: the run is cut into this many equal parts, and handlers validate after each. None is
            four, or fewer in a run so short that validating would be most of it.
        encoder_rate: a factor on the learning rate of the backbone's pretrained layers.
        max_gradient_norm: gradients are clipped to this, unless it is None.

    Attributes:
        phases: those of the method's phases that have begun.
        seconds: the time spent in training steps, without loading or validation, over all resumptions.

    Example:
        ``Trainer(network, sampler, augmentation=chain, loss_function=loss, optimizer=AdamW, ...).run()``
    """

    def __init__(
        self,
        network: Method,
        sampler: PatchSampler,
        *,
        augmentation: Callable[[Batch], Batch],
        loss_function: Criterion,
        optimizer: Callable[[Iterable[Any]], Optimizer],
        schedule: Callable[[int, int], float],
        max_steps: int,
        max_epochs: int | None = 1,
        hardware: Hardware | None = None,
        seed: int = 0,
        encoder_rate: float = 1.0,
        max_gradient_norm: float | None = None,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        self.network = network
        self.sampler = sampler
        sampler.balance_sites = sampler.balance_sites or network.balances_sites
        self.augmentation = for_batches(augmentation)
        self.loss_function = as_criterion(loss_function)
        self.schedule = schedule
        self.max_steps = as_count(max_steps, "max_steps")
        self.hardware = hardware or Hardware()
        self.seed = as_count(seed, "seed", least=0)
        self.max_gradient_norm = max_gradient_norm
        self.phase_starts = phase_starts(network.phases(), self.max_steps)
        self.phases: list[str] = []
        self.seconds = 0.0
        self.batch_sites: list[int] = []
        if len(sampler.patch_size) != network.backbone.spatial_dims:
            raise DgsegError(
                f"The backbone is {network.backbone.spatial_dims}D, but patch_size is {sampler.patch_size.tolist()}. "
                "Change its spatial_dims, or --patch_size."
            )
        self.hardware.place(network)
        self._avoid_shallow_bfloat16()
        state = network.state_dict(keep_vars=True).values()
        self._buffers = [tensor for tensor in state if not isinstance(tensor, nn.Parameter)]
        self._statistics = [tensor for tensor in self._buffers if tensor.is_floating_point()]
        self.optimizers = network.create_optimizers(
            lambda parameters: self._create_optimizer(optimizer, parameters, encoder_rate)
        )
        self.gradient_scaler = torch.GradScaler(self.hardware.device.type, enabled=self.hardware.dtype == torch.float16)
        if max_epochs is None:
            max_epochs = min(USUAL_EPOCHS, math.ceil(self.max_steps / _STEPS_WORTH_VALIDATING))
        epoch_length = math.ceil(self.max_steps / as_count(max_epochs, "max_epochs"))
        super().__init__(
            device=self.hardware.device,
            max_epochs=math.ceil(self.max_steps / epoch_length),
            data_loader=self._batches(),
            epoch_length=epoch_length,
            decollate=False,
        )
        self.add_event_handler(Events.ITERATION_COMPLETED(every=_STEPS_BETWEEN_LOSS_CHECKS), self._check_loss)
        # After the check, which waits for a GPU to catch up, and before the handlers.
        self.add_event_handler(Events.ITERATION_COMPLETED, self._count_time)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._in_first_process, network.before_validation)
        self.add_event_handler(Events.EPOCH_COMPLETED, self.check_weights)
        self._register_handlers(train_handlers)
        self.add_event_handler(Events.ITERATION_COMPLETED(once=self.max_steps), Engine.terminate_epoch)

    def run(self) -> None:  # type: ignore[override]
        self.check_needs()
        self._check_phases(self.state.iteration)
        processes.copy_from_first(list(self.network.state_dict().values()))
        sites = self.sampler.dataset.sites
        together = f" in each of {processes.count()} processes" if processes.count() > 1 else ""
        logger.info(
            f"Training {type(self.network).__name__} for {self.max_steps} steps on {self.hardware}{together}, "
            f"with {len(self.sampler.dataset)} cases of {', '.join(sites)}."
        )
        if notice := self.network.notice():
            logger.info(notice)
        if self.state.iteration < self.max_steps:
            super().run()
        else:
            # Ignite would start a finished run again from its first step.
            self.fire_event(Events.STARTED)
            self.fire_event(Events.COMPLETED)
        self._check_phases(self.max_steps)

    @property
    def step_number(self) -> int:
        return self.state.iteration - 1

    @property
    def site_sizes(self) -> list[int]:
        return np.bincount(self.sampler.dataset.site_of).tolist()

    @cached_property
    def in_colour(self) -> bool:
        image = self.sampler.dataset[0]["image"]
        return image.ndim == 3 and image.min() >= 0

    def autocast(self) -> AbstractContextManager[Any]:
        return self.hardware.autocast()

    def backward_and_step(self, loss: Tensor, optimizer: Optimizer) -> None:
        self.backward(loss)
        self.update(optimizer)

    def backward(self, loss: Tensor) -> None:
        self.gradient_scaler.scale(loss).backward()

    def gradient(self, parameter: Tensor) -> Tensor | None:
        if parameter.grad is None or not self.gradient_scaler.is_enabled():
            return parameter.grad
        # After an overflow the scaler skips this update, but the step's loss must stay finite.
        return (parameter.grad / self.gradient_scaler.scale(parameter.new_ones(()))).nan_to_num(0, 0, 0)

    def update(self, optimizer: Optimizer) -> None:
        gradients = [parameter.grad for parameter in self.network.parameters() if parameter.grad is not None]
        processes.average(gradients + self._statistics)
        if self.max_gradient_norm is not None:
            self.gradient_scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm)
        self.gradient_scaler.step(optimizer)
        self.gradient_scaler.update()
        self.network.zero_grad()

    def source_batches(self, count: int, draw: int) -> Iterator[Batch]:
        random = self._seed(_SOURCE_IMAGES, draw)
        for _ in range(math.ceil(count / self.sampler.batch_size)):
            yield self._to_device(self.sampler.draw(random, with_margin=False))

    def batch(self, step: int) -> Batch:
        """The augmented batch of this step. It also seeds the dropout that follows."""
        drawn = self.sampler.draw(self._seed(_BATCHES, step))
        self.batch_sites = drawn["site"].tolist()
        batch = self.sampler.without_margin(self.augmentation(self._to_device(drawn)))
        self._check_batch(batch["image"])
        batch = self.network.augment(batch, self.in_colour)
        return batch | {"image": self.hardware.lay_out(batch["image"])}

    def check_weights(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.network.state_dict().values()):
            raise self._divergence("weights are")

    def snapshot(self) -> dict[str, Any]:
        """All that a resumed run needs. Random state and learning rate follow from the step."""
        return {
            "step": self.state.iteration,
            "phases": list(self.phases),
            "seconds": self.seconds,
            "network": self.network.state_dict(),
            "method": self.network.training_state(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "gradient_scaler": self.gradient_scaler.state_dict(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.network.load_state_dict(snapshot["network"])
        self.network.load_training_state(snapshot["method"])
        for optimizer, state in zip(self.optimizers, snapshot["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        if snapshot["gradient_scaler"]:
            self.gradient_scaler.load_state_dict(snapshot["gradient_scaler"])
        self.state.iteration = step = snapshot["step"]
        self.state.epoch = step // self.state.epoch_length
        self.phases = list(snapshot["phases"])
        self.seconds = snapshot["seconds"]

    def check_needs(self) -> None:
        network, sites = self.network, self.sampler.dataset.sites
        name = type(network).__name__
        if len(sites) < network.fewest_sites:
            raise DgsegError(
                f"{name} needs {network.fewest_sites} or more source sites, and this run has {len(sites)}. "
                "Train on more sites, or choose another --method."
            )
        if self.sampler.batch_size < network.smallest_batch():
            raise DgsegError(
                f"With this backbone and {len(sites)} source sites, {name} needs a --batch_size of "
                f"{network.smallest_batch()} or more, not {self.sampler.batch_size}."
            )
        if processes.count() > 1 and network.balances_sites and self.sampler.batch_size < len(sites):
            raise DgsegError(
                f"In several processes, {name} needs every site in every batch. Pass a --batch_size of {len(sites)} "
                "or more."
            )
        if self.max_steps <= len(self.phase_starts):
            raise DgsegError(
                f"{name} trains in {len(self.phase_starts) + 1} phases, and each needs a step. Pass a --max_steps of "
                f"{len(self.phase_starts) + 1} or more, not {self.max_steps}."
            )

    def _check_batch(self, images: Tensor) -> None:
        taken = self.network.backbone.in_channels
        if images.shape[1] != taken:
            raise DgsegError(
                f"The backbone takes {taken} channels, but the samples have {images.shape[1]}. Change "
                "--network_def#backbone#in_channels."
            )

    def _in_first_process(self, prepare: Callable[["Trainer"], None]) -> None:
        """Let the method change its weights outside a step, and give every process the result."""
        if processes.is_first():
            prepare(self)
        processes.copy_from_first(list(self.network.state_dict().values()))

    def _phases_before(self, step: int) -> list[str]:
        return [name for name, start in self.phase_starts.items() if start < step]

    def _check_phases(self, step: int) -> None:
        if missed := [name for name in self._phases_before(step) if name not in self.phases]:
            raise DgsegError(
                f"The {missed[0]} phase, due at step {self.phase_starts[missed[0]]}, never began, so these weights "
                f"are not {type(self.network).__name__}'s. Train again into a new --output_dir."
            )

    def _avoid_shallow_bfloat16(self) -> None:
        """On a CPU, torch's bfloat16 3D convolution gives wrong gradients where the features are two deep."""
        backbone, hardware = self.network.backbone, self.hardware
        if backbone.spatial_dims == 3 and hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16:
            with eval_mode(self.network):
                encoded = backbone.encode(torch.zeros(1, backbone.in_channels, *self.sampler.patch_size))
            if any(features.shape[2] == 2 for features in encoded):
                hardware.dtype = torch.float32

    def _create_optimizer(
        self,
        create: Callable[[Iterable[Any]], Optimizer],
        parameters: Iterable[nn.Parameter],
        encoder_rate: float,
    ) -> Optimizer:
        pretrained = set(self.network.pretrained_parameters)
        groups: dict[float, list[nn.Parameter]] = {}
        for parameter in parameters:
            groups.setdefault(encoder_rate if parameter in pretrained else 1.0, []).append(parameter)
        optimizer = create([{"params": members} for members in groups.values()])
        for group, factor in zip(optimizer.param_groups, groups, strict=True):
            group["initial_lr"] = factor * group["lr"]
        return optimizer

    def _seed(self, stream: int, number: int) -> np.random.Generator:
        random = np.random.default_rng([self.seed, self.state.rank, stream, number])
        torch.manual_seed(random.integers(2**63))
        return random

    def _to_device(self, arrays: dict[str, np.ndarray]) -> Batch:
        batch = {key: upload(torch.from_numpy(array), self.hardware.device) for key, array in arrays.items()}
        return batch | {"image": batch["image"].float()}

    def _batches(self) -> Iterator[Batch]:
        # The body first runs after any restore, so it starts from the restored step.
        self.sampler.dataset[0]  # Loads every case, which is no part of a step's time.
        for step in itertools.count(self.state.iteration):
            self._step_began = time.perf_counter()
            if step == 0:
                self._in_first_process(self.network.before_training)
            for number, (name, start) in enumerate(self.phase_starts.items()):
                if step == start:
                    logger.info(f"Step {step}: starting the {name} phase.")
                    self._seed(_PHASES, number)
                    self.network.start_phase(name, self)
                    processes.copy_from_first(self._buffers)
                    self.phases.append(name)
            yield self.batch(step)

    def _iteration(self, engine: Engine, batchdata: Batch) -> list[dict[str, Tensor]]:  # type: ignore[override]
        factor = self.schedule(self.step_number, self.max_steps)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = factor * group["initial_lr"]
        if not self.network.training:
            self.network.train()
        terms = {name: term.detach() for name, term in self.network.train_step(batchdata, self).items()}
        # A list, as in MONAI's own trainers, since that is what its handlers read the loss from.
        return [{"loss": torch.stack(list(terms.values())).sum(), **terms}]

    def _count_time(self) -> None:
        self.seconds += time.perf_counter() - self._step_began

    def _check_loss(self) -> None:
        if not self.state.output[0]["loss"].isfinite():
            raise self._divergence("loss is")

    def _divergence(self, what: str) -> DgsegError:
        return DgsegError(
            f"Training stopped at step {self.state.iteration}: the {what} no longer finite. The last good "
            "checkpoint is kept. Train into a new --output_dir with a lower --learning_rate or --precision float32."
        )
