"""Reading a bundle's configs."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from packaging.version import InvalidVersion, Version

import common
from common.errors import DgsegError, require_own_package
from common.store.catalogue import find_bundle
from common.store.migration import migrated

FORMAT = 2
_WIDTH = 120


def read_config(bundle_root: str | Path, name: str) -> dict[str, Any]:
    """One of a bundle's JSON files, as the current format has it."""
    path = Path(bundle_root) / "configs" / name
    if not path.is_file():
        raise DgsegError(f"{bundle_root} is not a whole bundle: it has no configs/{name}.")
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise DgsegError(f"{path} is not valid JSON: {error}.") from error
    return migrated(config)


def format_config(config: Any) -> str:
    """JSON for people to read: whatever fits on a line stays on one."""

    def text(node: Any, indent: str, used: int) -> str:
        line = json.dumps(node)
        if not isinstance(node, dict | list) or used + len(line) < _WIDTH:
            return line
        inner = indent + "    "
        if isinstance(node, dict):
            keys, values, brackets = [f"{json.dumps(key)}: " for key in node], list(node.values()), "{}"
        else:
            keys, values, brackets = [""] * len(node), node, "[]"
        lines = [inner + key + text(value, inner, len(inner + key)) for key, value in zip(keys, values, strict=True)]
        return f"{brackets[0]}\n" + ",\n".join(lines) + f"\n{indent}{brackets[1]}"

    return text(json.loads(json.dumps(config)), "", _WIDTH) + "\n"


def check_format(bundle_root: str | Path) -> None:
    """Refuse a bundle that states a later format, or a later dgseg, than this one."""
    require_own_package()
    metadata = read_config(bundle_root, "metadata.json")
    try:
        stated = metadata.get("dgseg", {})
        needed = metadata.get("required_packages_version", {}).get("dgseg", "0")
        is_later_format = stated.get("format", FORMAT) > FORMAT
        is_later_release = Version(str(needed)) > Version(common.__version__)
    except (AttributeError, TypeError, InvalidVersion) as error:
        raise DgsegError(
            f"{bundle_root} does not state its versions properly. In configs/metadata.json, dgseg.format must be a "
            'number, and required_packages_version.dgseg a version such as "0.2.0".'
        ) from error
    if is_later_format:
        raise DgsegError(
            f"{bundle_root} was made with dgseg {stated.get('version', needed)} in format {stated['format']}, which "
            f"dgseg {common.__version__} cannot read. Upgrade dgseg."
        )
    if is_later_release:
        raise DgsegError(
            f"{bundle_root} needs dgseg {needed} or later, and this is {common.__version__}. Upgrade dgseg."
        )


def referenced_ids(config: Any) -> set[str]:
    return {name.replace("::", "#") for name in re.findall(r"@([\w#:]+)", json.dumps(config, default=str))}


def ids_in_use(config: dict[str, Any], roots: Iterable[str]) -> set[str]:
    """``roots``, and the top-level ids that they refer to at any depth."""
    used = set(roots)
    while new := {name.split("#")[0] for name in referenced_ids([config.get(key) for key in used])} - used:
        used |= new
    return used


def changes(config: Any, original: Any, name: str = "") -> dict[str, Any]:
    """The entries that overlays and overrides have set in ``config``, under their ids."""
    if isinstance(config, dict) and isinstance(original, dict) and config.get("_target_") == original.get("_target_"):
        parts = [changes(value, original.get(key), f"{name}#{key}".removeprefix("#")) for key, value in config.items()]
        return {key: value for part in parts for key, value in part.items()}
    return {} if canonical(config) == canonical(original) else {name: config}


def canonical(config: Any) -> str:
    """Text that is equal for equal configs. MONAI writes each # of a reference as :: once it has parsed it."""
    return json.dumps(config, default=str, sort_keys=True).replace("::", "#")


def as_entry(folder: Path) -> str | Path:
    """Text, to which expressions can add; but a path where MONAI would turn a # in text into ::."""
    return folder if "#" in str(folder) else str(folder)


def open_config(bundle: str | Path, name: str, **overrides: Any) -> ConfigParser:
    """One config of a bundle, which is a folder, a zip or the name of a built-in bundle."""
    root = find_bundle(bundle)
    check_format(root)
    if (root / "scripts").is_dir() and str(root) not in sys.path:
        sys.path.insert(1, str(root))  # As MONAI's runner does, for the bundle's own code.
    parser = ConfigParser(read_config(root, name) | {"_meta_": read_config(root, "metadata.json")})
    parser.update({"bundle_root": as_entry(root), **overrides})
    return parser
