"""Results folders, empty and filled."""

import pytest

from common import load_bundle
from tests.cli.desk import Desk
from tests.sharing.builders import STORED


@pytest.fixture(scope="module")
def model():
    return load_bundle(STORED)


@pytest.fixture
def desk(model, tmp_path):
    return Desk(model, tmp_path)


@pytest.fixture
def done(desk):
    assert desk.predict() == "abc"
    return desk
