"""When and where an image was made: the columns by which results are grouped over time."""

from contextlib import suppress
from datetime import date

from common.io.scan import Scan

ORIGIN = ("date", "scanner", "series_uid")
_DATES = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate")


def origin_of(scan: Scan | None = None) -> dict[str, str | None]:
    """The cells of ``ORIGIN``. What has no date of its own, such as NIfTI or a failed input, is dated today.

    Example:
        ``origin_of(prediction.scan)["scanner"]`` is ``"SIEMENS Skyra (MR2)"``.
    """
    header = scan.header if scan else None
    frames = getattr(header, "frames", None)  # Only DICOM's header has them, and its class would load pydicom.

    def text(keyword: str) -> str:
        return " ".join(str(frames[0].get(keyword, "")).split()) if frames else ""

    # A site may have two scanners of one model.
    unit = text("StationName") or text("DeviceSerialNumber")
    scanner = " ".join(filter(None, [text("Manufacturer"), text("ManufacturerModelName"), unit and f"({unit})"]))
    day = _first_date([text(keyword) for keyword in _DATES])
    return {"date": day.isoformat(), "scanner": scanner or None, "series_uid": text("SeriesInstanceUID") or None}


def _first_date(texts: list[str]) -> date:
    for text in texts:
        with suppress(ValueError):
            return date.fromisoformat(text.replace(".", ""))  # Old archives write 1998.03.24.
    return date.today()
