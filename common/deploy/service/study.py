"""What a study in Orthanc holds, and copying its images to a folder."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common.deploy.service.orthanc import Orthanc
from common.errors import DgsegError
from common.io.dicom.headers import MANUFACTURER, read_frames
from common.io.dicom.series import Series
from common.io.files import writing

_NOT_IMAGES = ("SEG", "SR", "RTSTRUCT", "RTPLAN", "RTDOSE", "KO", "PR", "REG", "DOC")


@dataclass(frozen=True)
class Instance:
    """One DICOM file.

    Attributes:
        id: Orthanc's name for it, like ``series`` for its series.
        uid: its SOP Instance UID.
        version: changes when it is overwritten, or deleted and sent again.
        is_source: it may be segmented. Our results never are, nor what people have made of them.
    """

    id: str
    uid: str
    version: str
    series: str
    modality: str
    is_source: bool


class Study:
    """A study as it was when this was made. Later arrivals are not a part of it.

    Attributes:
        id: Orthanc's name for it. That is a hash, and so it may be logged.
        sources: the instances that may be segmented, in order, by their series.
        digest: changes whenever those do.
    """

    def __init__(self, orthanc: Orthanc, study_id: str) -> None:
        self.id = study_id
        self._orthanc = orthanc
        # Instances first, so that the series of each is in the later list.
        listed = sorted(orthanc.get(f"/studies/{study_id}/instances"), key=_place_in_series)
        tags = {series["ID"]: series["MainDicomTags"] for series in orthanc.get(f"/studies/{study_id}/series")}
        self.instances = [_instance(entry, tags[entry["ParentSeries"]]) for entry in listed]
        self.sources: dict[str, list[Instance]] = defaultdict(list)
        for instance in self.instances:
            if instance.is_source:
                self.sources[instance.series].append(instance)
        self.digest = self.digest_of(self.sources)
        self._numbers = {instance: number for number, instance in enumerate(self.instances)}

    def digest_of(self, series: Iterable[str]) -> str:
        """It changes whenever the images of one of these series do."""
        versions = sorted(instance.version for one in series for instance in self.sources[one])
        return hashlib.sha256(" ".join(versions).encode()).hexdigest()

    def samples(self, folder: Path) -> dict[str, Series]:
        """Fetch the middle image of each series, whose header tells whether the others are needed."""
        samples = {}
        for series, instances in self.sources.items():
            middle = len(instances) // 2
            for instance in instances[middle:] + instances[:middle]:
                path = self.fetch(instance, folder)
                with suppress(DgsegError):
                    if frames := read_frames(path):
                        samples[series] = Series(frames)
                    break
                path.unlink()  # A damaged image must not fail a bundle that does not take its series.
        return samples

    def fetch(self, instance: Instance, folder: Path) -> Path:
        path = folder / f"{self._numbers[instance]:06}.dcm"
        if not path.exists():
            content = self._orthanc.request("GET", f"/instances/{instance.id}/file")
            with writing(path):
                path.write_bytes(content)
        return path


def _place_in_series(entry: dict[str, Any]) -> tuple[str, float, str]:
    index = entry.get("IndexInSeries")
    return entry["ParentSeries"], math.inf if index is None else index, entry["ID"]


def _instance(entry: dict[str, Any], series_tags: dict[str, str]) -> Instance:
    modality = series_tags.get("Modality", "")
    return Instance(
        id=entry["ID"],
        uid=entry["MainDicomTags"]["SOPInstanceUID"],
        version=entry["FileUuid"],
        series=entry["ParentSeries"],
        modality=modality,
        is_source=modality not in _NOT_IMAGES and series_tags.get("Manufacturer") != MANUFACTURER,
    )
