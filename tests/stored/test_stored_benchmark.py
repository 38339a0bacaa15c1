"""A benchmark that 0.2.0 made, less its logs, checkpoints and report."""

import shutil

import pytest

from common.cli import main
from common.errors import DgsegError
from common.evaluation.plan import Plan
from common.evaluation.recipe import Recipe
from common.store.catalogue import find_bundle
from tests.support import ROOT, read_csv, read_json, snapshot

STORED = ROOT / "tests" / "stored" / "benchmark_0.2.0"


@pytest.fixture
def output(tmp_path):
    return shutil.copytree(STORED / "out", tmp_path / "out")


def recipe(**settings):
    return Recipe(find_bundle("polyp"), STORED / "data", [str(STORED / "tiny.json")], settings)


def test_it_reports_the_same_scores_without_training(output):
    runs = snapshot(output / "runs")
    words = ["--overlay", str(STORED / "tiny.json"), "--methods", "srw", "--network_def#options", "{'pairs': 2}"]
    assert main(["benchmark", "polyp", str(STORED / "data"), "-o", str(output), "--sources", "a", *words]) == 0
    assert snapshot(output / "runs") == runs
    assert read_csv(output / "cases.csv") == read_csv(STORED / "out" / "cases.csv")
    earlier = read_csv(STORED / "out" / "summary.csv")
    assert read_csv(output / "summary.csv")[: len(earlier)] == earlier
    assert "HD95" in (output / "report.html").read_text()


def test_runs_that_are_added_keep_its_recipe(output):
    plan = Plan(recipe(), output, ["ibn"], sources="a", seeds=2)
    plan.check()
    recorded = read_json(plan.runs[0].folder / "run.json")["settings"]["preprocessing"]
    assert recorded != recipe().config["preprocessing"]
    assert [run.is_finished for run in plan.runs] == [True, False, False, False]
    configs = [run.open(plan.recipe, "cpu") for run in plan.runs]
    assert all(config["preprocessing"] == recorded for config in configs)
    assert [(config["method"], config["seed"]) for config in configs] == [(run.method, run.seed) for run in plan.runs]


def test_other_options_or_settings_are_refused(output):
    with pytest.raises(DgsegError, match=r"other settings \(network_def\)"):
        Plan(recipe(), output, ["srw"], sources="a").check()
    with pytest.raises(DgsegError, match="other settings"):
        Plan(recipe(max_steps=3), output, ["deepall"], sources="a").check()
