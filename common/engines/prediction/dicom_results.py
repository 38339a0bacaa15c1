"""A prediction as the DICOM objects that go to a PACS."""

from dataclasses import replace

from pydicom import Dataset

from common.engines.prediction.predictor import Prediction, Predictor
from common.io.dicom.results import make_results


def dicom_results(
    predictor: Predictor, prediction: Prediction, *, reason: str | None = None, rtstruct: bool = False
) -> dict[str, Dataset]:
    """Every result object of a DICOM input, the SEG first, under names such as ``seg`` and ``sr``.

    Their UIDs follow from the source images, the weights and the result, so a rerun gives the same ones.

    Args:
        reason: in place of the prediction's own, which may name the folders of its input.
        rtstruct: a volume also gets an RT Structure Set.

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
    )
