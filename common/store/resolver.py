"""A config entry as plain JSON, which no longer depends on the rest of its config."""

import json
from collections.abc import Collection
from typing import Any

from monai.bundle import ConfigParser

from common.errors import DgsegError
from common.store.configs import referenced_ids


def literal(parser: ConfigParser, name: str, *, keep: Collection[str] = (), build: bool = True) -> Any:
    """The entry ``name``, with its references followed and each expression that holds one replaced by its value.

    Args:
        keep: ids to which a reference stays a reference.
        build: False leaves an expression as it is if its value would take building a component.

    Example:
        >>> parser = ConfigParser({"side": 8, "task": 1, "a": ["@side", "$2 * @side", "@task"]})
        >>> literal(parser, "a", keep=["task"])
        [8, 16, '@task']
    """
    node = parser[name]
    if isinstance(node, dict):
        return {key: literal(parser, f"{name}#{key}", keep=keep, build=build) for key in node}
    if isinstance(node, list):
        return [literal(parser, f"{name}#{index}", keep=keep, build=build) for index in range(len(node))]
    if isinstance(node, str) and node.startswith("@"):
        return node if node[1:] in keep else literal(parser, node[1:], keep=keep, build=build)
    if isinstance(node, str) and node.startswith("$") and "@" in node and (build or not _has_component(parser, node)):
        try:
            return json.loads(json.dumps(parser.get_parsed_content(name)))
        except TypeError:
            raise DgsegError(
                f"{name} is an expression whose value cannot be stored in the trained bundle. Write it as a "
                "_target_ component, or without references."
            ) from None
    return node


def _has_component(parser: ConfigParser, node: Any) -> bool:
    """Whether a component is in ``node``, or in anything that it refers to."""
    seen: set[str] = set()
    nodes = [node]
    while new := referenced_ids(nodes) - seen:
        seen |= new
        nodes += [parser.get(name) for name in new]
    return '"_target_"' in json.dumps(nodes, default=str)
