"""The names that users give to a benchmark's rows."""

import re
from collections.abc import Sequence

from common.errors import DgsegError
from common.evaluation.comparison import INTRA
from common.methods import METHODS

_MOST_BYTES = 200


def file_name(name: str) -> str:
    """``name`` as one part of a path, on any system: ``w/o DAC`` becomes ``w%2Fo DAC``."""
    return re.sub(r'[%/\\:*?"<>|]|^\.|[. ]$', lambda found: f"%{ord(found[0]):02X}", name)


def check_own_name(name: str) -> None:
    if not name or not name.isprintable() or len(file_name(name).encode()) > _MOST_BYTES:
        raise DgsegError(f"{name!r} cannot name a row. Give a short name, on one line, before the =.")
    if name.casefold() in (*METHODS, INTRA):
        raise DgsegError(f"{name} is the name of a built-in method. Give this row another, such as {name}-2.")


def check_distinct(names: Sequence[str]) -> None:
    """Names become folders, and many file systems do not tell capitals from small letters."""
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise DgsegError(f"Two rows are called {name}. Give each a name of its own.")
