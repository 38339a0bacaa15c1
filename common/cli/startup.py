"""Starting a prediction without the libraries that only tables, figures and tracking need."""

import importlib
import sys

_UNUSED = ("matplotlib", "mlflow", "pandas", "sklearn")


def import_monai_alone() -> None:
    """MONAI imports every optional library that it finds, so these are hidden meanwhile.

    They can be imported afterwards, but MONAI's own uses of them stay off. So this is only for a process of ours.
    """
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("monai.bundle")
    finally:
        for name in hidden:
            del sys.modules[name]
