"""The one exception that reaches users as a message and not as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class DgsegError(ValueError):
    """A fault in a user's files or settings. The message names it, its cause and what to do."""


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
