"""A bundle's README: how to use it, how it was trained, and how it scored on the cases that were held out."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from common.store.terms import CODE_LICENCE, training_of

USE = "Install and predict"
SCORES = "Held-out scores"
_SCORE_COLUMNS = {"dice": ("Dice", 3), "iou": ("IoU", 3), "asd": ("ASD", 2), "hd95": ("HD95", 2)}


def trained_card(metadata: Mapping[str, Any], recipe_card: str, scores: str, training: str = "") -> str:
    """The card of trained weights. Of the recipe's card it takes only what is true of any weights.

    Args:
        training: the text on how they were trained, if it is not to be made from ``metadata``.
    """
    about = f"{_text(metadata['task']).rstrip('.')}. " if metadata.get("task") else ""
    sections = {
        USE: how_to_use(metadata),
        "Input and output": section(recipe_card, "Input and output"),
        "Training": training or _training(training_of(metadata)),
        SCORES: scores,
        "Terms": f"`LICENSE` holds the terms of the weights. `{CODE_LICENCE}` covers only the configs and code.",
    }
    body = "".join(f"\n## {heading}\n\n{text}\n" for heading, text in sections.items() if text)
    title = _code(metadata.get("name", "bundle"))
    return f"# {title}\n\n{about}**For research only: this is not a medical device.**\n{body}"


def how_to_use(metadata: Mapping[str, Any]) -> str:
    version = metadata.get("required_packages_version", {}).get("dgseg")
    return (
        "With Python 3.11 or newer, run these in the folder that holds `configs/` and `models/`:\n\n"
        "```sh\npip install PATH/TO/dgseg\ndgseg predict . INPUT -o OUT\n```\n\n"
        f"`PATH/TO/dgseg` is a checkout or a wheel of dgseg{f' {_text(version)} or later' if version else ''}. "
        "`INPUT` is an image, or a folder of images or of DICOM. The masks go to `OUT/masks`, and `OUT/results.csv` "
        "says which of them need review."
    )


def scores_text(summary: Sequence[Mapping[str, str]], source_sites: Collection[str]) -> str:
    """A table of the rows of a run's ``summary.csv``, which are means by site.

    Unseen sites get numbers, as a bundle names only the sites that shaped its weights.
    """
    no_unseen_site = "**No site was held out, so nothing shows how these weights do at a new one.**"
    if not summary:
        return f"{no_unseen_site} No case was set aside for testing either."
    shown = {column: form for column, form in _SCORE_COLUMNS.items() if column in summary[0]}
    unseen = list(dict.fromkeys(row["site"] for row in summary if row["site"] not in source_sites))
    lines = [["Site", "Structure", "Cases", *(title for title, _ in shown.values()), "Unit"]]
    lines.append(["---"] * len(lines[0]))
    for row in sorted(summary, key=lambda row: row["site"] in source_sites):
        figures = [f"{float(row[column]):.{digits}f}" if row[column] else "" for column, (_, digits) in shown.items()]
        name = row["site"]
        site = f"Unseen site {unseen.index(name) + 1}" if name in unseen else f"{_code(name)}, seen in training"
        lines.append([site, _code(row["structure"]), row["cases"], *figures, row["unit"]])
    table = "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
    opening = "These are means over cases that took no part in training these weights or in choosing them."
    if not unseen:
        opening = f"{no_unseen_site} {opening}"
    return f"{opening} The unit is that of the distances, which leave out empty masks.\n\n{table}"


def section(card: str, heading: str) -> str:
    found = _find(card, heading)
    return found[1].strip() if found else ""


def with_section(card: str, heading: str, text: str) -> str:
    """The card with ``text`` under ``heading``. A new section goes before the others."""
    if found := _find(card, heading):
        before, after = card[: found.start()], card[found.end() :]
    else:
        before, mark, rest = card.partition("\n## ")
        before, after = f"{before.rstrip()}\n\n".lstrip(), mark.lstrip() + rest
    return f"{before}## {heading}\n\n{text}\n" + (f"\n{after}" if after else "")


def _find(card: str, heading: str) -> re.Match[str] | None:
    return re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", card, re.MULTILINE | re.DOTALL)


def _training(training: Mapping[str, Any]) -> str:
    if not training.keys() >= {"method", "steps", "seed", "cases", "sites"}:
        return ""
    start = f", starting from {_code(training['init_from'])}" if training.get("init_from") else ""
    return (
        f"These weights were trained with {_code(training['method'])} for {training['steps']} steps (seed "
        f"{training['seed']}) on {training['cases']} cases of {', '.join(map(_code, training['sites']))}{start}."
    )


def _code(name: Any) -> str:
    """A user's name for something, which must stay text wherever the card is shown."""
    return f"`{' '.join(str(name).replace('`', '').split())}`"


def _text(words: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>#])", r"\\\1", " ".join(str(words).split()))
