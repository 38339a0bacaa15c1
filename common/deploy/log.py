"""A log that names no patient."""

import logging
import traceback
import warnings

# Besides our own, the one that says when a results folder is held by another run.
_TRUSTED = (f"{__package__}.", "common.engines.prediction.results.")


def log_only_our_own_messages() -> None:
    """Libraries quote paths and header values in their warnings and logs."""
    warnings.simplefilter("ignore")
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.name.startswith(_TRUSTED))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler], force=True)
    logging.getLogger(__package__).setLevel(logging.INFO)


def without_message(error: BaseException) -> str:
    """The kind of an unforeseen error, and where it arose. Its message may quote a header."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}".strip()
