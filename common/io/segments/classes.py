"""From named segments to class numbers."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from common.errors import DgsegError
from common.io.scan import Mask
from common.io.segments.drawing import Drawing, Segment
from common.io.segments.names import Vocabulary, is_nameless, names_another_thing

_MOST_LISTED = 8
_MOST_SHARED = 0.5  # of the smaller of two segments that are both parts of a structure
_MOST_UNDIVIDED = 0.1  # of a structure that is made of others
_RENAME = "Rename the segment, or add its name to the structure's synonyms in the bundle's task."


def to_classes(drawing: Drawing, vocabulary: Vocabulary) -> Mask:
    """The drawing's classes on its own grid. Segments of other things are left out, and doubt is an error."""
    found: dict[str, list[Segment]] = defaultdict(list)
    others: list[Segment] = []
    for segment in drawing.segments:
        structure = _structure_of(segment, vocabulary, drawing)
        if structure:
            found[structure].append(segment)
        elif segment.name.casefold() != "background":  # A label map lists it among its segments.
            others.append(segment)
    notes = _check_others(others, found, vocabulary, drawing)
    regions = {name: _joined(name, segments, vocabulary, drawing) for name, segments in found.items()}
    classes, overlaps = _painted(regions, vocabulary, drawing)
    return Mask(classes, drawing.affine, (*notes, *overlaps))


def _listed(segments: list[Segment]) -> str:
    names = ", ".join(repr(segment.name) for segment in segments[:_MOST_LISTED])
    return names + (" and more" if len(segments) > _MOST_LISTED else "")


def _structure_of(segment: Segment, vocabulary: Vocabulary, drawing: Drawing) -> str | None:
    named, coded = vocabulary.named(segment.name), vocabulary.coded(segment.code)
    agreed = [name for name in named if name in coded] if named and coded else named or coded
    # An editor keeps the code of a segment that is renamed.
    is_renamed = not named and any(
        names_another_thing(segment.name, vocabulary.described[name].category) for name in coded
    )
    if is_renamed or (named and not agreed):
        raise DgsegError(
            f"{drawing.path} has a segment that is named {segment.name!r} but coded as {coded[0]}. Correct its name "
            "or its code."
        )
    if len(agreed) > 1:
        raise DgsegError(
            f"{drawing.path} has a segment, {segment.name!r}, that may be {' or '.join(agreed)}. {_RENAME}"
        )
    return next(iter(agreed), None)


def _check_others(
    others: list[Segment], found: dict[str, list[Segment]], vocabulary: Vocabulary, drawing: Drawing
) -> list[str]:
    """Refuse to leave out a segment that may be one of the structures. Returns notes on what is left out."""
    given = [vocabulary.classes[name] for name in found]
    missing = [
        name
        for name in vocabulary.structures
        if vocabulary.classes[name] != frozenset().union(*(part for part in given if part <= vocabulary.classes[name]))
    ]
    if not found or (missing and not all(segment.is_empty() for segment in others)):
        has = f"It has {_listed(list(drawing.segments))}." if drawing.segments else "It has none at all."
        raise DgsegError(
            f"{drawing.path} has no segment that is named or coded as {' or '.join(missing)}. {has} {_RENAME} "
            "If there is nothing to mark, add an empty segment of that name."
        )
    if nameless := [one for one in others if is_nameless(one.name, one.code) and not one.is_empty()]:
        raise DgsegError(
            f"{drawing.path} has a segment, {_listed(nameless)}, whose name does not say whether it is part of the "
            f"{' or '.join(vocabulary.structures)}. Name it, or delete it."
        )
    notes = [f"It has no segment of the {name}, which is taken to be absent." for name in missing]
    return notes + ([f"These segments are of other things, and are left out: {_listed(others)}."] if others else [])


def _joined(name: str, segments: list[Segment], vocabulary: Vocabulary, drawing: Drawing) -> np.ndarray:
    """Several segments may be parts of a structure, as lesions are. Two versions of it are refused."""
    first, *rest = [segment for segment in segments if not segment.is_empty()] or segments[:1]
    joined = first.region()
    for segment in rest:
        region = segment.region()
        shared, sizes = np.count_nonzero(joined & region), (np.count_nonzero(joined), np.count_nonzero(region))
        # An added segment may inherit the organ's code, whatever it is then called.
        is_stranger = vocabulary.described[name].category == "anatomy" and (
            bool(vocabulary.named(segment.name)) != bool(vocabulary.named(first.name))
        )
        if shared < max(sizes) and (is_stranger or shared > _MOST_SHARED * min(sizes)):
            raise DgsegError(f"{drawing.path} has several outlines of the {name}: {_listed(segments)}. Keep one.")
        joined = joined | region
    return joined


def _painted(regions: dict[str, np.ndarray], vocabulary: Vocabulary, drawing: Drawing) -> tuple[np.ndarray, list[str]]:
    """Outer structures are painted first, so a cup may lie on its disc or be cut out of it."""
    of = vocabulary.classes
    classes, notes = np.zeros_like(next(iter(regions.values())), np.uint8), []
    order = sorted(regions, key=lambda name: (-len(of[name]), -np.count_nonzero(regions[name]), name))
    undivided = []
    for name in order:
        # The classes that are this structure, and no other that it does not lie in.
        own = of[name].difference(*(of[other] for other in vocabulary.structures if not of[name] <= of[other]))
        if own:
            classes[regions[name]] = min(own)
        else:
            undivided.append(name)
    for one, other in itertools.combinations(order, 2):
        if of[one] <= of[other] or of[other] <= of[one] or not (both := regions[one] & regions[other]).any():
            continue
        if shared := of[one] & of[other]:
            classes[both] = min(shared)
        else:
            notes.append(f"Where the {one} and the {other} overlap, the {other} is taken.")
    for name in undivided:
        if np.count_nonzero(regions[name] & (classes == 0)) > _MOST_UNDIVIDED * np.count_nonzero(regions[name]):
            parts = " and ".join(other for other in vocabulary.structures if of[other] < of[name])
            raise DgsegError(f"{drawing.path} does not divide the {name} into {parts}. Add a segment for each part.")
    return classes, notes
