"""Making a benchmark's runs: one process a device, which imports torch once and takes run after run."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait

from ignite.engine import Events
from monai.bundle import ConfigParser
from tqdm import tqdm

from common.engines.prediction.scoring import Evaluator
from common.entry_points import set_up_command
from common.errors import DgsegError, unwrapped
from common.evaluation.analysis import score_validation_cases, write_analysis
from common.evaluation.recipe import Recipe
from common.evaluation.run import Run
from common.io.files import atomic_path, writing
from common.store.weights import load_weights

_LOG = "console.log"
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"


def execute(runs: Sequence[Run], recipe: Recipe, devices: Sequence[str]) -> list[str]:
    """Train, score and analyse each run. Returns a line for each that failed; the others go on."""
    waiting, failures, ended, started = deque(runs), [], 0, time.monotonic()
    workers = [_Worker(recipe, device) for device in devices[: len(runs)]]
    try:
        # No smoothing, as methods differ in speed and scoring takes no steps.
        with tqdm(total=len(runs), bar_format=_BAR, smoothing=0, miniters=0, leave=False, disable=None) as bar:
            while ended < len(runs):
                for worker in workers:
                    if waiting and worker.run is None:
                        worker.begin(waiting.popleft())
                busy = {worker.pipe: worker for worker in workers if worker.run}
                bar.set_postfix_str("; ".join(str(worker.run) for worker in busy.values()), refresh=False)
                ready = wait(list(busy))
                for worker in (worker for pipe, worker in busy.items() if pipe in ready):
                    run, failure = worker.run, worker.listen()
                    ended += worker.run is None
                    done = ended + sum(each.progress for each in workers)
                    bar.update(done - bar.n)
                    if worker.run is None:
                        left = tqdm.format_interval((time.monotonic() - started) * (len(runs) / done - 1))
                        tqdm.write(f"[{ended}/{len(runs)}, {left} left] {run}: {failure or 'done'}", sys.stderr)
                        failures += [f"{run}: {failure}"] if failure else []
    finally:
        for worker in workers:
            worker.stop()
    return failures


class _Worker:
    """A process, replaced if it dies. It sends the share of steps done, then what went wrong, or empty text."""

    def __init__(self, recipe: Recipe, device: str) -> None:
        self.recipe = recipe
        self.device = device
        self.run: Run | None = None
        self.progress = 0.0
        self._start()

    def begin(self, run: Run) -> None:
        if not self._process.is_alive():
            self._start()
        self.run = run
        self.pipe.send(run)

    def listen(self) -> str:
        assert self.run
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code, log = self._process.exitcode or 0, self.run.folder / _LOG
            lines = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
            cause = f"was killed by signal {-code}, perhaps for lack of memory" if code < 0 else "crashed"
            message = f"Its process {cause}{f' ({lines[-1][-300:]})' if lines and code > 0 else ''}. See {log}."
        if isinstance(message, float):
            self.progress = message
            return ""
        self.run, self.progress = None, 0.0
        return message

    def stop(self) -> None:
        # Whatever it was writing is either whole or absent.
        self._process.terminate()
        self._process.join()
        self.pipe.close()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self.pipe, its_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(its_end, self.recipe, self.device))
        self._process.start()
        its_end.close()


def _serve(pipe: Connection, recipe: Recipe, device: str) -> None:
    """Ends with the benchmark's own process, as the pipe then breaks."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a terminated process would leak.
    set_up_command()
    while True:
        run = pipe.recv()
        try:
            with unwrapped():
                _make(run, recipe, device, pipe)
        except DgsegError as error:
            pipe.send(str(error).replace("--output_dir", "-o"))
        else:
            pipe.send("")
        gc.collect()  # Engines and their handlers hold each other, and so the cached cases.


def _make(run: Run, recipe: Recipe, device: str, pipe: Connection) -> None:
    with writing(run.folder):
        run.folder.mkdir(parents=True, exist_ok=True)
        with (run.folder / _LOG).open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
    config = run.open(recipe, device)
    evaluator = config.get_parsed_content("test#evaluator")
    evaluator.masks |= run.keeps_masks
    if run.is_analysed:
        config.get_parsed_content("training")  # It only adds the masks.
    else:
        _train(run, config, evaluator, pipe)


def _train(run: Run, config: ConfigParser, evaluator: Evaluator, pipe: Connection) -> None:
    with writing(run.folder):
        run.analysis.unlink(missing_ok=True)
    if run.code:
        with atomic_path(run.code_record) as temporary:
            temporary.write_text(run.code)
    trainer = config.get_parsed_content("train#trainer")
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: pipe.send(trainer.state.iteration / trainer.max_steps)
    )
    config.get_parsed_content("training")
    load_weights(trainer.network, run.folder / "bundle")
    score_validation_cases(run, config.get_parsed_content("split"), evaluator)
    write_analysis(run, config)
