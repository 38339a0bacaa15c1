"""All DICOM objects of one case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from pydicom import Dataset

from common.io.description import Descriptions
from common.io.dicom.capture import make_captures
from common.io.dicom.rtstruct import make_rtstruct
from common.io.dicom.seg import make_seg
from common.io.dicom.sr import make_sr
from common.io.findings import Findings
from common.io.panels import Panels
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
    captures: bool = True,
) -> dict[str, Dataset]:
    """Each object under a name that can end its file's name: ``seg``, ``sr``, ``rtstruct``, ``sc01`` and so on."""
    seg = make_seg(classes, scan, structures, algorithm, descriptions, findings=findings)
    objects = {"seg": seg, "sr": make_sr(seg, scan, findings, descriptions)}
    if rtstruct and scan.affine is not None:
        objects["rtstruct"] = make_rtstruct(
            seg, classes, scan, structures=structures, findings=findings, descriptions=descriptions
        )
    if captures:
        panels = Panels(classes, scan, structures, descriptions=descriptions, as_stored=True)
        objects |= {f"sc{one.InstanceNumber:02}": one for one in make_captures(seg, panels, scan, findings)}
    return objects
