import pytest


@pytest.fixture
def real_dicom(real_data):
    return real_data / "dicom"
