"""Undoing what Fire, which reads ``python -m monai.bundle``'s command line, does to arguments."""

import ast
import json
import math
from collections.abc import Collection
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from common.errors import DgsegError

SERIES_HELP = "the series to take of each DICOM study: its number, its UID or a pattern for its description"


def as_path(value: Any, setting: str) -> Path:
    if value is None or isinstance(value, bool):
        raise DgsegError(f"No {setting} was given. Pass --{setting} FOLDER.")
    if not isinstance(value, str | Path):
        # 2024_01 arrives as 202401, so the name that was typed is lost.
        raise DgsegError(f"--{setting} was read as {value!r}, not as a path. Put ./ before the folder's name.")
    path = Path(value).expanduser()
    # MONAI turns each # in a config's text into ::.
    return Path(value.replace("::", "#")).expanduser() if isinstance(value, str) and not path.exists() else path


def as_count(value: Any, setting: str, least: int = 1) -> int:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value != int(value) or value < least:
        raise DgsegError(f"{setting} is {value!r}. It must be a whole number, {least} or more.")
    return int(value)


def as_flag(value: Any, setting: str) -> bool:
    """Fire leaves ``false`` as text, which Python takes for true."""
    if str(value).lower() not in ("true", "false"):
        raise DgsegError(f"{setting} is {value!r}. Use true or false.")
    return str(value).lower() == "true"


def with_json_words(typed: Any, original: Any) -> Any:
    """``typed`` with JSON's ``true``, ``false`` and ``null``, which Fire leaves as text, wherever it is new."""
    if typed == original:
        return typed
    if isinstance(typed, dict):
        before = original if isinstance(original, dict) else {}
        return {key: with_json_words(value, before.get(key)) for key, value in typed.items()}
    if isinstance(typed, list):
        return list(map(with_json_words, typed, chain(original if isinstance(original, list) else [], repeat(None))))
    return json.loads(typed) if isinstance(typed, str) and typed in ("true", "false", "null") else typed


def as_size(value: Any, setting: str) -> list[int]:
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        raise DgsegError(f"{setting} is {value!r}. Give a length for each axis, as in [128,128].")
    return [as_count(length, f"A length in {setting}") for length in value]


def as_sites(value: Any, sites: Collection[str], setting: str) -> list[str]:
    """The sites that ``value`` names: a list, comma-separated text, or a name that became a number."""
    if value is None or value == "":
        return []
    if isinstance(value, str) and value not in sites:
        value = [name.strip() for name in value.split(",") if name.strip()]
    names = value if isinstance(value, list | tuple) else [value]
    return sorted({_one_site(name, sites, setting) for name in names})


def _one_site(name: Any, sites: Collection[str], setting: str) -> str:
    matches = [site for site in sites if (site if isinstance(name, str) else _literal(site)) == name]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise DgsegError(f"--{setting} {name} could be any of {matches}. Quote it: \"'{matches[0]}'\".")
    raise DgsegError(f"--{setting} names {name!r}, which is not a site. The sites are: {', '.join(sites)}.")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
