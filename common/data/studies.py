"""Cases whose label is a DICOM SEG or RTSTRUCT, which may lie in the study's own folder as a PACS exports it."""

import logging
from contextlib import suppress
from pathlib import Path

from common import io
from common.data.patients import Case
from common.errors import DgsegError
from common.io.files import claims_dicom, is_folder

logger = logging.getLogger(__name__)


def labelled_images(name: str, study: Path) -> dict[str, Path]:
    """The images of a study that holds its own labels, by case: its folder, or each photograph that has a label."""
    from common.io.segments.label_file import label_files
    from common.io.segments.study import frames_in

    if not (labels := label_files(study)):
        return {}
    if io.kind_of_file(study) != "picture":
        return {name: study}
    photographs = {frame.get("SOPInstanceUID"): frame.path for frame in frames_in(study) if frame.is_photograph}
    corrected = {uid for label in labels if not label.is_uncorrected for uid in label.images}
    taken = [path for uid, path in photographs.items() if uid in corrected]
    if not taken or len(photographs) == 1:
        return {name: taken[0] if taken else study}
    if left_out := len(photographs) - len(taken):
        logger.warning(f"{left_out} of the {len(photographs)} photographs in {study} have no label, and are not used.")
    return {"_".join([name, *path.relative_to(study).parts[:-1], io.case_name(path)]): path for path in taken}


def join_patients(cases: list[Case]) -> None:
    """Where DICOM labels name one patient, give their cases one: the first case's, and not the real ID."""
    first: dict[str, Case] = {}
    for case in cases:
        if is_folder(label := Path(case["label"])) or claims_dicom(label):
            from common.io.segments.label_file import label_files

            with suppress(DgsegError):  # It is reported when the case is read.
                if patient := next((found.patient for found in label_files(label) if found.patient), None):
                    case["patient"] = first.setdefault(patient, case)["patient"]
