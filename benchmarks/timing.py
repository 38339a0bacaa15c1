"""What the parts of the speed benchmark share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from monai.bundle import ConfigParser

from common.store.catalogue import find_bundle

DATA = Path(os.environ.get("DGSEG_DATA", ""))
DATA_SETS = {
    "prostate_mri": "prostate",
    "covid19_ct": "covid19",
    "fundus_cup_disc": "fundus",
    "polyp": "polyp",
    "barrett": "barrett",
}
UNSEEN = DATA / "prostate" / "HK"
DGSEG = "from common.cli import main; raise SystemExit(main())"


class Row(NamedTuple):
    """One line of the table. Less is better on both sides."""

    work: str
    ours: float
    peer: str
    theirs: float
    unit: str = "s"

    def __str__(self) -> str:
        ours, theirs = (f"{value:.3g} {self.unit}" for value in (self.ours, self.theirs))
        return f"| {self.work} | {ours} | {self.peer} | {theirs} | {self.theirs / self.ours:.2f} |"


def training_config(bundle: str, output: Path, *overlays: str, **settings: Any) -> ConfigParser:
    root = find_bundle(bundle)
    parser = ConfigParser()
    parser.read_config([root / "configs" / name for name in ("train.json", *overlays)])
    parser.update({"bundle_root": str(root), "dataset_dir": DATA / DATA_SETS[bundle], "output_dir": output, **settings})
    return parser


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def step_seconds(configs: Sequence[ConfigParser], steps: int) -> list[float]:
    """Each config's median training step, with making its batch, after one to warm up. They take turns."""
    trainers = [config.get_parsed_content("train#trainer") for config in configs]

    def step(trainer: Any, number: int) -> None:
        trainer.network.train_step(trainer.batch(number), trainer)

    times = [[seconds(step, trainer, number) for trainer in trainers] for number in range(steps + 1)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def whole_process(script: str, *arguments: Any) -> tuple[float, float]:
    """The seconds and peak gigabytes of a new Python that runs ``script``."""
    # The child reports its own peak: the one that wait4 gives includes this process's.
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", f"{report}; {script}", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started, int(done.stdout.split(b"VmHWM:")[1].split()[0]) * 1024 / 1e9
