"""The six-site prostate MRI set of Liu et al. (SAML)."""

from __future__ import annotations

from collections.abc import Iterator

from common.data.layouts.dataset import Case
from common.data.layouts.download import Download
from common.io import case_name, list_cases, read_label, read_scan

_SITE_OF_FOLDER = {
    **{site: site for site in ("RUNMC", "BMC", "I2CVB", "UCL", "BIDMC", "HK")},
    "ISBI": "RUNMC",
    "ISBI_1.5": "BMC",
}
_LABEL = "_segmentation"


def saml(download: Download) -> Iterator[Case]:
    for folder, site in _SITE_OF_FOLDER.items():
        if not (download.root / folder).is_dir():
            continue
        files = list_cases(download.root / folder)
        labels = [file for file in files if case_name(file).lower().endswith(_LABEL)]
        images = [file for file in files if file not in labels]
        for name, image, label in download.pair(images, labels, _LABEL):
            scan = read_scan(image, "mr")
            yield Case(site, name, scan, read_label(label, scan, {0: 0, 1: 1, 2: 2}), original=image)
