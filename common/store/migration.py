"""Opening what an earlier format stored, as the current one.

In format 1, a task had only a kind, label values and structures. Its DICOM codes and its rule for choosing a series
followed from the structures' names and the kind, and ``format_1.json`` holds what they were. Its methods were as
published, which decides where their blocks lie. Weights and calibrations need no change.
"""

import copy
import functools
import json
from importlib import resources
from typing import Any

_GUARD = "common.engines.check_invocation"
# What each config has gained, as an id and its value. Each is added only where the entry that holds it exists.
_ADDED: dict[str, dict[str, Any]] = {
    "train.json": {
        "keep_masks": False,
        "calibrate": True,
        "calibrator#is_wanted": "@calibrate",
        "as_published": True,
        "network#as_published": "@as_published",
        "test#evaluator#masks": "@keep_masks",
        "test#evaluator#bundle": "@bundle_writer#folder",
        "run_folder#config": "@invocation",
        "bundle_writer#config": "@invocation",
    },
    "evaluate.json": {"keep_masks": False, "evaluator#masks": "@keep_masks", "evaluator#bundle": "@bundle_root"},
    "inference.json": {
        "series": None,
        "probabilities": False,
        "with_bundles": [],
        "evaluator#probabilities": "@probabilities",
        "evaluator#with_bundles": "@with_bundles",
        "evaluator#series": "@series",
        "evaluator#config": "@invocation",
        "dataset#channels": "$@task.channels",
    },
}


def is_format_1(config: Any) -> bool:
    """Told by its wiring and not by the metadata, since the settings of a run and a copied config have none."""
    steps = config.get("initialize") if isinstance(config, dict) else None
    return isinstance(steps, list) and any(isinstance(step, dict) and step.get("_target_") == _GUARD for step in steps)


def migrated(config: Any) -> Any:
    """``config`` in the current format. One that already is, or that is an overlay or metadata, is not changed."""
    if not is_format_1(config):
        return config
    config = copy.deepcopy(config)
    for index, step in enumerate(config["initialize"]):
        if isinstance(step, dict) and step.get("_target_") == _GUARD:
            config["invocation"], config["initialize"][index] = step, "@invocation"
    for name, value in _ADDED.get(config["invocation"].get("config"), {}).items():
        *parents, key = name.split("#")
        _entry(config, parents).setdefault(key, value)
    _entry(config, ["network_def"]).setdefault("as_published", True)
    known = _known()
    _describe_task(_entry(config, ["task"]), known)
    if isinstance(config.get("measurements"), list):
        # The task now states these, and for the structures that it really has.
        config["measurements"] = [entry for entry in config["measurements"] if entry not in known["measurements"]]
    _rewire_training(config)
    return config


def was_default(name: str, value: Any) -> bool:
    """Whether an entry of ``train.json`` had this value in a format 1 recipe, and has another in today's."""
    return value in _known()["changed_defaults"].get(name, ())


def was_gained(step: Any) -> bool:
    """Whether a recipe has gained this transform since format 1."""
    return isinstance(step, dict) and step.get("_target_") in _known()["gained_steps"]


@functools.cache
def _known() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("format_1.json").read_bytes())


def _entry(config: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """The dictionary at these keys, or a new one that is part of nothing."""
    node: Any = config
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _describe_task(task: dict[str, Any], known: dict[str, Any]) -> None:
    kind = str(task.get("kind"))
    stated = copy.deepcopy(known["kinds"].get(kind, {}))
    descriptions = {}
    for name in _entry(task, ["structures"]).keys() & known["structures"].keys():
        structure = copy.deepcopy(known["structures"][name])
        descriptions[name] = structure["description"]
        if kind == structure["kind"]:
            descriptions[name] |= structure.get("description_for_kind", {})
            stated |= structure.get("task_for_kind", {})
    for key, value in (stated | {"descriptions": dict(sorted(descriptions.items()))}).items():
        task.setdefault(key, value)


def _rewire_training(config: dict[str, Any]) -> None:
    dataset = _entry(config, ["train", "dataset"])
    if dataset.get("_target_") == "common.data.CaseCache":
        dataset.setdefault("wrap", {"_target_": "common.transforms.AlignedPreprocessing", "_mode_": "callable"})
    if "start" in config:
        _entry(config, ["calibrator"]).setdefault("start", "@start")
