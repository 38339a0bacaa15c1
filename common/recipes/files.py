"""A recipe as the files of a bundle's ``configs`` folder."""

from importlib import resources
from pathlib import Path

from monai.bundle import ConfigParser

import common
from common.data.metadata import data_metadata
from common.io import atomic_path
from common.recipes import template
from common.recipes.recipe import Config, Recipe
from common.store.configs import FORMAT, format_config, read_config

_SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
_CHANGELOG = {
    "0.3.0": "The task states its codes and measurements",
    "0.2.0": "Review flag and fine-tuning",
    "0.1.0": "First release",
}
# Until weights are trained, these are the versions with which the recipes were developed.
_LIBRARIES = {"monai_version": "1.6.2", "pytorch_version": "2.14.1", "numpy_version": "2.4.6"}


def config_files(recipe: Recipe, folder: Path) -> dict[str, str]:
    """The text of each file. What the bundle in ``folder`` records of its weights is kept."""
    has_metadata = (folder / "configs" / "metadata.json").is_file()
    metadata = _metadata(recipe, read_config(folder, "metadata.json") if has_metadata else {})
    configs = template.configs(recipe) | {"metadata.json": metadata}
    logging = resources.files(__package__).joinpath("logging.conf").read_text(encoding="utf-8")
    return {name: format_config(config) for name, config in configs.items()} | {"logging.conf": logging}


def write_configs(recipe: Recipe, folder: Path) -> None:
    for name, text in config_files(recipe, folder).items():
        with atomic_path(folder / "configs" / name) as temporary:
            temporary.write_text(text, encoding="utf-8")


def _metadata(recipe: Recipe, earlier: Config) -> Config:
    model = template.model(recipe)
    parser = ConfigParser(template.model(recipe))
    in_channels = parser.get_parsed_content("network_def#backbone#in_channels", default=3)
    weights = {"training": None, "model": "untrained"} | earlier.get("dgseg", {})
    return {
        "schema": _SCHEMA,
        "name": recipe.name,
        "version": common.__version__,
        "changelog": _CHANGELOG if recipe.is_built_in else {common.__version__: "Planned by dgseg new"},
        **{name: earlier.get(name, version) for name, version in _LIBRARIES.items()},
        "required_packages_version": {"dgseg": common.__version__},
        "task": recipe.title,
        "description": f"{recipe.title}, trained to hold at a site that gave no training data",
        "authors": "The dgseg maintainers" if recipe.is_built_in else "Not stated",
        "copyright": "Copyright (c) the dgseg maintainers" if recipe.is_built_in else "Not stated",
        "intended_use": "Research only. This is not a medical device.",
        "references": list(recipe.references),
        **data_metadata(
            parser.get_parsed_content("task"),
            modality=recipe.modality,
            in_channels=in_channels,
            patch_size=recipe.patch_size,
            model=model,
        ),
        "dgseg": weights | {"format": FORMAT, "version": common.__version__},
    }
