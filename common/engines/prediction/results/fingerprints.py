"""Digests that tell whether an input, a model or a mask is what it was."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import common
from common.engines.invocation import current_invocation
from common.engines.prediction.predictor import Predictor
from common.errors import DgsegError
from common.io.files import claims_dicom, has_suffix, reading, walk
from common.store.configs import referenced_ids
from common.store.unpacking import sha256

# Where a bundle lies and runs. The precision that follows from the device counts apart.
_INCIDENTAL = {"bundle_root", "device", "_meta_", "dataset_dir", "output_dir"}
_DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.*?)\s*$", re.IGNORECASE | re.MULTILINE)
_MOST_HEADER_BYTES = 2**20


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
    return digest.hexdigest()


def input_digest(path: Path, ignored: Sequence[Path] = ()) -> str:
    """Of every file that is read for an input. It is empty if one cannot be opened.

    Args:
        ignored: resolved folders that may lie within an input's own, and are no part of it.
    """
    try:
        with reading(path, "a file"):
            return _digest(sha256(file) for file in _input_files(path, ignored))
    except DgsegError:
        return ""


def _input_files(path: Path, ignored: Sequence[Path]) -> Iterator[Path]:
    if path.is_dir():
        top = path.resolve()
        inside = [path / folder.relative_to(top) for folder in ignored if top in folder.parents]
        yield from (file for file in walk(path) if not any(map(file.is_relative_to, inside)) and claims_dicom(file))
        return
    if not path.is_file():
        raise FileNotFoundError(path)
    yield path
    if has_suffix(path, (".hdr",)):
        beside = (path.with_suffix(suffix) for suffix in (".img", ".IMG", ".img.gz"))
        yield from filter(Path.is_file, beside)
    elif has_suffix(path, (".mhd", ".nhdr", ".mha", ".nrrd")):
        yield from (path.parent / name for name in _data_files(path))


def _data_files(header: Path) -> list[str]:
    """The files that a MetaImage or NRRD header names: one, a list, or a pattern with its range of numbers."""
    with header.open("rb") as file:
        text = file.read(_MOST_HEADER_BYTES)
    if not (found := _DATA_FILE.search(text)) or found[1].upper() == b"LOCAL":
        return []
    value = found[1].decode(errors="surrogateescape")
    if value.split()[0] == "LIST":
        lines = text[found.end() :].decode(errors="surrogateescape").splitlines()
        return [line.strip() for line in lines if line.strip()]
    if pattern := re.fullmatch(r"(.*%\d*d\S*)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)(\s+\d+)?", value):
        first, last, step = map(int, pattern.group(2, 3, 4))
        return [pattern[1] % number for number in range(first, last + (1 if step > 0 else -1), step)]
    return [value]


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


def config_digest() -> str:
    """Of the entries that make up the predictor of the config at work, with any override, and its own scripts."""
    try:
        parser = current_invocation().parser
    except DgsegError:
        return ""
    config, names = parser.get(), {"predictor"}
    while new := {name.split("#")[0] for name in referenced_ids([config.get(key) for key in names])} - names:
        names |= new
    entries = {name: config.get(name) for name in sorted(names - _INCIDENTAL)}
    scripts = sorted(Path(parser.get_parsed_content("bundle_root")).glob("scripts/**/*.py"))
    return _digest([json.dumps(entries, default=str), *map(sha256, scripts)])


def settings_digest(predictor: Predictor, options: Mapping[str, Any]) -> str:
    """Of all but the input that a result follows from. The weights count as they are, whatever they are called."""
    weights = (tensor.detach().cpu().contiguous().flatten() for tensor in predictor.network.state_dict().values())
    stated = [common.__version__, list(predictor.name), predictor.calibration, predictor.hardware.dtype, options]
    return _digest([*stated, *(tensor.view(torch.uint8).numpy().tobytes() for tensor in weights)])
