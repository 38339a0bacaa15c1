import re
import shutil
import sys
from statistics import fmean

import pytest
import torch

from common.errors import DgsegError
from common.evaluation.analysis import write_analysis
from common.evaluation.plan import Plan
from common.evaluation.recipe import Recipe
from common.store.catalogue import find_bundle
from tests.evaluation.builders import ODD, OPTIONS, SETTINGS, dgseg, written
from tests.support import config, read_csv, read_json, run, same_tensors, shell, weights


def test_failed_runs_are_named_and_cost_only_themselves(bench):
    status, errors = bench.failure
    assert status == 1
    assert "2 of 7 runs failed" in errors
    assert re.search(r"- dcac, .*Another process is training", errors)
    assert re.search(r"- srw, .*crashed.*console\.log", errors)
    assert not any(path.parent == bench.output for path in bench.after_failure)
    finished = [path.parent for path in bench.after_failure if path.name == "analysis.json"]
    assert len(finished) == 5
    for path in (folder / name for folder in finished for name in ("analysis.json", "checkpoint.pt")):
        assert path.stat().st_mtime_ns == bench.after_failure[path]


def test_a_repeat_redoes_nothing_and_other_settings_are_refused(bench, data):
    runs, report = written(bench.output / "runs"), (bench.output / "report.html").read_text()
    (bench.output / "report.html").unlink()
    assert dgseg(data, bench.output, *bench.words, "--keep_masks")[0] == 0
    assert (bench.output / "report.html").read_text() == report
    status, errors = dgseg(data, bench.output, *bench.words, "--max_steps", "4")
    assert status == 1
    assert "other settings (max_steps)" in errors
    assert written(bench.output / "runs") == runs


def test_a_run_has_the_weights_of_the_training_command(bench, data, tmp_path):
    # The second run of its process.
    settings = SETTINGS | {"method": "dcac", "holdout": (ODD,), "device": "cpu"}
    run("training", config("polyp"), dataset_dir=data, output_dir=tmp_path, **settings)
    assert same_tensors(weights(tmp_path), weights(bench.output / "runs" / "dcac" / f"unseen-{ODD}" / "seed-0"))


def test_the_run_ids_keep_masks_on_request_also_once_a_run_is_finished(bench, data, tmp_path):
    settings = SETTINGS | {"dataset_dir": data, "holdout": (ODD,), "device": "cpu"}
    run("training", config("polyp"), output_dir=tmp_path / "run", **settings)
    trained = (tmp_path / "run" / "checkpoint.pt").stat().st_mtime_ns
    assert not (tmp_path / "run" / "masks").exists()
    run("training", config("polyp"), output_dir=tmp_path / "run", keep_masks="true", **settings)
    assert (tmp_path / "run" / "checkpoint.pt").stat().st_mtime_ns == trained
    evaluation = {"dataset_dir": data, "sites": (ODD,), "device": "cpu", "keep_masks": True}
    run("evaluating", config(tmp_path / "run" / "bundle", "evaluate"), output_dir=tmp_path / "scored", **evaluation)
    folders = [tmp_path / "run", tmp_path / "scored", bench.output / "runs" / "deepall" / f"unseen-{ODD}" / "seed-0"]
    first, *others = ({path.name: path.read_bytes() for path in (each / "masks" / ODD).iterdir()} for each in folders)
    assert len(first) == 5 and others == [first, first]
    (tmp_path / "mine" / "masks").mkdir(parents=True)
    with pytest.raises(DgsegError, match="already holds masks"):
        run("training", config("polyp"), output_dir=tmp_path / "mine", keep_masks=True, **settings)


def test_a_test_fraction_is_for_the_runs_that_can_use_it(data, tmp_path):
    recipe = Recipe(find_bundle("polyp"), data, settings=SETTINGS | {"test_fraction": 0.2})
    plan = Plan(recipe, tmp_path, ["intra"], sources="a,b")
    plan.check()
    assert [each.open(recipe, "cpu")["test_fraction"] for each in plan.runs] == [0.2, 0, 0, 0]


def test_every_method_has_the_same_split_and_is_scored_on_the_same_cases(bench):
    assert len({path.read_bytes() for path in bench.output.glob("runs/*/unseen-*/*/split.csv")}) == 1
    rows, summary = read_csv(bench.output / "cases.csv"), read_csv(bench.output / "summary.csv")
    for method in ("deepall", "dcac", "srw", "intra"):
        own = [row for row in rows if row["method"] == method]
        assert sorted(row["case"] for row in own) == [f"synthetic_c_00{number}" for number in range(5)]
        assert {row["site_unseen"] for row in own} == {str(method != "intra")}
        mean = next(row["mean"] for row in summary if (row["metric"], row["method"]) == ("dice", method))
        assert float(mean) == pytest.approx(fmean(float(row["dice"]) for row in own))


def test_the_analysis_is_of_the_trained_network_and_of_cases_that_it_never_learned(bench):
    dcac, srw = (bench.output / "runs" / name / f"unseen-{ODD}" / "seed-0" for name in ("dcac", "srw"))
    spared = [row["site"] for row in read_csv(dcac / "split.csv") if row["role"] == "validation"]
    analysis = read_json(dcac / "analysis.json")
    assert spared == ["a", "b"]
    assert {site: len(codes) for site, codes in analysis["codes"].items()} == {"a": 1, "b": 1, ODD: 5}
    assert analysis["parameters"] == sum(tensor.numel() for tensor in weights(dcac).values())
    assert analysis["flops"] > 2 * 32 * 32 * 9 * 3 * 4  # The first convolution's.
    masks = [tensor for name, tensor in weights(srw).items() if name.endswith(".mask")]
    densities = [float(mask[*torch.triu_indices(*mask.shape, 1)].float().mean()) for mask in masks]
    assert [mask["density"] for mask in read_json(srw / "analysis.json")["masks"]] == pytest.approx(densities)


def test_the_report_is_whole_stands_alone_and_keeps_names_as_text(bench):
    page = (bench.output / "report.html").read_text()
    assert re.search("<h1>With 1 seed, this benchmark cannot say", page)
    for part in ("domain code of dcac", "DAC head of dcac", "ISW mask density", "GFLOPs", "holds pictures", "pairs=2"):
        assert part in page
    assert "RandBatchAffined" in page.partition("Augmentation that deepall got")[2].partition("</dd>")[0]
    assert "--sources a,b" in page
    assert set(re.findall(r"(?:src|href)=\"(.{5})", page)) == {"data:"}
    assert ODD not in page
    assert "@c_&lt;i&gt;&amp;|5%" in page
    assert r"@c\_\<i\>\&\|5%" in (bench.output / "table.md").read_text()
    assert r"@c\_\textless{}i\textgreater{}\&\textbar{}5\%" in (bench.output / "table.tex").read_text()


def test_a_phase_that_never_began_is_an_error(bench, data, tmp_path):
    recipe = Recipe(find_bundle("polyp"), data, [str(bench.overlay)], SETTINGS | OPTIONS)
    srw = Plan(recipe, tmp_path, ["srw"], sources="a,b").runs[1]
    shutil.copytree(bench.output / srw.folder.relative_to(tmp_path), srw.folder)
    parser = srw.open(recipe, "cpu")
    parser.get_parsed_content("train#trainer")
    checkpoint = torch.load(srw.folder / "checkpoint.pt")
    checkpoint["trainer"]["phases"] = []
    torch.save(checkpoint, srw.folder / "checkpoint.pt")
    with pytest.raises(DgsegError, match="whitening phase never began"):
        write_analysis(srw, parser)


def test_by_default_each_site_is_left_out_and_the_papers_method_is_compared(data, tmp_path):
    plan = Plan(Recipe(find_bundle("polyp"), data, ["paper.json"]), tmp_path, seeds=2)
    assert plan.recipe.plain("patch_size") == read_json(config("polyp", "paper"))["patch_size"]
    assert sorted((each.method, each.settings["holdout"], each.seed) for each in plan.runs) == [
        (method, (site,), seed) for method in ("deepall", "srw") for site in (ODD, "a", "b") for seed in (0, 1)
    ]
    assert Plan(plan.recipe, tmp_path, ["endouda", "ibn", "intra"]).apart == ["endouda", "intra"]


def test_a_recipe_that_counts_epochs_gives_each_fold_its_steps(data, tmp_path):
    recipe = Recipe(find_bundle("polyp"), data, settings=SETTINGS | {"max_steps": "$2 * len(@train#dataset)"})
    plan = Plan(recipe, tmp_path, ["deepall"], sources="a")
    plan.check()
    assert plan.steps == {2 * 4}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--batch_sise", "8"], "Did you mean 'batch_size'"),
        (["--optimizer#weight_decy", "0"], "weight_decy"),
        (["--netwrk_def#options", "{}"], "netwrk_def"),
        (["--network_def#options", "{'pears': 2}"], "takes the option 'pears'"),
        (["--seed", "3"], "Use --seeds"),
        (["--methods", "dcca"], "no method called 'dcca'"),
        (["--methods", "dofe", "--sources", "a"], "2 or more source sites"),
        (["--sources", "z"], "not a site"),
        (["--sources", f"a,b,{ODD}"], "none is left"),
        (["--overlay", "papr.json"], "neither a file nor a config"),
        (["--variant", "x=srw", "pears=2"], "The options of srw are: isw_stages"),
        (["--variant", "x=srw", "seed=2"], "Use --seeds"),
        (["--variant", "x=srw", "device=cpu"], "to the whole benchmark"),
        (["--variant", "x=srw", "one_way_asd=true"], "could not be compared"),
        (["--variant", "x=srw", "paper.json"], "changes test_fraction"),
        (["--variant", "x=srw", "pairs=0"], "pairs is 0"),
        (["--variant", "DCAC=dcac", "layout=cac"], "name of a built-in method"),
        (["--variant", "srw", "pairs=2"], "name of a built-in method"),
        (["--variant", "=srw"], "cannot name a row"),
        (["--methods", "x=srw,X=dcac"], "Two rows are called x"),
        (["--methods", "x=srw", "--masks", "x=."], "Two rows are called x"),
        (["--variant", "x=srw", "pairs=3", "--network_def#options", "{'pairs': 2}"], "takes the option 'pairs'"),
        (["--masks", "folder"], "Give a name and a folder"),
        (["--masks", "x=absent"], "not a folder"),
        (["--device", "cuda:99"], "not available"),
    ],
)
def test_mistakes_are_refused_before_any_run(data, tmp_path, words, message):
    status, errors = dgseg(data, tmp_path / "out", *words)
    assert status == 1
    assert message in errors
    assert not (tmp_path / "out").exists()


def test_weights_that_saw_a_tested_site_are_refused(bench, data, tmp_path):
    start = {"init_from": str(bench.output / "runs" / "deepall" / f"unseen-{ODD}" / "seed-0" / "bundle")}
    plan = Plan(Recipe(find_bundle("polyp"), data, settings=SETTINGS | start), tmp_path, sources="a")
    with pytest.raises(DgsegError, match="was trained on b, which would then not be unseen"):
        plan.check()


def test_a_folder_of_other_results_is_left_alone(data, tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    assert "already holds cases.csv" in dgseg(data, tmp_path)[1]
    assert (tmp_path / "cases.csv").read_text() == "mine"


def test_a_mistake_in_the_arguments_imports_no_torch(tmp_path):
    words = ["benchmark", "--batch_size", "8", "polyp", "data", "-o", "out", "--holdout", "a"]
    script = f"import sys; from common.cli import main; print(main({words}), 'torch' in sys.modules)"
    assert shell([sys.executable, "-c", script], tmp_path).stdout.split() == ["1", "False"]
