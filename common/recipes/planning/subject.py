"""What a data set is of: its kind, its channels and its classes."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common import io
from common.data import Case, read_description
from common.data.survey import READERS
from common.errors import DgsegError
from common.io.labels import has_named_segments, stored_values

# Hounsfield units. No MR goes near the first, and a CT that holds air passes the second.
_LOWEST_MR, _HIGHEST_AIR = -100, -900
_IMAGES_LOOKED_AT = 5
_LONE_CLASS = "foreground"
_MOST_VALUES_LISTED = 8


@dataclass(frozen=True)
class Subject:
    """The part of a task that no case's size or shape decides, and how each fact was found."""

    task: dict[str, Any]
    reasons: list[str]


def safe_name(text: str) -> str:
    """A name that can be a config's key and a column. MONAI gives a meaning to most punctuation."""
    return re.sub(r"\W+", "_", text).strip("_")


def parse_classes(text: str) -> dict[str, list[int]]:
    """``pz=1,tz=2`` as names and stored values. ``organ=1+2`` joins values, and a name alone has none yet."""
    classes: dict[str, list[int]] = {}
    name = None
    for entry in filter(None, (part.strip() for part in re.split("[,;]", text))):
        if "=" in entry or not entry.isdecimal():
            name, _, entry = (part.strip() for part in entry.partition("="))
            classes.setdefault(name, [])
        values = [value.strip() for value in entry.split("+") if entry]
        if not name or not all(value.isdecimal() for value in values):
            raise DgsegError(f"--classes {text!r} cannot be read. Give names and label values, as in pz=1,tz=2.")
        classes[name] += map(int, values)
    return classes


def find_subject(folder: Path, cases: Sequence[Case], *, kind: str | None, classes: str | None) -> Subject:
    """``kind`` and ``classes`` are as the user typed them, or None where the data must tell."""
    description = read_description(folder)
    named = list(description.channels) if description else []
    kind, count, kind_reason = _kind_and_channels(cases, kind, named)
    if len(named) != count:
        named = [kind.upper()] if count == 1 else [f"channel_{number}" for number in range(count)]
    channels = [safe_name(name) or f"channel_{number}" for number, name in enumerate(named)]
    if classes is not None:
        stated, source = parse_classes(classes), "as given"
    elif description and description.labels:
        stated, source = description.labels, "as dataset.json names them"
    else:
        stated, source = {_LONE_CLASS: []}, "as the labels hold one class"
    is_unnamed = classes is None and not (description and description.labels)
    by_value = [case["label"] for case in cases if is_unnamed or not has_named_segments(Path(case["label"]))]
    with ThreadPoolExecutor(READERS) as pool:
        found = sorted(set().union(*pool.map(stored_values, by_value)))
    if not by_value:  # Segments go by name, so any values serve.
        if not any(stated.values()):
            stated = {name: [number] for number, name in enumerate(stated, 1)}
        found = sorted({0}.union(*stated.values()))
    if is_unnamed and (len(set(found) - {0, 255}) > 1 or (len(found) > 2 and found != [0, 1, 255])):
        raise _unnamed(found, found[1:])
    label_values, structures = _classes(stated, found)
    listed = ", ".join(
        f"{name} ({'+'.join(str(v) for c in members for v in label_values[c])})" for name, members in structures.items()
    )
    task = {"kind": kind, "label_values": label_values, "structures": structures}
    reasons = [f"Kind: {kind}, {kind_reason}.", f"Structures: {listed}, {source}."]
    if kind != "picture":
        task["channels"] = channels
        reasons.insert(1, f"Channels: {', '.join(channels)}.")
    return Subject(task, reasons)


def _kind_and_channels(cases: Sequence[Case], kind: str | None, named: list[str]) -> tuple[str, int, str]:
    looked_at = [Path(case["image"]) for case in cases[:: max(len(cases) // _IMAGES_LOOKED_AT, 1)]]
    by_format = io.kind_of_file(looked_at[0])
    if "picture" in (kind, by_format):
        return kind or "picture", 3, "as given" if kind else "by the files' format"
    lows, count = [], 0
    for path in looked_at:
        pixels = io.read_scan(path, "mr" if by_format == "volume" else by_format, channels=None).pixels
        lows.append(float(pixels[0].min()))
        count = len(pixels)
    if kind:
        return kind, count, "as given"
    if by_format != "volume":
        return by_format, count, "by the DICOM headers"
    if named and named[0].upper() == "CT" and max(lows) < _LOWEST_MR:
        return "ct", count, "as dataset.json says"
    if np.median(lows) <= _HIGHEST_AIR:
        return "ct", count, f"as its values go down to {np.median(lows):.0f}, which is air in Hounsfield units"
    if min(lows) > _LOWEST_MR:
        return "mr", count, "as its values are not Hounsfield units"
    raise DgsegError(
        f"The volumes' lowest values run from {min(lows):.0f} to {max(lows):.0f}, which could be CT or MR. Pass --kind "
        "ct if they are Hounsfield units, and otherwise --kind mr."
    )


def _unnamed(found: list[int], unknown: list[int]) -> DgsegError:
    listed = ", ".join(map(str, unknown[:_MOST_VALUES_LISTED]))
    if len(unknown) > _MOST_VALUES_LISTED:
        listed += " and more"
    first, last = found[1], found[-1]
    return DgsegError(
        f"The labels hold the values {listed}, and nothing says what they are. Name them, as in --classes "
        f"inner={first},outer={last}; or make one structure of them all with a name alone, as in --classes organ."
    )


def _classes(stated: Mapping[str, list[int]], found: list[int]) -> tuple[list[list[int]], dict[str, list[int]]]:
    """A class for each set of stored values that lie in the same structures, and each structure's classes."""
    named = dict(stated)
    background = next((named.pop(name) for name in stated if name.lower() == "background"), None) or [0]
    marked = [value for value in found if value not in background]
    if not marked:
        raise DgsegError("Every label is empty, so there is nothing to learn. Check the labels.")
    if len(named) == 1 and not any(named.values()):
        named = dict.fromkeys(named, marked)
    if not named or not all(named.values()):
        raise DgsegError("With several classes, each needs its label value, as in --classes pz=1,tz=2.")
    values = {safe_name(name): set(members) for name, members in named.items()}
    if len({name.lower() for name in values if name}) < len(named):
        raise DgsegError(f"The class names {', '.join(named)} must differ in their letters and digits. Pass --classes.")
    if len(values) == 1 and background == [0] and next(iter(values.values())) <= {1, 255}:
        # Tools save a lone class as either.
        values = {name: {1, 255} for name in values}
    every = sorted(set().union(*values.values()) - set(background))
    if unknown := [value for value in marked if value not in every]:
        raise _unnamed(found, unknown)
    groups: dict[tuple[str, ...], list[int]] = {}
    for value in every:
        groups.setdefault(tuple(name for name in values if value in values[name]), []).append(value)
    structures = {name: [number for number, names in enumerate(groups, 1) if name in names] for name in values}
    return [background, *groups.values()], structures
