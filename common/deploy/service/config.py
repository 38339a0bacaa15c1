"""The service's TOML file. Its messages quote no value that may be a password."""

import difflib
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from common.errors import DgsegError
from common.io.files import reading

_TEXT = (str, "text in quotes")
_LIST = (list, 'a list of names, as in ["one", "two"]')
_FLAG = (bool, "true or false")
_SETTINGS = {
    "orthanc": _TEXT,
    "user": _TEXT,
    "password_file": _TEXT,
    "bundles": _LIST,
    "record": _TEXT,
    "send_to": _LIST,
    "send_images": _FLAG,
    "send_except": _LIST,
    "rtstruct": _FLAG,
    "report_unsuitable": _FLAG,
    "monitor": _TEXT,
    "device": _TEXT,
    "series": (dict, 'a table, as in {prostate_mri = "t2_tse_tra"}'),
}
_REQUIRED = ("orthanc", "bundles", "record")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that docs/serve.md describes.

    Attributes:
        folder: that of the config's file, where relative paths start.
        credentials: ``user:password``, or empty.
    """

    folder: Path
    orthanc: str
    bundles: list[str]
    record: Path
    monitor: tuple[str, int]
    credentials: str = field(default="", repr=False)
    send_to: list[str] = field(default_factory=list)
    send_images: bool = False
    send_except: list[str] = field(default_factory=list)
    rtstruct: bool = False
    report_unsuitable: bool = True
    device: str = "auto"
    series: dict[str, str] = field(default_factory=dict)


def read_config(path: Path) -> Config:
    try:
        with reading(path, "TOML"):
            entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except DgsegError as error:
        if isinstance(error.__cause__, ValueError):
            raise DgsegError(f"{path} is not TOML in UTF-8 ({error.__cause__}). Correct it.") from None
        raise
    _check_entries(entries, path)
    folder = path.absolute().parent
    user, password_file = entries.pop("user", ""), entries.pop("password_file", "")
    if bool(user) != bool(password_file):
        raise DgsegError(f"{path} has only one of user and password_file. Give both, or neither.")
    if user:
        entries["credentials"] = f"{user}:{_password(folder / Path(password_file).expanduser(), path)}"
    entries["orthanc"] = _url(entries["orthanc"], path)
    entries["record"] = folder / Path(entries["record"]).expanduser()
    entries["monitor"] = _address(entries.get("monitor", "127.0.0.1:9876"), path)
    entries["send_except"] = [modality.upper() for modality in entries.get("send_except", [])]
    entries["series"] = {bundle: str(asked).strip() for bundle, asked in entries.get("series", {}).items()}
    return Config(folder=folder, **entries)


def _check_entries(entries: dict[str, Any], path: Path) -> None:
    for key, value in entries.items():
        if key not in _SETTINGS:
            known = difflib.get_close_matches(key.lower(), _SETTINGS, 1) or _SETTINGS
            raise DgsegError(f"{path} has the unknown setting {key!r}. Use {', '.join(known)}.")
        kind, wanted = _SETTINGS[key]
        if not isinstance(value, kind) or (isinstance(value, list) and not all(isinstance(one, str) for one in value)):
            raise DgsegError(f"{path} has a wrong kind of value for {key}. Give {wanted}.")
    if missing := [key for key in _REQUIRED if not entries.get(key)]:
        raise DgsegError(f"{path} lacks {' and '.join(missing)}. Give each of {', '.join(_REQUIRED)}.")
    if strays := [bundle for bundle in entries.get("series", {}) if bundle not in entries["bundles"]]:
        raise DgsegError(f"{path} gives a series for {strays[0]!r}, which is not in bundles. Spell both alike.")


def _password(file: Path, path: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").strip("\r\n")
    except (OSError, ValueError) as error:  # The password itself may stand where the file's name should.
        raise DgsegError(
            f"The password_file of {path} cannot be read ({type(error).__name__}). Name a text file that holds the "
            "password, and that this user may read."
        ) from None


def _url(text: str, path: Path) -> str:
    if "@" in text:
        raise DgsegError(f"{path} has a user or a password in Orthanc's address. Give user and password_file instead.")
    try:
        parts = urlsplit(text.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise DgsegError(f'{path} has no valid address for orthanc. Give one such as "http://127.0.0.1:8042".')


def _address(text: str, path: Path) -> tuple[str, int]:
    """A port alone is on loopback."""
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise DgsegError(f'{path} has no valid address for monitor. Give one such as "127.0.0.1:9876".')
    return host or "127.0.0.1", int(port)
