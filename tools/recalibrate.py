"""Fits a built-in bundle's review flag again, on the split that its weights were trained with.

python tools/recalibrate.py bundles/NAME DATA [TEST_FRACTION]
"""

import sys
from pathlib import Path

from common.entry_points import set_up_command
from common.store.configs import open_config, read_config
from common.store.weights import load_weights


def main(bundle: Path, data: Path, test_fraction: float) -> None:
    record = read_config(bundle, "metadata.json")["dgseg"]["training"]
    settings = {"seed": record["seed"], "test_fraction": test_fraction, "encoder_weights": "none"}
    config = open_config(bundle, "train.json", dataset_dir=data, **settings)
    if (count := len(config.get_parsed_content("split").train)) != record["cases"]:
        sys.exit(f"The weights were trained on {record['cases']} cases, and this split has {count}. Check DATA.")
    load_weights(config.get_parsed_content("network"), bundle)
    config.get_parsed_content("calibrator")().save(bundle)


if __name__ == "__main__":
    set_up_command()
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]) if sys.argv[3:] else 0.0)
