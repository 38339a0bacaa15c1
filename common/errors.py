"""The one exception that reaches users as a message and not as a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DgsegError(ValueError):
    """A fault in a user's files or settings. The message names it, its cause and what to do."""


class UnsuitableError(DgsegError):
    """A DICOM input holds nothing that the bundle is for. Nothing need be wrong with it."""


def require_own_package() -> None:
    """In an editable install, Python may give our modules a user's folder named ``common`` as their package."""
    folders = [Path(folder).resolve() for folder in sys.modules["common"].__path__]
    if Path(__file__).resolve().parent not in folders:
        raise DgsegError(
            f"The folder {folders[0]} hides dgseg's package, which is also named common. Rename it, or run from "
            "another folder."
        )


def user_error(error: BaseException | None) -> DgsegError | None:
    """The DgsegError that caused ``error``, if any. MONAI wraps what a component or transform raises."""
    while error is not None and not isinstance(error, DgsegError):
        error = error.__cause__
    return error


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raise our own error in place of MONAI's wrapper around it."""
    try:
        yield
    except RuntimeError as error:
        if cause := user_error(error):
            raise DgsegError(str(cause)) from cause
        raise
