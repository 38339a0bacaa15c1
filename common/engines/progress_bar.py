"""The one progress bar."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str, initial: int = 0) -> tqdm:
    """A bar with the time left. Into a log file it writes twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        mininterval=interval,
        maxinterval=60,
        miniters=1,
    )
