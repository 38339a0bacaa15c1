"""Opening a trained bundle."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from common.arguments import as_path
from common.engines.prediction.ensemble import Ensemble
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.results.fingerprints import config_digest
from common.errors import DgsegError, unwrapped
from common.store.catalogue import find_bundle
from common.store.configs import open_config


def load_bundle(
    bundle: str | Path, device: str = "auto", precision: str = "auto", *, with_bundles: Sequence[str | Path] = ()
) -> Predictor:
    """The predictor of a trained bundle. A bundle's configs are code, so open only those that you trust.

    Args:
        with_bundles: others of the same task, whose probabilities are averaged with this one's.

    Example:
        >>> load_bundle("RUN1/bundle", with_bundles=["RUN2/bundle"]).segment("scan.nii.gz").mask
    """
    with unwrapped():
        config = open_config(bundle, "inference.json", device=device, precision=precision)
        predictor = config.get_parsed_content("predictor")
    predictor.config_digest = config_digest(config)
    predictor.require_weights()
    return joined(predictor, member_folders(with_bundles))


def member_folders(with_bundles: Any) -> list[Path]:
    """The folders of one bundle or a list of them, as MONAI's command line may give either."""
    listed = with_bundles if isinstance(with_bundles, list | tuple) else [with_bundles]
    named = [bundle for bundle in listed if bundle is not None]
    return [find_bundle(bundle if isinstance(bundle, str) else as_path(bundle, "with_bundles")) for bundle in named]


def joined(predictor: Predictor, folders: Sequence[Path]) -> Predictor:
    """``predictor`` with the bundles in ``folders``, if there are any, on its own device and in its precision."""
    members = [predictor]
    for folder in folders:
        require_own_scripts(folder)
        members.append(load_bundle(folder, str(predictor.hardware.device), predictor.hardware.precision))
    return Ensemble(members) if folders else predictor


def require_own_scripts(folder: Path) -> None:
    """Python keeps one package named ``scripts``, so a second bundle would silently run the first one's code."""

    def code(package: Path) -> dict[Path, bytes]:
        return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.py")}

    loaded = [Path(package) for package in getattr(sys.modules.get("scripts"), "__path__", ())]
    if loaded and (own := code(folder / "scripts")) and own != code(loaded[0]):
        raise DgsegError(
            f"{folder / 'scripts'} differs from {loaded[0]}, which is already in use. Bundles that run together must "
            "have the same scripts, or take their code from an installed package."
        )
