"""How far the service has got with one study. It is saved before each step that changes Orthanc, and after it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from common.io.files import atomic_path, reading


@dataclass
class Progress:
    """Instances are named by their SOP Instance UIDs.

    Attributes:
        digest: that of the source images whose results are all stored.
        starts: how often the process has ended in the middle of segmenting it.
        results: each instance that we stored, with its bundle; or with "" if it only says why there is no result.
        sent: the instances that each destination has received.
    """

    digest: str = ""
    starts: int = 0
    results: dict[str, str] = field(default_factory=dict)
    sent: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Progress":
        if not path.exists():
            return cls()
        with reading(path, "a study's progress"):
            return cls(**json.loads(path.read_bytes()))

    def save(self, path: Path) -> None:
        with atomic_path(path) as draft:
            draft.write_text(json.dumps(asdict(self)))
