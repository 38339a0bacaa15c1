"""Gives a built-in bundle the weights and calibration of a run of its own recipe.

python tools/adopt_weights.py RUN/bundle bundles/NAME
"""

import json
import shutil
import sys
from pathlib import Path

from common.store.configs import open_config, read_config
from common.store.stored_configs import MODEL_IDS, literal


def main(trained: Path, built_in: Path) -> None:
    made, wanted = (open_config(root, "inference.json") for root in (trained, built_in))
    if different := [name for name in MODEL_IDS if literal(made, name) != literal(wanted, name)]:
        sys.exit(f"{trained} and {built_in} differ in {', '.join(different)}. Make the configs of {built_in} agree.")
    shutil.copytree(trained / "models", built_in / "models", dirs_exist_ok=True)
    (built_in / "configs" / "metadata.json").write_text(
        json.dumps(read_config(trained, "metadata.json"), indent=4) + "\n"
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
