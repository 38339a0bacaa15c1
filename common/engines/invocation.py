"""What the running config knows of itself, and the guard against commands that would silently do nothing."""

import difflib
import inspect
import pydoc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser, ConfigWorkflow

from common.entry_points import set_up_bundle_runner
from common.errors import DgsegError
from common.store.configs import check_format, read_config, referenced_ids

# Plain dictionaries of settings, in which MONAI would accept any new key.
_SECTIONS = ("train", "validate", "test")
_READ_BY_MONAI = ("finalize", "save_execute_config")


@dataclass(frozen=True)
class Invocation:
    """The parser at work, with every overlay and override applied; and its workflow, if it has one."""

    parser: ConfigParser
    workflow: ConfigWorkflow | None


def current_invocation() -> Invocation:
    """MONAI tells a config neither its path, its run id nor its overrides. The callers on the stack know."""
    parser, frame = None, inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, ConfigParser):
            parser = parser or caller
        elif isinstance(caller, ConfigWorkflow) and caller.parser is parser:
            return Invocation(caller.parser, caller)
    if parser is None:
        raise DgsegError("This component works only inside a bundle's config.")
    return Invocation(parser, None)


def find_bundle_root() -> str:
    """The folder above the running config's own."""
    workflow = current_invocation().workflow
    if workflow is None:
        raise DgsegError("This config does not know where its bundle is. Set bundle_root.")
    return str(workflow.config_root_path.resolve().parent)


def check_invocation(bundle_root: str, config: str, run_id: str) -> None:
    """Refuse a run id that would do no work, and a setting that nothing reads.

    Args:
        config: the name of the bundle's own config file.
        run_id: the id that does that file's work.
    """
    set_up_bundle_runner()
    check_format(bundle_root)
    invocation = current_invocation()
    original, actual = read_config(bundle_root, config), invocation.parser.get()
    asked = invocation.workflow.run_id if invocation.workflow else run_id
    added_by_user = asked in actual and asked not in original
    if asked not in (run_id, "run") and not added_by_user:
        raise DgsegError(f"{config} has no run id {asked!r}. Use `python -m monai.bundle run {run_id} ...`.")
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
            raise DgsegError(f"{config} has no setting {name!r}. {advice}")
    _check_arguments(actual)


def _check_arguments(node: Any) -> None:
    """Refuse an argument that one of our components does not take, before any data is read."""
    if isinstance(node, dict) and str(node.get("_target_")).startswith("common."):
        component = pydoc.locate(node["_target_"])
        if not callable(component):
            raise DgsegError(f"dgseg has no component {node['_target_']}. Check the name, or upgrade dgseg.")
        taken = inspect.signature(component).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
            for name in node.keys() - taken.keys() - ConfigComponent.non_arg_keys:
                raise DgsegError(f"{node['_target_']} has no setting {name!r}. It takes: {', '.join(taken)}.")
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
