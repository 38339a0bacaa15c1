"""What a file's case is called, what a folder holds, and how to read and write it safely."""

from __future__ import annotations

import errno
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from common.errors import DgsegError

PathLike = str | os.PathLike[str]

NIFTI_SUFFIXES = (".nii.gz", ".nii", ".hdr")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".nhdr", ".mha", ".mhd")
PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".tif", ".tiff", ".bmp", ".dib", ".gif", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpf", ".jpx"),
    *(".heic", ".heif", ".jxl", ".tga", ".pcx", ".psd"),  # These are not read, and must fail where the user sees it.
)
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
VIDEO_SUFFIXES = (
    *(".mp4", ".avi", ".mov", ".mpg", ".mpeg", ".mkv", ".wmv", ".webm", ".m4v"),
    *(".ts", ".mts", ".m2ts", ".vob", ".flv", ".m2v", ".h264", ".h265", ".hevc"),
)
IMAGE_SUFFIXES = VOLUME_SUFFIXES + PICTURE_SUFFIXES + DICOM_SUFFIXES + VIDEO_SUFFIXES
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found", "system volume information"}


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path.is_dir() raises inside a folder that may not be entered


def is_out_of_reach(entry: Path) -> bool:
    """Whether what a lenient ``walk`` gave is a dead link, or a folder that cannot be opened."""
    return is_folder(entry) or not os.path.exists(entry)  # noqa: PTH110 - as above


def real_path(path: PathLike) -> Path:
    """As ``Path.resolve``, which raises on a link that leads to itself."""
    return Path(os.path.realpath(path))


def existing(path: PathLike) -> Path:
    with reading(path, "a file"):
        if Path(path).exists():
            return Path(path)
        if Path(path).is_symlink():
            raise DgsegError(f"{path} is a link to something that does not exist. Repair or remove the link.")
    raise DgsegError(f"{path} does not exist. Check the path.")


def case_name(path: PathLike) -> str:
    """The name without its image extension. Other dots stay, since UIDs are full of them."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would take a link's target's name
    if not is_folder(path):
        for suffix in IMAGE_SUFFIXES:
            if has_suffix(path, (suffix,)):
                return path.name[: -len(suffix)]
    return path.name


def is_clutter(path: PathLike) -> bool:
    """Whether an operating system, and not the user, put this entry in its folder."""
    name = Path(path).name
    return name.startswith(".") or name.lower() in _CLUTTER


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, by its content: PACS exports often have no extension."""
    if has_suffix(path, VOLUME_SUFFIXES) or path.is_fifo():
        return False
    with reading(path, "a file"), path.open("rb") as file:
        start = file.read(132)
    # Without a preamble, a file opens with one of the first elements of group 0008.
    bare = start[:4] in {b"\x08\x00" + bytes([element, 0]) for element in (0x00, 0x05, 0x08, 0x12, 0x16)}
    return start[128:] == b"DICM" or (bare and not has_suffix(path, (".raw", ".img")))


def claims_dicom(path: Path) -> bool:
    """Whether a file is DICOM or may be a damaged slice, which must not be passed over."""
    try:
        return has_suffix(path, DICOM_SUFFIXES) or is_dicom(path)
    except (DgsegError, OSError):
        return not has_suffix(path, IMAGE_SUFFIXES)


def may_be_slice(dead_link: Path) -> bool:
    """Whether what is out of reach is named as DICOM files are: with their extension, none, or a UID."""
    suffix = dead_link.suffix.lower()
    return not is_folder(dead_link) and (suffix in ("", *DICOM_SUFFIXES) or suffix[1:].isdecimal())


def entries(folder: Path) -> list[Path]:
    with reading(folder, "a folder"):
        return sorted(entry for entry in folder.iterdir() if not is_clutter(entry))


def walk(folder: Path, *, lenient: bool = False, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file under a folder, sorted, through links but not round their loops.

    Args:
        lenient: give a subfolder that cannot be opened in place of its files, and do not raise.
    """
    if folder.resolve() in above:
        return
    for entry in entries(folder):
        if not is_folder(entry):
            yield entry
            continue
        try:
            yield from walk(entry, lenient=lenient, above=(*above, folder.resolve()))
        except DgsegError:
            if not lenient:
                raise
            yield entry


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into a message that names the file."""
    try:
        yield
    except (DgsegError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise DgsegError(f"{path} cannot be opened ({error}). Check the path and its permissions.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[-300:]
        raise DgsegError(
            f"{path} cannot be read as {what} ({cause}). It may be damaged or cut short: export it again."
        ) from error


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn a full disk or a forbidden folder into a message that names ``path``."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DgsegError(f"{path} cannot be written: the disk is full. Free some space.") from error
        raise DgsegError(f"{path} cannot be written ({error}). Choose another output folder.") from error


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden sibling to write to, which becomes ``path`` only once it is whole and on disk."""
    path = Path(path)
    # The end of the name carries the suffixes; all of it might not fit the file system's limit.
    temporary = path.with_name(f".{secrets.token_hex(4)}-{path.name[-50:]}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Yield a hidden folder to fill, which becomes ``path`` only if the block ends well. It replaces no file."""
    path = Path(path)
    with writing(path):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise DgsegError(f"{path} exists and is not an empty folder. Remove it or choose another.")
        place = path.resolve()
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=f"-{place.name[-50:]}", dir=place.parent) as scratch:
            folder = Path(scratch, place.name)  # The scratch folder itself is private to its owner.
            folder.mkdir()
            yield folder
            folder.replace(place)
