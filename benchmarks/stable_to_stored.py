"""Prints the seconds from Orthanc's announcing a stable study until `dgseg serve` has stored all of its results.

    python benchmarks/stable_to_stored.py STUDY SCRATCH

Orthanc listens on every interface, so this starts itself again in a network namespace that has only loopback.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO

from pydicom import dcmread

from common.deploy.service.orthanc import Orthanc

STUDIES = 6
URL = "http://127.0.0.1:8042"


@contextmanager
def running(command: list[str | Path], ready: str) -> Iterator[IO[str]]:
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            read_until(process.stderr, ready)
            yield process.stderr
        finally:
            process.kill()


def read_until(log: IO[str], words: str) -> None:
    for line in log:
        if words in line:
            return
        if " ERROR " in line or "no bundle suits" in line:
            sys.exit(line)
    sys.exit(f"The program ended before it said {words!r}.")


def time_one(study: Path, patient: str, log: IO[str]) -> float:
    orthanc = Orthanc(URL)
    for file in sorted(path for path in study.rglob("*") if path.is_file()):
        image, content = dcmread(file), BytesIO()
        image.PatientID = patient
        image.save_as(content)
        stored = json.loads(orthanc.request("POST", "/instances", content.getvalue()))
    while not orthanc.get(f"/studies/{stored['ParentStudy']}")["IsStable"]:
        time.sleep(0.01)
    started = time.perf_counter()
    read_until(log, "object(s) in Orthanc")
    return time.perf_counter() - started


def main(study: Path, scratch: Path) -> None:
    (scratch / "orthanc.json").write_text(json.dumps({"StorageDirectory": "orthanc", "StableAge": 1}))
    (scratch / "dgseg.toml").write_text(f'orthanc = "{URL}"\nbundles = ["prostate_mri"]\nrecord = "record"\n')
    dgseg = Path(sys.executable).with_name("dgseg")
    with (
        running(["Orthanc", scratch / "orthanc.json"], "Orthanc has started"),
        running([dgseg, "serve", scratch / "dgseg.toml"], "Following Orthanc") as log,
    ):
        print(*(f"{time_one(study, str(number), log):.3f}" for number in range(STUDIES)))


if __name__ == "__main__":
    if "IN_OWN_NETWORK" not in os.environ:
        script = 'ip link set lo up && IN_OWN_NETWORK=1 PATH="$PATH:/usr/sbin" exec "$@"'
        os.execvp(
            "unshare", ["unshare", "--net", "--map-root-user", "sh", "-c", script, "sh", sys.executable, *sys.argv]
        )
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
