"""A public data set as downloaded, with an account of every file in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from common.errors import DgsegError
from common.io import case_name, list_cases, write_table
from common.io.files import walk

REPORT = "notes.csv"


class Download:
    """The files under ``root``. Each is either taken by a layout or reported as left out."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise DgsegError(f"{root} is not a folder. Unpack the download and give its folder.")
        self.root = root
        self.files = list(walk(root))
        self._unaccounted = set(self.files)
        self._notes: list[dict[str, str]] = []

    def take(self, *files: Path) -> None:
        self._unaccounted.difference_update(files)

    def note(self, path: Path, what: str, detail: str = "") -> None:
        """Record what was done about a file or folder; the summary counts each distinct ``what``."""
        self._notes.append({"path": path.relative_to(self.root).as_posix(), "note": what, "detail": detail})

    def leave_out(self, file: Path, reason: str) -> None:
        self.take(file)
        self.note(file, f"files left out as {reason}")

    def pairs(self, images: Path, labels: Path) -> Iterator[tuple[str, Path, Path]]:
        """Name, image and label of each case in two folders."""
        for folder in (images, labels):
            if not folder.is_dir():
                raise DgsegError(f"{folder} is missing. Unpack the whole download, and keep its folder names.")
        return self.pair(list_cases(images), list_cases(labels))

    def pair(
        self, images: Iterable[Path], labels: Iterable[Path], label_suffix: str = ""
    ) -> Iterator[tuple[str, Path, Path]]:
        """Name, image and label, matched by name in any letter case. An unmatched file is an error."""
        image_of, label_of = _by_name(images, ""), _by_name(labels, label_suffix)
        for these, others, lacking in ((image_of, label_of, "label"), (label_of, image_of, "image")):
            if alone := [file for name, file in these.items() if name not in others]:
                raise DgsegError(
                    f"{alone[0]} has no {lacking} of the same name (files without one: {len(alone)}). "
                    "Download the set again, or remove the unpaired files."
                )
        for name, image in image_of.items():
            self.take(image, label_of[name])
            yield case_name(image), image, label_of[name]

    def first_notes(self) -> str:
        """One example of each note, for an error after which no report is written."""
        examples = {note["note"]: note for note in reversed(self._notes)}
        sentences = (" Among {note}: {path} {detail}".format(**note) for note in examples.values())
        return "".join(sentence.rstrip(". ") + "." for sentence in sentences)

    def report(self, folder: Path) -> str:
        """Write the notes, with every file that nothing took, and count them in a sentence."""
        for file in sorted(self._unaccounted):
            self.leave_out(file, "not part of the layout")
        if not self._notes:
            return "Every file was used."
        write_table(folder / REPORT, ("path", "note", "detail"), self._notes)
        counts = Counter(note["note"] for note in self._notes)
        return f"{REPORT} lists {'; '.join(f'{what}: {count}' for what, count in counts.items())}."


def _by_name(files: Iterable[Path], suffix: str) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for file in files:
        first = named.setdefault(case_name(file).casefold().removesuffix(suffix.casefold()), file)
        if first != file:
            raise DgsegError(f"{first} and {file} have the same name. Remove one of them.")
    return named
