"""Which files belong to a bundle, and its zip."""

import stat
import zipfile
from collections.abc import Iterator
from pathlib import Path

from common.errors import DgsegError
from common.io.files import atomic_path, is_clutter, reading, writing
from common.store.documents import documents_to_export
from common.store.unpacking import checksum_path, sha256, stated_checksum

# By name, since people and tools leave data lists in configs/ and pictures of patients in docs/.
_FILES = (
    "LICENSE",
    "LICENSE.code",
    "README.md",
    "configs/metadata.json",
    "configs/train.json",
    "configs/evaluate.json",
    "configs/inference.json",
    "configs/paper.json",
    "configs/paper_cpu.json",
    "configs/multi_gpu_train.json",
    "configs/logging.conf",
    "docs/README.md",
    "docs/data_license.txt",
    "models/model.pt",
    "models/review.pth",
    "models/review.pt",  # As 0.2.0 named it.
)


def bundle_files(root: Path) -> list[Path]:
    """The bundle's own files, relative to ``root``: never outputs or data that lie in its folder."""
    scripts = [path.relative_to(root) for path in (root / "scripts").rglob("*.py")]
    names = [*map(Path, _FILES), *(path for path in scripts if not any(map(is_clutter, path.parts)))]
    return sorted(name for name in names if (root / name).is_file())


def _contents(root: Path) -> Iterator[tuple[Path, bytes]]:
    documents = {Path(name): content for name, content in documents_to_export(root).items()}
    for name in sorted({*bundle_files(root), *documents}):
        with reading(root / name, "a file"):
            content = documents[name] if name in documents else (root / name).read_bytes()
        yield name, content


def copy_bundle(root: Path, folder: Path) -> None:
    for name, content in _contents(root):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_zip(root: Path, path: Path) -> None:
    """Write the zip, with one top folder of its own name as MONAI expects, and its checksum beside it."""
    checksum = checksum_path(path)
    with writing(path):
        # The checksum of a zip that has since been removed may be replaced.
        if path.exists() or (checksum.exists() and not stated_checksum(path)):
            raise DgsegError(f"{path if path.exists() else checksum} already exists. Remove it or choose another name.")
    with atomic_path(path) as draft, atomic_path(checksum) as checksum_draft:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, content in _contents(root):
                # With no date or owner's permissions, the same bundle always has the same checksum.
                entry = zipfile.ZipInfo(f"{path.stem}/{name.as_posix()}")
                entry.external_attr = (stat.S_IFREG | 0o644) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        checksum_draft.write_text(f"{sha256(draft)}  {path.name}\n", encoding="utf-8")
