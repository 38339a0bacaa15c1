"""The folder from which ``monai-deploy package`` builds a MONAI Application Package."""

import json
import re
import shutil
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

import common
from common.sharing.archive import copy_bundle
from common.store.configs import read_config

_README = """\
# {title}

A dgseg bundle and its MONAI Deploy application. For research only: this is not a medical device.
To build the image, run this here, with Docker and the `monai-deploy` of dgseg's `deploy` extra:

```sh
monai-deploy package app --config app.yaml --models models --platform x86_64 --tag dgseg:{version}
```
"""


def write_map(bundle_root: Path, folder: Path) -> None:
    """Fill an empty folder with ``app/``, which carries dgseg itself, ``app.yaml`` and ``models/``."""
    package, app = Path(common.__file__).parent, folder / "app"
    for source in package.rglob("*.py"):
        relative = source.relative_to(package)
        if relative.parts[0] != "bundles":
            (app / "common" / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, app / "common" / relative)
    shutil.copyfile(package / "deploy" / "__main__.py", app / "__main__.py")
    (app / "requirements.txt").write_text("".join(f"{line}\n" for line in _requirements()), encoding="utf-8")

    about = read_config(bundle_root, "metadata.json")
    # The packager pastes both into a Dockerfile.
    name = re.sub(r"[^A-Za-z0-9-]", "_", str(about["name"])) or "bundle"
    version = re.sub(r"[^A-Za-z0-9.-]", "_", str(about["version"]))
    copy_bundle(bundle_root, folder / "models" / name)
    title = f"dgseg {name}"
    config = {
        "application": {"title": title, "version": version, "input-formats": ["file"], "output-formats": ["file"]},
        "resources": {"cpu": 2, "gpu": 0, "memory": "8Gi"},
    }
    (folder / "app.yaml").write_text(json.dumps(config, indent=4) + "\n", encoding="utf-8")  # JSON is YAML.
    (folder / "README.md").write_text(_README.format(title=title, version=version), encoding="utf-8")


def _requirements() -> list[str]:
    """dgseg's requirements at the versions installed here, and those of its ``deploy`` extra.

    Theirs in turn are left to pip, as the SDK needs older versions of some than a training environment has.
    """
    requirements = list(map(Requirement, metadata.requires("dgseg") or []))
    # PyPI has no local builds, such as torch's +cpu.
    pins = {one.name: f"=={Version(metadata.version(one.name)).public}" for one in requirements if not one.marker}
    pins |= {
        one.name: str(one.specifier) for one in requirements if one.marker and one.marker.evaluate({"extra": "deploy"})
    }
    return sorted((name + pin for name, pin in pins.items()), key=str.lower)
