"""What MONAI Label expects of a bundle's transforms, which it runs without dgseg's predictor.

The transforms that every bundle has call these, so that bundles which are already trained are served too.
"""

from collections.abc import Mapping
from typing import Any

from common.errors import DgsegError


def check_request(data: Mapping[str, Any]) -> None:
    """Label offers every ``.pt`` file as weights, and runs an untrained network on one that holds none."""
    chosen = data.get("model_filename")
    if (chosen[0] if isinstance(chosen, list) else chosen) == "review.pt":
        raise DgsegError(
            "review.pt is the bundle's calibration and holds no weights. Choose model.pt, and rename review.pt to "
            "review.pth so that it is not offered."
        )


def for_writer(data: dict[str, Any]) -> dict[str, Any]:
    """The mask in ``pred``, and its geometry, as Label's writer takes them. Data of any other caller stays as it is."""
    if not {"image_path", "model_filename"} <= data.keys():
        return data
    if (affine := data["scan"].affine) is None:
        # It takes a picture as (column, row), and would write a JPEG's mask as JPEG, which blurs class numbers.
        return data | {"pred": data["pred"].T, "result_extension": data.get("result_extension") or ".png"}
    data["image"].meta["original_affine"] = affine
    return data
