import sys

from tests.evaluation.builders import ODD, dgseg
from tests.support import read_csv

SOURCE = """
import torch
from common.methods import DeepAll


class Biased(DeepAll):
    def __init__(self, backbone, num_classes, num_sites, *, bias=1e4):
        super().__init__(backbone, num_classes, num_sites)
        self.bias = bias

    def forward(self, image):
        return super().forward(image) + torch.tensor([0, self.bias]).view(2, 1, 1)
"""


def test_a_method_in_the_working_directory_runs_with_options_until_its_code_changes(data, tmp_path, monkeypatch):
    source = tmp_path / "my_methods" / "__init__.py"
    source.parent.mkdir()
    source.write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    words = ["--sources", "a,b", "--methods", "my_methods.Biased", "--variant", "shy=my_methods.Biased", "bias=-1e4"]
    assert dgseg(data, "out", *words)[0] == 0
    rows = read_csv(tmp_path / "out" / "cases.csv")
    assert {row["tp"] for row in rows if row["method"] == "shy"} == {"0"}
    assert {row["fn"] for row in rows if row["method"] == "my_methods.Biased"} == {"0"}
    top = (tmp_path / "out" / "table.md").read_text().partition("###")[0]
    assert "shy predicted nothing" in top and "Biased predicted nothing" not in top

    run = tmp_path / "out" / "runs" / "shy" / f"unseen-{ODD}" / "seed-0"
    trained = (run / "checkpoint.pt").stat().st_mtime_ns
    source.write_text(f"# A comment changes nothing.{SOURCE}")
    assert dgseg(data, "out", *words)[0] == 0
    source.write_text(SOURCE.replace(") + torch", ") - torch"))
    assert "The code of my_methods.Biased has changed" in dgseg(data, "out", *words)[1]
    assert (run / "checkpoint.pt").stat().st_mtime_ns == trained
