"""Checkpoints from which a killed run resumes exactly, and the choice of the weights to keep."""

import logging
import time
from pathlib import Path
from typing import Any

from ignite.engine import Events

from common.engines import processes
from common.engines.training.trainer import Trainer
from common.errors import DgsegError
from common.store.weights import load_tensors, save_tensors

logger = logging.getLogger(__name__)

_MOST_TIME_WRITING = 0.05


class Checkpoints:
    """Resumes from ``path`` if it exists, saves there as training goes, and ends on the chosen weights.

    Attach it after the validation handler, whose score it reads.

    Args:
        keep: ``best`` ends on the weights with the highest validation Dice, or on the last if there is no
            validation; ``last`` always on the last.
        seconds: the time between checkpoints; longer only where writing would take over 5% of the run.

    Example:
        ``Trainer(..., train_handlers=[Checkpoints("RUN/checkpoint.pt", keep="last")])``
    """

    def __init__(self, path: str | Path, validator: Any = None, *, keep: str = "best", seconds: float = 30) -> None:
        if keep not in ("best", "last"):
            raise DgsegError(f"keep is {keep!r}. Use 'best' or 'last'.")
        self.path = Path(path)
        self.validator = validator
        self.keep = keep
        self.seconds = seconds
        self.best: dict[str, Any] = {}
        self._due = time.monotonic() + seconds

    def attach(self, trainer: Trainer) -> None:
        self.trainer = trainer
        # Other machines need not see the file.
        is_found = processes.is_first() and self.path.exists()
        if checkpoint := processes.from_first(load_tensors(self.path) if is_found else None):
            if "phases" not in checkpoint["trainer"]:
                raise DgsegError(
                    f"{self.path} was left unfinished by dgseg 0.1.0. Finish the run with that release or with 0.2.0, "
                    "or train again into a new --output_dir."
                )
            trainer.restore(checkpoint["trainer"])
            self.best = checkpoint["best"]
        trainer.add_event_handler(Events.STARTED, self._announce)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._after_epoch)
        trainer.add_event_handler(Events.COMPLETED, self._take_chosen_weights)

    def _announce(self) -> None:
        if step := self.trainer.state.iteration:
            logger.info(f"Resuming from step {step}.")

    def _after_step(self) -> None:
        step = self.trainer.state.iteration
        # At an epoch's end, a checkpoint waits for validation, which a resumed run would otherwise skip.
        if step % self.trainer.state.epoch_length and step < self.trainer.max_steps and time.monotonic() >= self._due:
            self._save()

    def _after_epoch(self) -> None:
        state, network = self.trainer.state, self.trainer.network
        # Taken away, so that an epoch with no validation cannot inherit the last one's score.
        dice = self.validator.state.metrics.pop("validation_dice", None) if self.validator else None
        # Weights from before the last phase are not yet the method's.
        last_phase = max(self.trainer.phase_starts.values(), default=0)
        eligible = self.keep == "best" and state.iteration > last_phase
        if eligible and dice is not None and dice >= self.best.get("dice", 0):
            weights = {key: value.cpu().clone() for key, value in network.state_dict().items()}
            self.best = {"dice": dice, "step": state.iteration, "network": weights}
        if state.iteration == self.trainer.max_steps or time.monotonic() >= self._due:
            self._save()

    def _save(self) -> None:
        if not processes.is_first():
            return
        started = time.monotonic()
        self.trainer.check_weights()
        save_tensors({"trainer": self.trainer.snapshot(), "best": self.best}, self.path)
        now = time.monotonic()
        wait = max(self.seconds, (now - started) / _MOST_TIME_WRITING) if self.seconds else 0
        self._due = now + wait

    def _take_chosen_weights(self) -> None:
        if self.best:
            logger.info(f"Keeping the weights of step {self.best['step']}: validation Dice {self.best['dice']:.3f}.")
            self.trainer.network.load_state_dict(self.best["network"])
