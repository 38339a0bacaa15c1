"""What ``run.json`` records of a run's config, and taking up a run that an earlier release began."""

import json
from pathlib import Path
from typing import Any

from common.arguments import as_path
from common.store.configs import canonical, changes
from common.store.migration import is_format_1, migrated, was_default, was_gained

# What MONAI's --tracking adds, beside its handlers.
_TRACKING = ("tracking_uri", "experiment_name", "run_name", "save_execute_config", "is_not_rank0")
# Settings that may change between a run and its resumption.
_INCIDENTAL = (
    *("_meta_", "bundle_root", "dataset_dir", "output_dir"),
    *("device", "cache_limit_gb", "checkpoint_seconds", "keep_masks", "calibrate"),
)
# Format 1 stated these, where the configs now work them out from the task.
_NOW_DERIVED = ("num_classes", "in_channels", "context_slices")


def without_tracking(node: Any) -> Any:
    """A config without experiment tracking, which names a server or a path and does not shape the weights."""
    if isinstance(node, list):
        return [without_tracking(item) for item in node if not _is_tracker(item)]
    if not isinstance(node, dict):
        return node
    kept = {key: without_tracking(value) for key, value in node.items() if key not in _TRACKING}
    return {key: value for key, value in kept.items() if not (key == "val_handlers" and value == [])}


def _is_tracker(node: Any) -> bool:
    return isinstance(node, dict) and str(node.get("_target_")).endswith("MLFlowHandler")


def run_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The entries of a training config that must stay as they are until the run ends."""
    settings = {key: value for key, value in without_tracking(migrated(config)).items() if key not in _INCIDENTAL}
    return json.loads(json.dumps(settings, default=str))


def read_record(folder: Path) -> dict[str, Any] | None:
    """A folder's ``run.json``, if it has one of ours."""
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and record.keys() >= {"settings", "data", "finished"} else None


def earlier_recipe(config: dict[str, Any], original: dict[str, Any]) -> dict[str, Any] | None:
    """``config`` with the recipe of the format 1 run in its ``output_dir``, if it repeats that run's command.

    The config has gained entries since, which would change the split and the samples. A run must end as it began.

    Args:
        original: the config as its file has it, before overlays and overrides.
    """
    output_dir = config.get("output_dir")
    record = read_record(as_path(output_dir, "output_dir")) if isinstance(output_dir, str | Path) else None
    if record is None or not is_format_1(record["settings"]):
        return None
    # The run folder compares these two itself, as it records them in another form than they are typed.
    recorded = {
        key: value for key, value in run_settings(record["settings"]).items() if key not in ("holdout", "processes")
    }
    asked = {key: value for key, value in run_settings(config).items() if key != "holdout"}
    typed = changes(asked, original)
    is_typed_alike = all(canonical(value) == canonical(_at(recorded, name)) for name, value in typed.items())
    if not is_typed_alike or not _is_kept(recorded, asked):
        return None
    return recorded | {key: config[key] for key in (*_INCIDENTAL, "holdout") if key in config}


def _is_kept(recorded: Any, asked: Any, name: str = "") -> bool:
    """Whether all that was recorded is still asked for.

    Entries that the config has gained since do not count, and nor do defaults that it has changed.
    """
    if name.rpartition("#")[2] in _NOW_DERIVED or was_default(name, recorded):
        return True
    if isinstance(recorded, dict) and isinstance(asked, dict):
        return all(
            key in asked and _is_kept(value, asked[key], f"{name}#{key}".removeprefix("#"))
            for key, value in recorded.items()
            if key != "as_published"  # Format 1 had no other way to train.
        )
    if isinstance(recorded, list) and isinstance(asked, list):
        earlier = [step for step in asked if not was_gained(step)]
        return len(recorded) == len(earlier) and all(map(_is_kept, recorded, earlier))
    return canonical(recorded) == canonical(asked)


def _at(config: Any, name: str) -> Any:
    for key in name.split("#"):
        config = config.get(key) if isinstance(config, dict) else None
    return config
