"""Adding to the end of a file."""

import os
from pathlib import Path

from common.io.files import writing


def append_lines(path: Path, lines: bytes, newline: bytes = b"\n") -> None:
    """Add all of ``lines``, starting on a line of their own, or none of them if the disk is full."""
    with writing(path), path.open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        if size:
            file.seek(size - 1)
            if file.read(1) not in b"\r\n":
                lines = newline + lines
        try:
            while lines:
                lines = lines[file.write(lines) :]
        except OSError:
            file.truncate(size)
            raise
