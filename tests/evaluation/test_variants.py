import json

import pytest

from common.errors import DgsegError
from common.evaluation.names import file_name
from common.evaluation.plan import Plan
from common.evaluation.recipe import Recipe
from common.evaluation.variants import Definition
from common.store.catalogue import find_bundle
from tests.evaluation.builders import ODD, OPTIONS, SETTINGS, VARIANT, dgseg, written
from tests.support import read_csv, read_json, weights


def test_a_variant_is_trained_as_defined_and_stands_beside_the_methods(bench):
    folder = bench.output / "runs" / file_name(VARIANT) / f"unseen-{ODD}" / "seed-0"
    assert read_json(folder / "bundle" / "configs" / "metadata.json")["dgseg"]["training"]["steps"] == 2
    full = weights(bench.output / "runs" / "srw" / f"unseen-{ODD}" / "seed-0")
    stages = [{name.split(".")[2] for name in tensors if ".gate." in name} for tensors in (weights(folder), full)]
    assert stages == [{"2"}, {"1", "2", "3"}]
    methods = dict.fromkeys(row["method"] for row in read_csv(bench.output / "summary.csv"))
    assert list(methods) == ["deepall", "srw", "dcac", VARIANT, "intra"]


@pytest.mark.parametrize("definition", [["snr", "snr_stages=[1]", "max_steps=2"], ["ibn", "max_steps=2"]])
def test_a_name_whose_definition_changed_is_refused(bench, data, definition):
    before = written(bench.output)
    words = [*bench.words[: bench.words.index("--variant")], "--variant", f"{VARIANT}={definition[0]}", *definition[1:]]
    status, errors = dgseg(data, bench.output, *words)
    assert status == 1
    assert f"If {VARIANT} now means something else" in errors
    assert written(bench.output) == before


def test_a_variant_lies_over_the_recipe_and_leaves_the_others_alone(data, tmp_path):
    overlay = tmp_path / "slow.json"
    overlay.write_text(json.dumps({"max_steps": 5, "batch_size": 4, "+network_def#options": {"clusters": 2}}))
    recipe = Recipe(find_bundle("polyp"), data, settings=SETTINGS | OPTIONS)
    variant = Definition("slow", "srw", [str(overlay)], {"batch_size": 3, "centre": False})
    plan = Plan(recipe, tmp_path, [variant, "srw"], sources="a,b")
    configs = [run.open(recipe, "cpu") for run in plan.runs]
    assert [(config["max_steps"], config["batch_size"], config["network_def#options"]) for config in configs] == [
        (3, 2, {}),
        (5, 3, {"pairs": 2, "clusters": 2, "centre": False}),
        (3, 2, {"pairs": 2}),
    ]


@pytest.mark.parametrize(("content", "message"), [({"seed": 4}, "Use --seeds"), ({"holdout": "a"}, "held out in turn")])
def test_an_overlay_may_not_set_what_the_benchmark_would_overrule(data, tmp_path, content, message):
    (tmp_path / "overlay.json").write_text(json.dumps(content))
    with pytest.raises(DgsegError, match=message):
        Recipe(find_bundle("polyp"), data, [str(tmp_path / "overlay.json")])


def test_an_overlay_that_changes_nothing_is_an_error(data, tmp_path):
    (tmp_path / "same.json").write_text(json.dumps({"max_steps": SETTINGS["max_steps"]}))
    assert "changes nothing" in dgseg(data, tmp_path / "out", "--variant", "x=dcac", str(tmp_path / "same.json"))[1]


def test_names_become_distinct_folders_inside_the_benchmark():
    names = ["..", ".", "../up", "/root", "a\\b", "a/b", "a%2Fb", "C:", "end.", ".hidden", "DCAC+", "größer"]
    folders = [file_name(name) for name in names]
    assert len(set(folders)) == len(names)
    assert not any(set(folder) & set("/\\:") or folder.startswith(".") or folder.endswith(".") for folder in folders)
    assert folders[-2:] == names[-2:]
