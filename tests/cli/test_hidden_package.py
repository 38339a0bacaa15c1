"""A folder of the user's that is named ``common``, as our package is."""

import sys
from types import SimpleNamespace

import pytest

from common import DgsegError, load_bundle
from common.cli import main
from tests.sharing.builders import STORED
from tests.support import command_line, config, shell


def test_the_folder_is_named_when_our_modules_were_loaded_under_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "common", SimpleNamespace(__path__=[str(tmp_path / "common")]))
    with pytest.raises(DgsegError, match=f"The folder {tmp_path}/common hides dgseg's package"):
        load_bundle(STORED)
    assert main(["bundles"]) == 1 and "hides dgseg's package" in capsys.readouterr().err


def test_monai_s_runner_names_the_file_when_none_of_our_code_can_be_reached(tmp_path):
    (tmp_path / "common.py").touch()
    result = shell(command_line("inference", config("polyp", "inference"), dataset_dir="a", output_dir="b"), tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert str(tmp_path / "common.py") in result.stderr and "Rename your own" in result.stderr
