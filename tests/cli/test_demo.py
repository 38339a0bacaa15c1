"""The first command that a new user runs."""

from unittest import mock

import numpy as np
from PIL import Image

from common.cli import main
from tests.support import read_csv


def test_the_demo_finds_the_disc_offline_and_can_be_repeated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("common.cli.set_up_command", lambda: None)
    with mock.patch("socket.socket.connect", side_effect=AssertionError("The demo must not use the network.")):
        assert main(["demo"]) == main(["demo", "-o", "dgseg-demo"]) == 0
    (row,) = read_csv(tmp_path / "dgseg-demo" / "results.csv")
    ratio = float(row["vertical_cup_to_disc_ratio"])
    assert row["status"] == "ok" and 0.2 < ratio < 0.6
    assert capsys.readouterr().out.count(f"ratio: {ratio:.2f}\nStatus: ok") == 2
    # The disc of this left eye is at the left, a little above the middle.
    rows, columns = np.nonzero(Image.open(tmp_path / "dgseg-demo" / row["output"]))
    assert abs(rows.mean() - 645) < 40 and abs(columns.mean() - 230) < 40
