"""Reading a bundle's configs."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from packaging.version import InvalidVersion, Version

import common
from common.errors import DgsegError, require_own_package
from common.store.catalogue import find_bundle

FORMAT = 1


def read_config(bundle_root: str | Path, name: str) -> dict[str, Any]:
    path = Path(bundle_root) / "configs" / name
    if not path.is_file():
        raise DgsegError(f"{bundle_root} is not a whole bundle: it has no configs/{name}.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DgsegError(f"{path} is not valid JSON: {error}.") from error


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


def open_config(bundle: str | Path, name: str, **overrides: Any) -> ConfigParser:
    """One config of a bundle, which is a folder, a zip or the name of a built-in bundle."""
    root = find_bundle(bundle)
    check_format(root)
    if (root / "scripts").is_dir() and str(root) not in sys.path:
        sys.path.insert(1, str(root))  # As MONAI's runner does, for the bundle's own code.
    parser = ConfigParser(read_config(root, name) | {"_meta_": read_config(root, "metadata.json")})
    parser.update({"bundle_root": str(root), **overrides})
    return parser
