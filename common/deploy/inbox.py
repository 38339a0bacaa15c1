"""The input's DICOM files under numbers, since hospitals name files and folders after patients.

The reader is given only links with these names, so none of its messages can hold a real one.
"""

from collections import defaultdict
from pathlib import Path

from common import io
from common.errors import DgsegError
from common.io.dicom.headers import Identity, identify
from common.io.files import is_out_of_reach, may_be_slice, walk
from common.io.formats import file_format


def numbered_inputs(source: Path, kind: str, alias: Path) -> list[Path]:
    """Link the DICOM files of ``source`` into the new folder ``alias``, and list the inputs there."""
    alias.mkdir()
    try:
        _link(source.absolute(), alias)
    except (DgsegError, OSError):
        raise DgsegError("The input does not exist, or cannot be opened. Check the path and its permissions.") from None
    inputs = io.find_inputs(alias, kind)
    if not inputs:
        raise DgsegError("The input holds no DICOM image. For other formats, use `dgseg predict`.")
    return _photographs(inputs) if kind == "picture" else inputs


def _link(source: Path, alias: Path) -> None:
    """``alias/2/17.dcm`` is the 17th entry, by name, of the 2nd."""
    source.stat()
    top, files = (source, walk(source, lenient=True)) if source.is_dir() else (source.parent, iter([source]))
    numbers: dict[Path, dict[str, int]] = defaultdict(dict)
    for file in files:
        link = alias
        for name in file.relative_to(top).parts:
            siblings = numbers[link]
            link /= str(siblings.setdefault(name, len(siblings) + 1))
        if is_out_of_reach(file):
            link.parent.mkdir(parents=True, exist_ok=True)
            # It fails alone, as a link that leads nowhere and so shows no name. A slice's is still named as one.
            link.with_suffix(".dcm" if may_be_slice(file) else ".lost").symlink_to("nowhere")
        elif file_format(file) == "dicom":
            link.parent.mkdir(parents=True, exist_ok=True)
            link.with_suffix(".dcm").symlink_to(file)


def _photographs(files: list[Path]) -> list[Path]:
    """Each study's photographs, without its OCT or X-ray images. A study with none fails once, by its first file."""
    studies: dict[object, dict[Path, Identity]] = defaultdict(dict)
    for file in files:
        identity = identify(file) or Identity()
        studies[identity.study or file][file] = identity
    return [
        file
        for study in studies.values()
        for file in [file for file, identity in study.items() if identity.is_photograph] or list(study)[:1]
    ]
