"""The guard against commands that stock MONAI would accept, and that would silently not do what they say."""

import difflib
import inspect
import pydoc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser

from common.errors import DgsegError
from common.store.configs import changes, ids_in_use, read_config, referenced_ids

Config = dict[str, Any]

USUAL_EPOCHS = 4

# Plain dictionaries of settings, in which MONAI would accept any new key.
_SECTIONS = ("train", "validate", "test")
_READ_BY_MONAI = ("initialize", "run", "finalize", "save_execute_config")


def check_run_id(asked: str, run_id: str, actual: Config, original: Config, file: str) -> None:
    added_by_user = asked in actual and asked not in original
    if asked not in (run_id, "run") and not added_by_user:
        raise DgsegError(f"{file} has no run id {asked!r}. Use `python -m monai.bundle run {run_id} ...`.")


def check_settings(actual: Config, original: Config, file: str, bundle_root: str) -> None:
    """Refuse a setting that does not exist, or that has no effect.

    Args:
        actual: the config with every overlay and override applied.
        original: the same as the bundle's own ``file`` has it.
    """
    _check_names(actual, original, file)
    _check_arguments(actual)
    changed = changes(actual, original)
    if file == "train.json":
        _check_training(actual, changed, Path(bundle_root))
    programs = [name for name, value in actual.items() if name not in original and _is_program(value)]
    in_use = ids_in_use(actual, [*_READ_BY_MONAI, *programs])
    for name in changed:
        if name in original and name not in in_use:
            raise DgsegError(f"--{name} has no effect, since the entry that read it was replaced. Leave one out.")
    _check_references({name: actual[name] for name in in_use if name in actual}, original)


def _check_references(in_use: Config, original: Config) -> None:
    """Refuse an entry that reads a part of another, once that other has been replaced."""
    now, before = ConfigParser(in_use), ConfigParser(original)
    for name, value in reversed(list(_settings(in_use))):
        for reference in sorted(referenced_ids(value)):
            if reference in before and reference not in now:
                raise DgsegError(
                    f"{name} reads {reference}, which the new {reference.split('#')[0]} does not have. The two work "
                    f"together, so replace --{name} as well."
                )


def _check_names(actual: Config, original: Config, file: str) -> None:
    known = dict(_settings(original))
    referenced = referenced_ids(actual)
    for name, value in _settings(actual):
        is_read = name in known or any(f"{reference}#".startswith(f"{name}#") for reference in referenced)
        if not is_read and not name.startswith("_") and name not in _READ_BY_MONAI and not _is_program(value):
            close = difflib.get_close_matches(name, list(known), n=1)
            plain = [
                key for key, default in known.items() if not isinstance(default, dict) and not _is_program(default)
            ]
            advice = f"Did you mean {close[0]!r}?" if close else f"Its settings include: {', '.join(plain)}."
            raise DgsegError(f"{file} has no setting {name!r}. {advice}")


def _check_training(actual: Config, changed: Config, bundle_root: Path) -> None:
    """Settings that are read, but that another setting makes idle."""
    for name in ("network", "network_def"):
        if name in changed and "backbone" not in changed[name]:
            raise DgsegError(
                f"--{name} is a method on a backbone. Give another network as --network_def#backbone, and another "
                "method as --method."
            )
    optimizer, schedule = actual.get("optimizer"), actual.get("schedule")
    if isinstance(optimizer, dict) and "params" in optimizer:
        raise DgsegError(
            'The trainer gives the optimizer its parameters. In the place of params, give it "_mode_": "callable".'
        )
    if isinstance(schedule, dict) and "optimizer" in schedule:
        raise DgsegError(
            "The schedule is a function of the step, such as common.engines.PolynomialDecay, and takes no optimizer."
        )
    # What a paper's overlay sets is a recipe's default too. One that is in use is known by its schedule.
    overlays = [read_config(bundle_root, path.name) for path in bundle_root.glob("configs/paper*.json")]
    papers = [overlay.items() for overlay in overlays if overlay.get("schedule") == schedule]
    typed = {name: value for name, value in changed.items() if not any((name, value) in paper for paper in papers)}
    task, trainer = actual.get("task", {}), actual.get("train", {}).get("trainer", {})
    interval, epochs = actual.get("val_interval"), trainer.get("max_epochs") or USUAL_EPOCHS
    idle = {
        "train#inferer": (True, "training calls the network itself. Validation and prediction use --inferer"),
        "network_def#num_sites": (True, "the number of sites follows from the data"),
        "network_def#num_classes": (
            actual["network_def"].get("num_classes") != len(task.get("label_values", ())),
            "the number of classes follows from --task#label_values",
        ),
        "encoder_weights": (
            actual.get("init_from") and actual.get("encoder_weights") not in (None, "none"),
            "the encoder starts from --init_from",
        ),
        "test_fraction": (actual.get("within_site") is not None, "--within_site tests one fold"),
        "val_interval": (
            isinstance(interval, int) and isinstance(epochs, int) and interval > epochs,
            f"the run has only {epochs} parts to validate after. Raise --train#trainer#max_epochs",
        ),
    }
    for name, (is_idle, reason) in idle.items():
        if is_idle and any(f"{key}#".startswith(f"{name}#") for key in typed):
            raise DgsegError(f"--{name} has no effect: {reason}.")


def _check_arguments(node: Any) -> None:
    """Refuse an argument that one of our components does not take, before any data is read."""
    if isinstance(node, dict) and str(node.get("_target_")).startswith("common."):
        component = pydoc.locate(node["_target_"])
        if not callable(component):
            raise DgsegError(
                f"dgseg has no component {node['_target_']}. Check the name, or upgrade dgseg. If it is your own, "
                "rename its package, as common is the name of dgseg's."
            )
        taken = inspect.signature(component).parameters
        unknown = sorted(node.keys() - taken.keys() - ConfigComponent.non_arg_keys)
        if unknown and not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
            raise DgsegError(f"{node['_target_']} has no setting {unknown[0]!r}. It takes: {', '.join(taken)}.")
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _check_arguments(child)


def _settings(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        yield name, value
        if name in _SECTIONS and isinstance(value, dict):
            yield from ((f"{name}#{key}", inner) for key, inner in value.items())


def _is_program(value: Any) -> bool:
    """Whether this is a user's own run id or import, which needs no reference to it."""
    if isinstance(value, list):
        return any(map(_is_program, value))
    return isinstance(value, str) and value.startswith("$")
