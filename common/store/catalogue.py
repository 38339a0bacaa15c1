"""Finding a bundle by its folder, its zip or its built-in name."""

from importlib import resources
from pathlib import Path

from common.errors import DgsegError


def built_in_bundles() -> dict[str, Path]:
    try:
        folders = [Path(str(entry)) for entry in resources.files("common.bundles").iterdir()]
    except ModuleNotFoundError:
        # Run from a checkout, whose own `common` hides the installed one and its bundles.
        folders = list((Path(__file__).parents[2] / "bundles").iterdir())
    return {folder.name: folder for folder in sorted(folders) if (folder / "configs").is_dir()}


def find_bundle(bundle: str | Path) -> Path:
    """The bundle's folder. That of a zip is a private copy, which lasts until this process ends."""
    path = Path(bundle).expanduser()
    if (path / "configs").is_dir():
        return path.resolve()
    built_in = built_in_bundles()
    if str(bundle) in built_in:
        return built_in[str(bundle)]
    if path.is_file():
        from common.store.unpacking import unpacked  # It loads the image readers, which `dgseg --help` need not.

        return unpacked(path)
    if (path / "bundle" / "configs").is_dir():
        raise DgsegError(f"{bundle} is a training run. Its bundle is {path / 'bundle'}.")
    raise DgsegError(
        f"{bundle} is neither a bundle's folder, with configs/ in it, nor a zip, nor a built-in bundle "
        f"({', '.join(built_in)})."
    )
