"""Body parts: the words that headers use for them, and which lie in which."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple


class _Part(NamedTuple):
    """``words`` matches at the start of a word. ``within`` lists every part that holds this one."""

    words: str
    within: tuple[str, ...] = ()
    sex: str | None = None


_PARTS = {
    "head": _Part(
        r"head(?! ?(first|to|coil))|skull|cranial|kopf|sch(ae|ä)del|sinus|face\b|facial|jaw|mandib|maxill|tmj|iac\b"
    ),
    "brain": _Part(r"brain|cerebr|(ge)?hirn|pituitar", ("head",)),
    "eye": _Part(r"eyes?\b|orbit|retina|macula|optic|ocular|choroid|cornea", ("head",)),
    "neck": _Part(r"(head)?neck|hals|laryn|pharyn|throat|carotid"),
    "thyroid": _Part(r"thyroid", ("neck",)),
    "chest": _Part(r"(neck)?chest|thora(?!cic spine|columbar)|t[oó]rax|torace|mediastin"),
    "lung": _Part(r"lung|pulm|poumon|bronch", ("chest",)),
    "heart": _Part(r"heart|cardiac|coronary|herz", ("chest",)),
    "breast": _Part(r"breast|mamm"),
    "oesophagus": _Part(r"o?esophag|ösophag", ("neck", "chest")),
    "abdomen": _Part(r"(neck)?(chest)?abd"),
    "liver": _Part(r"liver|hepat|leber", ("abdomen",)),
    "gallbladder": _Part(r"gall ?bladder|bile|biliary|mrcp", ("abdomen",)),
    "pancreas": _Part(r"pan[ck]rea", ("abdomen",)),
    "spleen": _Part(r"spleen|splenic(?! flex)", ("abdomen",)),
    "kidney": _Part(r"kidney|renal|niere", ("abdomen",)),
    "adrenal": _Part(r"adrenal", ("abdomen",)),
    "stomach": _Part(r"stomach|gastr(ic|osc)|pylor", ("abdomen",)),
    "small bowel": _Part(r"small ?(bowel|intestine)|duoden|jejun|ileum", ("abdomen",)),
    "colon": _Part(
        r"(ascending|descending|transverse)?colon|colorect|large ?(bowel|intestine)|sigmoid|ca?ecum|rect(um|al)|anus\b",
        ("abdomen", "pelvis"),
    ),
    "pelvis": _Part(r"(neck)?(chest)?(abd(omen)?)?pelv|be[ck]ken"),
    "bladder": _Part(r"(?<!gall )bladder", ("pelvis",)),
    "prostate": _Part(r"prosta", ("pelvis",), "M"),
    "testis": _Part(r"testi[sc]|testes|scrot", ("pelvis",), "M"),
    "uterus": _Part(r"uter(us|in)|cervix|endometri|vagina", ("pelvis",), "F"),
    "ovary": _Part(r"ovar", ("pelvis",), "F"),
    "spine": _Part(r"(c|t|l|s|ct|tl|ls)?spine(?! coil)|spinal|vertebr|lumbar|[hbl]ws\b"),
    "limb": _Part(r"limb|extremit"),
    "shoulder": _Part(r"shoulder|schulter", ("limb",)),
    "arm": _Part(r"(fore)?arm\b|elbow|humerus", ("limb",)),
    "hand": _Part(r"hand\b|wrist|finger|thumb", ("limb",)),
    "hip": _Part(r"hips?\b", ("limb",)),
    "leg": _Part(r"legs?\b|thigh|femur|calf|tibia", ("limb",)),
    "knee": _Part(r"knee|knie", ("limb",)),
    "foot": _Part(r"(?<!to )foot|ankle", ("limb",)),
    "skin": _Part(r"skin\b"),
}
BODY_PARTS = tuple(_PARTS)
_WHOLE_BODY = r"(whole|total|entire|full) ?body|\b(cap|tap|trunk|torso)\b"
_NEIGHBOURS = ({"head", "neck"}, {"neck", "chest"}, {"chest", "abdomen"}, {"abdomen", "pelvis"})


def parts_named(text: str) -> set[str]:
    """The body parts that a header's text names. The whole body is none in particular."""
    words = re.sub(r"[\W\d_]+", " ", text.lower())
    if re.search(_WHOLE_BODY, words):
        return set()
    return {name for name, part in _PARTS.items() if re.search(rf"\b(?:{part.words})", words)}


def lies_in(part: str, other: str) -> bool:
    return part == other or other in _PARTS[part].within


def may_show(named: Collection[str], wanted: Collection[str], sex: str | None = None) -> bool:
    """Whether an image of the ``named`` parts may show a ``wanted`` one, in a patient of that ``sex``."""
    if not named or not wanted:
        return True
    possible = [part for part in named if sex is None or _PARTS[part].sex in (None, sex)]
    # Scanners file their protocols for the pelvis under the abdomen.
    regions = _regions(wanted) | ({"abdomen"} if "pelvis" in _regions(wanted) else set())
    return any(part in regions or any(lies_in(part, other) for other in wanted) for part in possible)


def are_neighbours(named: Collection[str], wanted: Collection[str]) -> bool:
    """Whether one examination often covers both."""
    return any({part, other} in _NEIGHBOURS for part in _regions(named) for other in _regions(wanted))


def _regions(parts: Collection[str]) -> set[str]:
    return {region for part in parts for region in (part, *_PARTS[part].within)}
