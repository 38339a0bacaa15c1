"""The files that tell a person what a bundle with weights is, and on what terms it may be used."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common.io.files import atomic_path
from common.io.tables import read_table
from common.store import cards, terms
from common.store.configs import read_config
from common.store.terms import CODE_LICENCE, DATA_TERMS, read_text

# People look at the top of the folder, and MONAI's upload to the Hugging Face Hub in docs/.
_CARDS = ("README.md", "docs/README.md")
_NOT_YET_SCORED = "The run stopped before it scored these weights. Repeating its command adds the scores here."
_NOT_RECORDED = "This bundle does not record any. If cases were held out, their scores are in the run's `summary.csv`."
_OWN_DATA = (
    "This bundle holds no image or label. Its weights take the terms of the data that they were trained on.\n"
    "Whoever trained them should credit that data here.\n"
)
# In a card of 0.2.0, these lead to the scores of the built-in weights.
_OLD_CARD_BEGINS = "<!-- The recipe's model card -->"
_OLD_CARD_REMARK = "The card below is the built-in bundle's: its scores were not measured on these weights."


def trained_documents(
    source: Path, metadata: Mapping[str, Any], *, encoder_weights: str | None = None, start: Path | None = None
) -> dict[str, bytes]:
    """The README, terms and credits of a newly trained bundle, by their paths in it.

    Args:
        source: the bundle whose configs trained it. It need have no document of its own.
        encoder_weights: the hub name or the file of the weights that the encoder began with.
        start: the bundle that it was fine-tuned from.
    """
    card = cards.trained_card(metadata, read_text(source, "docs/README.md"), _NOT_YET_SCORED)
    credits = dict.fromkeys(read_text(root, DATA_TERMS) for root in (source, start) if root)
    texts = dict.fromkeys(_CARDS, card) | {
        "LICENSE": terms.trained_terms(source, metadata, encoder_weights, start),
        CODE_LICENCE: terms.code_licence(source),
        DATA_TERMS: "\n".join(filter(None, credits)) or _OWN_DATA,
    }
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def record_scores(bundle: Path, summary: Path) -> None:
    """Put a run's ``summary.csv``, which it has only if cases were held out, in its bundle's README."""
    if cards_of_bundle := [name for name in _CARDS if (bundle / name).is_file()]:
        sources = terms.training_of(read_config(bundle, "metadata.json")).get("source_sites", ())
        scores = cards.scores_text(read_table(summary) if summary.is_file() else [], sources)
        for name in cards_of_bundle:
            with atomic_path(bundle / name) as temporary:
                card = cards.with_section(read_text(bundle, name), cards.SCORES, scores)
                temporary.write_text(card, encoding="utf-8")


def documents_to_export(root: Path) -> dict[str, bytes]:
    """What an export holds in place of, or besides, the files of a built-in bundle or one of 0.2.0."""
    texts = {}
    if (stated := terms.stated_terms(root)) != read_text(root, "LICENSE"):
        texts["LICENSE"] = stated
    is_current = (root / CODE_LICENCE).is_file()
    if not is_current:
        texts[CODE_LICENCE] = terms.code_licence(root)
    if not (is_current and (root / "README.md").is_file()):
        texts |= dict.fromkeys(_CARDS, _card_to_export(root))
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def _card_to_export(root: Path) -> str:
    metadata, card = read_config(root, "metadata.json"), read_text(root, "docs/README.md")
    if card.strip() and _OLD_CARD_BEGINS not in card:
        return (
            card if cards.section(card, cards.USE) else cards.with_section(card, cards.USE, cards.how_to_use(metadata))
        )
    training, _, recipe_card = card.partition(_OLD_CARD_BEGINS)
    return cards.trained_card(metadata, recipe_card, _NOT_RECORDED, training.replace(_OLD_CARD_REMARK, "").strip())
