"""The settings that a benchmark gives each run itself, so that a user's value would have no effect. No torch."""

from collections.abc import Iterable

from common.errors import DgsegError

_RESERVED = {
    "method": "Use --methods.",
    "network_def#method": "Use --methods.",
    "seed": "Use --seeds.",
    "holdout": "Each site is held out in turn, or all but --sources.",
    "within_site": "Add intra to --methods.",
    "fold": "Add intra to --methods.",
    "dataset_dir": "It is DATA.",
    "output_dir": "Use -o.",
    "bundle_root": "It is BUNDLE.",
    "config_file": "Use --overlay.",
}


def refuse_reserved(settings: Iterable[str], *shared: str) -> None:
    """Raise if a setting is reserved, or is among ``shared``, which only the whole benchmark takes."""
    remedies = _RESERVED | {name: f"Give --{name} to the whole benchmark." for name in shared}
    for name in settings:
        if name in remedies:
            raise DgsegError(f"The benchmark sets --{name} itself. {remedies[name]}")
