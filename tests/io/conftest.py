import os
from pathlib import Path

import pytest


@pytest.fixture
def real_dicom():
    if "DGSEG_DATA" not in os.environ:
        pytest.skip("DGSEG_DATA is not set")
    return Path(os.environ["DGSEG_DATA"]) / "dicom"
