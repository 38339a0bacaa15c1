"""The one exception that reaches users as a message and not as a traceback."""


class DgsegError(ValueError):
    """A fault in a user's files or settings. The message names it, its cause and what to do."""
