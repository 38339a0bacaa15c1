"""Showing how training goes: in the terminal and in TensorBoard."""

from pathlib import Path
from typing import Any

from ignite.engine import Events

from common.engines import processes
from common.engines.progress_bar import progress_bar
from common.engines.training.trainer import Trainer


class Progress:
    """A progress bar, and TensorBoard curves of each loss term, the learning rate and validation Dice.

    Unlike MONAI's handler it writes nothing until training starts, and on a resumed run it drops the
    steps that were lost.

    Example:
        ``Trainer(..., train_handlers=[Progress("RUN/tensorboard")])``
    """

    def __init__(self, log_dir: str | Path, validator: Any = None, every: int = 10) -> None:
        self.log_dir = log_dir
        self.validator = validator
        self.every = every

    def attach(self, trainer: Trainer) -> None:
        if not processes.is_first():
            return
        trainer.add_event_handler(Events.STARTED, self._open)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._after_epoch)
        trainer.add_event_handler(Events.COMPLETED, self._close)

    def _open(self, trainer: Trainer) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._curves = SummaryWriter(str(self.log_dir), purge_step=trainer.state.iteration + 1)
        self._bar = progress_bar("Training", trainer.max_steps, "step", trainer.state.iteration)

    def _after_step(self, trainer: Trainer) -> None:
        step, terms = trainer.state.iteration, trainer.state.output[0]
        if step % self.every == 0 or step == trainer.max_steps:
            for name, value in terms.items():
                self._curves.add_scalar(f"train/{name}", float(value), step)
            self._curves.add_scalar("train/learning_rate", trainer.optimizers[0].param_groups[-1]["lr"], step)
            self._bar.set_postfix(loss=f"{float(terms['loss']):.3f}", refresh=False)
        self._bar.update()

    def _after_epoch(self, trainer: Trainer) -> None:
        for name, value in (self.validator.state.metrics if self.validator else {}).items():
            self._curves.add_scalar(name, value, trainer.state.iteration)

    def _close(self) -> None:
        self._bar.close()
        self._curves.close()
