"""Exporting a bundle: each export appears whole or not at all, and replaces nothing."""

import logging
import re
from pathlib import Path

from common.errors import DgsegError, unwrapped
from common.io.files import has_suffix, is_clutter, new_folder, walk
from common.sharing.archive import bundle_files, copy_bundle, write_zip
from common.sharing.map import write_map
from common.sharing.runtimes import write_onnx, write_torchscript
from common.store.configs import open_config
from common.store.weights import load_weights

logger = logging.getLogger(__name__)

_RUNTIMES = {"torchscript": write_torchscript, "onnx": write_onnx}
_NAMES_SHOWN = 5


def export(root: Path, output: Path, kind: str = "zip") -> Path:
    """Export the bundle in the folder ``root``, and return the zip or the folder that was written.

    Args:
        kind: ``zip``, ``torchscript``, ``onnx`` or ``map``.
    """
    if kind != "zip" and has_suffix(output, (".zip", ".onnx", ".ts", ".pt")):
        raise DgsegError(
            f"The {kind} export is a folder, as it holds the configs too. Use -o {output.with_suffix('')}."
        )
    with unwrapped():
        config = open_config(root, "inference.json")
        network = config.get_parsed_content("network_def").eval()
    load_weights(network, root)
    _report_strays(root)
    if kind == "zip":
        path = _zip_path(output, str(config.get("_meta_#name", "bundle")))
        write_zip(root, path)
        return path
    with new_folder(output) as folder:
        if kind == "map":
            write_map(root, folder)
        else:
            copy_bundle(root, folder)
            _RUNTIMES[kind](folder, network, config["_meta_#network_data_format#inputs#image#spatial_shape"])
    return output


def _zip_path(output: Path, name: str) -> Path:
    if not has_suffix(output, (".zip",)):
        return output / (re.sub(r"[^\w-]", "_", name) + ".zip")
    if is_clutter(output):
        raise DgsegError(f"{output} would unpack to a hidden folder. Choose a name that does not begin with a dot.")
    return output


def _report_strays(root: Path) -> None:
    """Name what is left out of the bundle's own folders, since its owner may have meant to send it."""
    own = bundle_files(root)
    folders = [root / name for name in ("configs", "docs", "models", "scripts") if (root / name).is_dir()]
    found = (path.relative_to(root) for folder in folders for path in walk(folder))
    if strays := [str(name) for name in found if name not in own and name.suffix != ".pyc"]:
        more = f" and {len(strays) - _NAMES_SHOWN} more" if len(strays) > _NAMES_SHOWN else ""
        logger.info(f"Left out, as no part of a bundle: {', '.join(strays[:_NAMES_SHOWN])}{more}.")
