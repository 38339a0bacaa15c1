import pytest

from common import load_bundle
from tests.video.builders import patch_finder


@pytest.fixture(scope="module")
def polyp():
    return load_bundle("polyp", device="cpu")


@pytest.fixture(scope="module")
def finder(polyp):
    return patch_finder(polyp)
