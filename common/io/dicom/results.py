"""All DICOM objects of one case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from pydicom import Dataset

from common.io.description import Descriptions
from common.io.dicom.seg import make_seg
from common.io.dicom.sr import make_sr
from common.io.findings import Findings
from common.io.scan import Scan


def make_results(
    classes: np.ndarray,
    scan: Scan,
    *,
    structures: Mapping[str, Sequence[int]],
    algorithm: tuple[str, str],
    descriptions: Descriptions,
    findings: Findings,
    rtstruct: bool = False,
) -> dict[str, Dataset]:
    """Each object under a name that can end its file's name, the SEG first: ``seg``, ``sr`` and so on."""
    seg = make_seg(classes, scan, structures, algorithm, descriptions, findings=findings)
    return {"seg": seg, "sr": make_sr(seg, scan, findings, descriptions)}
