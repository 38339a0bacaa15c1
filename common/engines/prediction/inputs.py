"""Which inputs a command is given, and what their results are called."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from common import io
from common.arguments import as_path


def list_inputs(sources: Any, kind: str, output_dir: Any) -> list[Path]:
    """Every image at or under ``sources``, once each, leaving out what was written to ``output_dir``."""
    if sources is None or output_dir is None:
        return []
    output = as_path(output_dir, "output_dir").resolve()
    found: list[Path] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        path = as_path(source, "dataset_dir").absolute()
        if not path.is_dir():
            found.append(path)  # One that does not exist fails in its own row.
            continue
        ours = [output / name for name in ("masks", "previews") if not path.resolve().is_relative_to(output / name)]
        inside = [
            item
            for item in io.find_inputs(path, kind)
            if not any(map(item.resolve().is_relative_to, ours)) and not _is_label(item, path)
        ]
        found += inside or [path]
    return list({path.resolve(): path for path in found}.values())


def _is_label(path: Path, top: Path) -> bool:
    """Whether ``path`` is in the labels/ of a data set below ``top``."""
    folder = path.parent
    return folder != top and folder.name == "labels" and folder.with_name("images").is_dir()


def distinct_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each input's case name, after as many of its folders as tell it from others of that name."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(io.case_name(path).casefold(), []).append(path)
    names: dict[Path, str] = {}
    for group in groups.values():
        shared = len(Path(os.path.commonpath([path.parent for path in group])).parts)
        in_folder = Counter(path.parent for path in group)
        for path in group:
            # frame.png and Frame.jpg of one folder differ only in their extensions.
            name = path.name.replace(".", "_") if in_folder[path.parent] > 1 else io.case_name(path)
            names[path] = "_".join([*path.parent.parts[shared:], name])[-200:]
    return names
