"""Opening a bundle's zip, which may have been damaged or packed again on its way."""

import atexit
import functools
import hashlib
import re
import shutil
import stat
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from common.errors import DgsegError
from common.io.files import is_clutter, reading, writing

# Over ten times the largest published network in float32.
MOST_BYTES = 2 * 10**9
MOST_FILES = 10_000
_ENCRYPTED = 0x1

_Members = dict[PurePosixPath, zipfile.ZipInfo]


def checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stated_checksum(path: Path) -> str | None:
    """The digest in the file beside ``path``, if that is one line as ``sha256sum`` writes it."""
    with reading(checksum_path(path), "a checksum"):
        text = checksum_path(path).read_text(encoding="utf-8-sig", errors="replace")
    line = re.fullmatch(r"([0-9a-fA-F]{64})(?: .*)?", text.strip())
    return line[1].lower() if line else None


def unpacked(path: Path) -> Path:
    """The folder of the bundle in a zip, unpacked once where only this user can read it."""
    status = path.stat()
    return _unpack(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.cache
def _unpack(path: Path, revision: tuple[int, ...]) -> Path:
    with reading(path, "a bundle's zip"), zipfile.ZipFile(path) as archive:
        members = _bundle_members(path, _safe_members(path, archive))
        _verify_checksum(path)
        with writing(tempfile.gettempdir()):
            scratch = tempfile.TemporaryDirectory(prefix="dgseg-")
            atexit.register(scratch.cleanup)
            root = Path(scratch.name).resolve() / path.name  # So that later errors still name the zip.
            for name, member in members.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, (root / name).open("xb") as target:
                    shutil.copyfileobj(source, target)
    return root


def _verify_checksum(path: Path) -> None:
    if checksum_path(path).exists() and stated_checksum(path) != sha256(path):
        raise DgsegError(
            f"{path} does not match its checksum in {checksum_path(path).name}, so one of them was damaged or "
            "changed. Ask for both again. If you packed the zip anew yourself, remove the checksum file."
        )


def _safe_members(path: Path, archive: zipfile.ZipFile) -> _Members:
    """Every file by its name, once it is known that unpacking them can do no harm."""
    entries = archive.infolist()
    # zipfile reads no more of a member than its stated size.
    size = sum(entry.file_size for entry in entries)
    if size > MOST_BYTES or len(entries) > MOST_FILES:
        raise DgsegError(
            f"{path} is too large for a bundle: {len(entries)} files of {size / 1e9:.1f} GB, where the limits are "
            f"{MOST_FILES} files and {MOST_BYTES / 1e9:g} GB. If you trust it, unpack it yourself and give the folder."
        )
    members: _Members = {}
    for entry in entries:
        text = entry.filename.replace("\\", "/")  # As Windows PowerShell writes them.
        name = PurePosixPath(text)
        if name.is_absolute() or ".." in name.parts or any(re.match("[A-Za-z]:", part) for part in name.parts):
            fault = "points outside the zip's folder"
        elif stat.S_ISLNK(entry.external_attr >> 16):
            fault = "is a link"
        elif entry.flag_bits & _ENCRYPTED:
            fault = "needs a password"
        elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            fault = "is not compressed by Deflate"
        elif name in members:
            fault = "is there twice"
        else:
            if not text.endswith("/"):
                members[name] = entry
            continue
        raise DgsegError(
            f"{path} was not unpacked: its entry {entry.filename!r} {fault}. Ask for a zip made by `dgseg export`."
        )
    return members


def _bundle_members(path: Path, members: _Members) -> _Members:
    """The files of the one bundle, at whatever depth it lies, by their names within it."""
    roots = [name.parents[1] for name in members if name.parts[-2:] == ("configs", "metadata.json")]
    if len(roots) != 1:
        raise DgsegError(
            f"{path} holds {len(roots) or 'no'} folders with configs/metadata.json, where a bundle's zip holds one. "
            "Pack one bundle with `dgseg export`."
        )
    inside = {name.relative_to(roots[0]): entry for name, entry in members.items() if name.is_relative_to(roots[0])}
    return {name: entry for name, entry in inside.items() if not any(map(is_clutter, name.parts))}
