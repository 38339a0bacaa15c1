"""The configs of a trained bundle: what was really used, and nothing that tells of the training data."""

from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from common.store.configs import ids_in_use, read_config
from common.store.resolver import literal
from common.store.runs import without_tracking

# The model itself. Every config of a bundle holds the same, with no reference to a setting of one run.
MODEL_IDS = ("task", "patch_size", "network_def", "preprocessing", "inferer", "postprocessing")

# Fixed here, not taken from the source bundle, since users type their paths into its files too.
_BLANK: dict[str, Any] = {
    "bundle_root": {"_target_": "common.engines.find_bundle_root"},
    "dataset_dir": None,
    "output_dir": None,
    "holdout": None,
    "within_site": None,
    "init_from": None,
    "sites": None,
    "device": "auto",
    "series": None,
    "with_bundles": [],
    "fold": 0,
    "calibrate": True,
    "method": "@network_def#method",
    "train#dataset#data": "$@split.train",
    "validate#dataset#data": "$@split.validation",
}
# Components whose overrides may name a path or a site. These go back to the source bundle's.
_RESET = ("survey", "split", "run_folder", "start", "calibrator", "bundle_writer", "test")
_RESET_IN_TRAIN = ("train#dataset#spill_dir", "train#handlers")
# A trained bundle has its recipe, and not the plan from which that could be made again.
_PLANNER = "common.recipes.plan_without_held_out"
_ENTRY_POINTS = ("imports", "initialize", "finalize", "run", "train", "validate", "dataset_dir", "output_dir")


def stored_configs(parser: ConfigParser, source: Path, *, num_sites: int) -> dict[str, dict[str, Any]]:
    """``train.json``, ``evaluate.json`` and ``inference.json``, from the config that is training."""
    model = {name: literal(parser, name, keep=MODEL_IDS) for name in MODEL_IDS if name != "network_def"}
    model["network_def"] = literal(parser, "network", keep=MODEL_IDS)
    model["network_def"]["num_sites"] = num_sites
    del model["network_def"]["encoder_weights"]

    configs = {
        name: ConfigParser(read_config(source, name)) for name in ("train.json", "evaluate.json", "inference.json")
    }
    train = ConfigParser(without_tracking(parser.get()))
    original = configs["train.json"]
    train.update({name: original[name] for name in _RESET + _RESET_IN_TRAIN if name in original})
    if "calibrator#most_cases" in parser and "calibrator#most_cases" in train:
        train["calibrator#most_cases"] = literal(parser, "calibrator#most_cases")
    weights = literal(parser, "encoder_weights")
    train["encoder_weights"] = "none" if weights and Path(weights).expanduser().is_file() else weights
    train["initialize"] = [step for step in train["initialize"] if _PLANNER not in str(step)]
    configs["train.json"] = train
    configs["evaluate.json"]["one_way_asd"] = literal(parser, "one_way_asd")
    for config in configs.values():
        config.update(model | {name: value for name, value in _BLANK.items() if name in config})
    return {name: _in_use(config.get()) for name, config in configs.items()}


def _in_use(config: dict[str, Any]) -> dict[str, Any]:
    """Without the entries that nothing refers to any more, such as a user's own name for a data folder."""
    kept = ids_in_use(config, [*_ENTRY_POINTS, *MODEL_IDS])
    return {key: value for key, value in config.items() if key in kept and key != "_meta_"}
