"""`dgseg serve` beside a new process for each study."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from timing import DATA, DGSEG, Row, whole_process


def serve(folder: Path) -> Iterator[Row]:
    study = DATA / "dicom" / "prostate_oblique"
    command = [sys.executable, Path(__file__).with_name("stable_to_stored.py"), study, folder]
    first, *later = map(float, subprocess.check_output(command).split())
    alone, _ = whole_process(DGSEG, "predict", "prostate_mri", study, "-o", folder / "out")
    yield Row("`dgseg serve`, a prostate study from stable to stored", median(later), "`dgseg predict`", alone)
    yield Row("The same, the first study after a start", first, "`dgseg predict`", alone)
