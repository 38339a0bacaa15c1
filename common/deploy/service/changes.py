"""Following Orthanc's change log, to learn which studies to look at."""

import json
import time
from pathlib import Path
from typing import Any

from common.deploy.service.orthanc import Orthanc
from common.io.files import atomic_path, reading

_PAGE = 1000
_SAVING_SECONDS = 5
# Orthanc never announces a study that was still arriving when it stopped. So each that grows is also asked about.
RECHECK_SECONDS = 10


class Changes:
    """The place in the log, and the studies before it that are not finished.

    Both are saved together. What happened since is read again after a restart, which does no harm.
    """

    def __init__(self, orthanc: Orthanc, path: Path) -> None:
        self._orthanc = orthanc
        self._path = path
        self._saved: dict[str, Any] = {"last": None, "studies": []}
        if path.exists():
            with reading(path, "the service's place in the change log"):
                self._saved = json.loads(path.read_bytes())
        self._last = self._saved["last"]
        self._stable: dict[str, None] = dict.fromkeys(self._saved["studies"])
        self._postponed: dict[str, float] = {}
        self._next_save = 0.0

    def __len__(self) -> int:
        return len(self._stable) + len(self._postponed)

    @property
    def place(self) -> int:
        """The number of the last change that was read."""
        return self._last["Seq"] if self._last else 0

    def follow(self) -> None:
        """Read the log to its end."""
        while True:
            # The last change is read again, to see that this is still the same log.
            seen = self.place
            page = self._orthanc.get(f"/changes?since={max(seen - 1, 0)}&limit={_PAGE}")
            again = [change for change in page["Changes"] if change["Seq"] == seen]
            if page["Last"] < seen or (again and _key(again[0]) != self._last):
                self._last = None  # Orthanc has a new database.
                continue
            self._note([change for change in page["Changes"] if change["Seq"] > seen])
            if page["Done"]:
                break
        if time.monotonic() >= self._next_save:
            self.save()

    def next_study(self) -> str | None:
        """Those that have just become stable go before those that are tried again."""
        for study in self._stable:
            return study
        now = time.monotonic()
        return next((study for study, due in self._postponed.items() if due <= now), None)

    def finish(self, study: str) -> None:
        self._stable.pop(study, None)
        self._postponed.pop(study, None)

    def postpone(self, study: str, seconds: float) -> None:
        self.finish(study)
        self._postponed[study] = time.monotonic() + seconds

    def save(self) -> None:
        state = {"last": self._last, "studies": [*self._stable, *self._postponed]}
        if state != self._saved:
            with atomic_path(self._path) as draft:
                draft.write_text(json.dumps(state))
        self._saved, self._next_save = state, time.monotonic() + _SAVING_SECONDS

    def _note(self, changes: list[dict[str, Any]]) -> None:
        studies: dict[str, str] = {}
        for change in changes:
            resource = change["ID"]
            if change["ChangeType"] == "StableStudy":
                self._postponed.pop(resource, None)
                self._stable[resource] = None
            elif change["ChangeType"] == "NewInstance":
                if resource not in studies and (series := self._orthanc.find(f"/instances/{resource}/series")):
                    studies |= dict.fromkeys(series["Instances"], series["ParentStudy"])
                if resource in studies:
                    self.postpone(studies[resource], RECHECK_SECONDS)
            self._last = _key(change)


def _key(change: dict[str, Any]) -> dict[str, Any]:
    return {name: change[name] for name in ("Seq", "ID", "Date")}
