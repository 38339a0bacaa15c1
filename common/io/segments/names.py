"""Which of a task's structures a segment is, by its name or its code and never by its number."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from common.io.description import Description, Descriptions

# Words that people add to a name without meaning anything else by it.
_ASIDES = {"copy", "corrected", "correction", "edited", "edit", "final", "manual", "new", "revised", "reviewed"}
_ASIDES |= {"whole", "total", "of", "the", "mask", "label", "seg", "segmentation", "segment", "roi", "unnamed"}
_SPELLINGS = (("oe", "e"), ("ae", "e"), ("our", "or"), ("disk", "disc"))
# What editors give every new segment.
_VAGUE_CODES = (codes.SCT.Tissue, codes.SCT.Organ, codes.SCT.AnatomicalStructure)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).casefold()
    for spelling, usual in _SPELLINGS:
        spaced = spaced.replace(spelling, usual)
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def _telling_words(name: str, *, numbers: bool = False) -> frozenset[str]:
    """Without asides and endings in s, and without numbers unless those are asked for."""
    words = (word for word in _words(name) if word not in _ASIDES and (numbers or not re.fullmatch(r"v|\d+", word)))
    return frozenset(word.removesuffix("s") for word in words) - {""}


def is_nameless(name: str, code: Code | None) -> bool:
    """Whether a segment is as an editor makes it, such as Segment_2, and so may be anything."""
    return _telling_words(name) <= {"tissue"} and (code is None or code in _VAGUE_CODES)


def names_another_thing(name: str, category: str) -> bool:
    """Whether DICOM has ``name`` as a term for what a structure of this category is not. A lesion may be a "mass"."""
    return _telling_words(name) in _standard_terms(only_anatomy=category != "anatomy")


@cache
def _standard_terms(*, only_anatomy: bool) -> set[frozenset[str]]:
    """The types of segments, from context groups 7192 and 7151."""
    group = codes.CID7192 if only_anatomy else codes.CID7151
    return {_telling_words(code.meaning) for code in group.concepts.values() if code not in _VAGUE_CODES}


class Vocabulary:
    """The names and codes by which a task knows its structures.

    Attributes:
        classes: the classes that each name stands for.

    Args:
        class_names: by number, the names of classes that are not a structure on their own.

    Example:
        ``Vocabulary({"lesion": [1]}, {}, {}).named("Lesion 2")`` is ``["lesion"]``.
    """

    def __init__(
        self, structures: Mapping[str, Sequence[int]], descriptions: Descriptions, class_names: Mapping[str, str]
    ) -> None:
        self.structures = list(structures)
        self.classes = {name: frozenset([int(number)]) for number, name in class_names.items() if int(number)}
        self.classes |= {name: frozenset(classes) for name, classes in structures.items()}
        self.described = {name: descriptions.get(name, Description()) for name in self.classes}

    def named(self, name: str) -> list[str]:
        """The structures that ``name`` stands for, by the strictest reading that finds any."""
        letters, words = "".join(_words(name)), _telling_words(name)
        for is_it in (
            lambda structure: "".join(_words(structure)) == letters,
            lambda structure: any("".join(_words(term)) == letters for term in self._terms(structure)),
            lambda structure: self._is_described_by(structure, words),
        ):
            if letters and (found := list(filter(is_it, self.classes))):
                return found
        return []

    def coded(self, code: Code | None) -> list[str]:
        """The structures that have this code. SNOMED's older SRT codes count as their SCT ones."""
        if code is None or code in _VAGUE_CODES:
            return []
        stated = {name: description.code for name, description in self.described.items()}
        return [name for name, own in stated.items() if own and Code(own[0], own[1], own[2]) == code]

    def _terms(self, structure: str) -> list[str]:
        description = self.described[structure]
        return [structure, *description.synonyms, *(description.code or ())[2:]]

    def _is_described_by(self, structure: str, words: frozenset[str]) -> bool:
        """Whether the words hold one of its terms, and nothing but the words of its terms and its region."""
        terms = [_telling_words(term, numbers=True) for term in self._terms(structure)]
        region = _telling_words("".join((self.described[structure].region or ())[2:]))
        return any(term and term <= words for term in terms) and words <= region.union(*terms)
