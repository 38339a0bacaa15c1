"""Digests that tell whether an input, a model or a mask is what it was."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai.bundle import ConfigParser

import common
from common.errors import DgsegError
from common.io import input_files
from common.io.files import has_suffix, reading
from common.store.configs import canonical, ids_in_use
from common.store.unpacking import sha256
from common.store.weights import weights_digest

if TYPE_CHECKING:
    from common.engines.prediction.predictor import Predictor

# Where and how a bundle runs. The precision that follows from those counts apart.
_INCIDENTAL = {"bundle_root", "device", "precision", "_meta_", "dataset_dir", "output_dir"}


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
    return digest.hexdigest()


def input_digest(path: Path, ignored: Sequence[Path] = (), channels: Sequence[str] = ("image",)) -> str:
    """Of every file that is read for an input. It is empty if one cannot be opened.

    Args:
        ignored: resolved folders that may lie within an input's own, and are no part of it.
    """
    try:
        with reading(path, "a file"):
            top = path.resolve()
            inside = [path / folder.relative_to(top) for folder in ignored if top in folder.parents]
            files = [file for file in input_files(path, channels) if not any(map(file.is_relative_to, inside))]
            return _digest(map(sha256, files)) if all(map(Path.is_file, files)) else ""
    except DgsegError:
        return ""


def outline_digest(mask: Path) -> str:
    """Of what a mask file marks. Two DICOM SEGs of one mask differ in their UIDs and times."""
    if not has_suffix(mask, (".dcm",)):
        return sha256(mask)
    from pydicom import dcmread

    try:
        with reading(mask, "a DICOM SEG"):
            seg = dcmread(mask)
            return _digest([seg.PixelData, *(frame.to_json() for frame in seg.PerFrameFunctionalGroupsSequence)])
    except DgsegError:
        return sha256(mask)


def config_digest(parser: ConfigParser) -> str:
    """Of the entries that make up a config's predictor, with any override, and its bundle's own scripts."""
    config = parser.get()
    names = ids_in_use(config, ["predictor"])
    entries = {name: config.get(name) for name in sorted(names - _INCIDENTAL)}
    scripts = sorted(Path(parser.get_parsed_content("bundle_root")).glob("scripts/**/*.py"))
    return _digest([canonical(entries), *map(sha256, scripts)])


def model_digest(predictor: "Predictor") -> str:
    """The same on any machine. The weights count as they are, whatever they are called."""
    parts: list[Any] = [common.__version__]
    for member in predictor.members:
        parts += [list(member.name), member.config_digest, member.calibration, weights_digest([member.network])]
    return _digest(parts)


def settings_digest(predictor: "Predictor", options: Mapping[str, Any]) -> str:
    """Of all but the input that a result follows from."""
    return _digest([model_digest(predictor), predictor.hardware.dtype, options])
