"""What segmenting, validating and scoring share."""

from collections.abc import Sequence
from typing import Any

from ignite.engine import Engine, Events
from monai import engines
from tqdm import tqdm

from common.engines.prediction.predictor import Predictor
from common.engines.progress_bar import progress_bar


class CaseEngine(engines.Evaluator):
    """A MONAI evaluator over whole cases, one at a time. A subclass turns each into rows of a table."""

    def __init__(
        self,
        predictor: Predictor,
        cases: Sequence[Any],
        val_handlers: Sequence[Any] = (),
        title: str | None = None,
    ) -> None:
        super().__init__(predictor.hardware.device, cases, decollate=False)
        self.predictor = predictor
        self.cases = cases
        self.rows: list[dict[str, Any]] = []
        self._title = title
        self.add_event_handler(Events.EPOCH_COMPLETED, self.conclude)
        self._register_handlers(val_handlers)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.predictor.require_weights()
        self.rows = []
        if total := self.state.epoch_length:
            with progress_bar(self._title, total, "case") if self._title else tqdm(disable=True) as self._bar:
                super().run(global_epoch)

    def process(self, case: Any) -> list[dict[str, Any]]:
        raise NotImplementedError

    def conclude(self) -> None:
        raise NotImplementedError

    def _iteration(self, engine: Engine, batchdata: Any) -> dict[str, Any]:
        rows = self.process(batchdata)
        self.rows += rows
        self._bar.update()
        return {"rows": rows}
