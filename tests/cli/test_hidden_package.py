"""A folder of the user's that is named ``common``, as our package is."""

import sys
from types import SimpleNamespace

import pytest

from common import DgsegError, load_bundle
from common.cli import main
from tests.sharing.builders import STORED


def test_the_folder_is_named_when_our_modules_were_loaded_under_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "common", SimpleNamespace(__path__=[str(tmp_path / "common")]))
    with pytest.raises(DgsegError, match=f"The folder {tmp_path}/common hides dgseg's package"):
        load_bundle(STORED)
    assert main(["bundles"]) == 1 and "hides dgseg's package" in capsys.readouterr().err
