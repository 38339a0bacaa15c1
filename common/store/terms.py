"""The terms of a bundle's weights, which are its ``LICENSE``. The licence of its code lies beside that."""

import re
import textwrap
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from common.store.catalogue import built_in_bundles
from common.store.configs import read_config

CODE_LICENCE = "LICENSE.code"
DATA_TERMS = "docs/data_license.txt"
_LINE_LENGTH = 110
_FAMILIES = {"convnext": "a ConvNeXt ", "edgenext": "an EdgeNeXt by Muhammad Maaz et al. (2022), "}


def read_text(root: Path, name: str) -> str:
    """One of a bundle's documents; empty if it has none of that name."""
    return (root / name).read_text(encoding="utf-8-sig", errors="replace") if (root / name).is_file() else ""


def is_apache(text: str) -> bool:
    """The test by which MONAI's ``push_to_hf_hub`` labels a whole repository Apache-2.0, given its ``LICENSE``."""
    return "Apache License" in text and "Version 2.0" in text


def code_licence(root: Path) -> str:
    """That of the bundle in ``root``, or else dgseg's, which wrote its configs."""
    roots = (root, *built_in_bundles().values())
    return next(
        text for each in roots for name in (CODE_LICENCE, "LICENSE") if is_apache(text := read_text(each, name))
    )


def stated_terms(root: Path) -> str:
    """The terms of the weights in ``root``. A bundle of 0.2.0 has the code's licence in their place."""
    text = read_text(root, "LICENSE")
    if text.strip() and (not is_apache(text) or (root / CODE_LICENCE).is_file()):
        return text
    metadata = read_config(root, "metadata.json")
    parts = []
    if earlier := training_of(metadata).get("init_from"):
        parts.append(
            _wrapped(
                f"They were fine-tuned from {earlier}, whose terms hold too. dgseg's built-in weights, and any "
                "fine-tuned from them, are for non-commercial research only."
            )
        )
    if data_terms := read_text(root, DATA_TERMS):
        parts.append(_quoted(f"{DATA_TERMS} says:", data_terms))
    train = read_config(root, "train.json") if (root / "configs" / "train.json").is_file() else {}
    return _terms(metadata, *parts, encoder_credit(train.get("encoder_weights")))


def trained_terms(source: Path, metadata: Mapping[str, Any], encoder_weights: str | None, start: Path | None) -> str:
    """The terms of new weights, trained with the bundle in ``source`` and perhaps from the weights in ``start``."""
    parts = []
    if (source / DATA_TERMS).is_file():
        parts.append(f"If any of the data named in {DATA_TERMS} was used, the terms given there hold.")
    own = read_text(source, "LICENSE")
    if own.strip() and not is_apache(own) and not (source / "models" / "model.pt").is_file():
        parts.append(_quoted("The bundle that they were trained with says:", own))
    if start:
        earlier = training_of(metadata).get("init_from")
        parts.append(_quoted(f"They were fine-tuned from {earlier}, whose terms hold too:", stated_terms(start)))
    return _terms(metadata, *parts, "" if start else encoder_credit(encoder_weights))


def training_of(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    return metadata.get("dgseg", {}).get("training") or {}


def encoder_credit(encoder_weights: Any) -> str:
    """The credit for the pretrained weights that an encoder began with, by the licence that timm records."""
    if not isinstance(encoder_weights, str) or encoder_weights.lower() in ("", "none"):
        return ""
    if Path(encoder_weights).expanduser().is_file() or not re.fullmatch(r"[\w.-]+/[\w.-]+", encoder_weights):
        return "The encoder began with weights from a file, whose terms hold too."
    import timm

    owner, name = encoder_weights.split("/")
    about = timm.get_pretrained_cfg(name) if owner == "timm" and timm.list_pretrained(name) else None
    if about is None:
        return f"The encoder began with the weights {encoder_weights}, whose terms hold too."
    began = f"The encoder began with the {'ImageNet ' if 'in1k' in name else ''}weights {encoder_weights}"
    if about.origin_url == "https://github.com/pytorch/vision":
        notice = (resources.files(__package__) / "torchvision_licence.txt").read_text(encoding="utf-8")
        return _quoted(f"{began}, which are torchvision's, under the BSD-3-Clause licence:", notice)
    licence = (about.license or "stated on their model card").capitalize().replace("Mit", "MIT")
    family = next((words for start, words in _FAMILIES.items() if name.startswith(start)), "")
    return _wrapped(f"{began}, {family}from Ross Wightman's timm. Their licence is {licence}.")


def _terms(metadata: Mapping[str, Any], *parts: str) -> str:
    sites = training_of(metadata).get("sites")
    opening = (
        f"Terms of the weights of {metadata.get('name', 'this bundle')}",
        f"The configs and code are under the Apache-2.0 licence in {CODE_LICENCE}. The weights in models/ are not.",
        _wrapped(
            f"They take the terms of the data that they were trained on{f' ({_listed(sites)})' if sites else ''}. "
            "Whoever trained them should state those terms here. Where none are stated, ask before you use the "
            "weights or pass them on."
        ),
    )
    text = "\n\n".join(filter(None, (*opening, *parts))) + "\n"
    # MONAI would take either phrase, even in a quotation, for the licence of the whole.
    return re.sub(r"(Apache|MIT) License", r"\1 licence", text)


def _listed(sites: Any) -> str:
    return f"site{'s' if len(sites) > 1 else ''} {', '.join(sites)}"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _LINE_LENGTH, break_on_hyphens=False, break_long_words=False)


def _quoted(heading: str, text: str) -> str:
    return f"{_wrapped(heading)}\n\n{textwrap.indent(text.rstrip(), '    ')}"
