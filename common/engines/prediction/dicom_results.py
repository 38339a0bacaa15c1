"""A prediction as the DICOM objects that go to a PACS."""

from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from common.engines.prediction.predictor import Prediction, Predictor
from common.io.dicom.results import make_results
from common.io.files import atomic_path


def dicom_results(
    predictor: Predictor,
    prediction: Prediction,
    *,
    reason: str | None = None,
    rtstruct: bool = False,
    captures: bool = True,
) -> dict[str, Dataset]:
    """Every result object of a DICOM input, the SEG first, under names such as ``seg`` and ``sr``.

    Their UIDs follow from the source images and the model, so a rerun gives the same ones.

    Args:
        reason: in place of the prediction's own, which may name the folders of its input.
        rtstruct: a volume also gets an RT Structure Set.
        captures: make the pictures of the result, as Secondary Captures.

    Example:
        >>> model = load_bundle("prostate_mri")
        >>> dicom_results(model, model.segment("study"))["sr"].save_as("report.dcm")
    """
    findings = predictor.findings(prediction)
    return make_results(
        prediction.mask,
        prediction.scan,
        structures=predictor.task.structures,
        algorithm=(predictor.name[0], predictor.name[1]),
        descriptions=predictor.task.described,
        findings=findings if reason is None else replace(findings, reason=reason),
        rtstruct=rtstruct,
        captures=captures,
    )


def save_rtstruct(predictor: Predictor, prediction: Prediction, path: Path) -> None:
    """Write the mask of a DICOM series as an RT Structure Set."""
    with atomic_path(path) as temporary:
        dicom_results(predictor, prediction, rtstruct=True, captures=False)["rtstruct"].save_as(temporary)
