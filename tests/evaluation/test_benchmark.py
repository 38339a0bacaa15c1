import contextlib
import io
import json
import re
import shutil
import sys
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock

from common.cli import main
from common.errors import DgsegError
from common.evaluation.analysis import write_analysis
from common.evaluation.plan import Plan
from common.evaluation.recipe import Recipe
from common.store.catalogue import find_bundle
from tests.support import config, read_csv, read_json, run, same_tensors, shell, weights

ODD = "@c_<i>&|5%"
SETTINGS = {
    "max_steps": 3,
    "batch_size": 2,
    "patch_size": [32, 32],
    "encoder_weights": "none",
    "train#trainer#max_epochs": 1,
    "network_def#backbone": {
        "_target_": "common.networks.UNet",
        "spatial_dims": 2,
        "in_channels": 3,
        "channels": [4, 4, 8, 8],
    },
}
OPTIONS = {"network_def#options": {"pairs": 2}}


def dgseg(data, output, *more):
    settings = [word for key, value in SETTINGS.items() for word in (f"--{key}", str(value))]
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(["benchmark", "polyp", str(data), "-o", str(output), "--device", "cpu", *settings, *more])
    return status, errors.getvalue()


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def data(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark") / "data"
    for source, site in (("synthetic_a", "a"), ("synthetic_b", "b"), ("synthetic_c", ODD)):
        for path in (phantoms("polyp") / source).glob("*/*_00[0-4].*"):
            (folder / site / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / site / path.parent.name)
    return folder


@pytest.fixture(scope="module")
def bench(data):
    """A benchmark in which one run is refused and one kills its process, and which is then repeated."""
    output, flag, overlay = (data.with_name(name) for name in ("out", "flag", "overlay.json"))
    dies = f"$@method == 'srw' and os.path.exists({str(flag)!r}) and os._exit(3)"
    training = [dies, read_json(config("polyp"))["training"]]
    overlay.write_text(json.dumps({"imports": ["$import os"], "training": training}))
    words = ["--methods", "srw,intra,dcac", "--sources", "a,b", "--overlay", str(overlay)]
    words += ["--network_def#options", str(OPTIONS["network_def#options"])]
    locked = output / "runs" / "dcac" / f"unseen-{ODD}" / "seed-0"
    locked.mkdir(parents=True)
    flag.touch()
    with FileLock(locked / ".lock"):
        failure = dgseg(data, output, *words)
    flag.unlink()
    after_failure = written(output)
    assert dgseg(data, output, *words)[0] == 0
    return SimpleNamespace(output=output, words=words, overlay=overlay, failure=failure, after_failure=after_failure)


def test_failed_runs_are_named_and_cost_only_themselves(bench):
    status, errors = bench.failure
    assert status == 1
    assert "2 of 6 runs failed" in errors
    assert re.search(r"- dcac, .*Another process is training", errors)
    assert re.search(r"- srw, .*crashed.*console\.log", errors)
    assert not any(path.parent == bench.output for path in bench.after_failure)
    kept = {path: time for path, time in bench.after_failure.items() if {"deepall", "intra"} & set(path.parts)}
    assert sum(path.name == "analysis.json" for path in kept) == 4
    assert kept.items() <= written(bench.output).items()


def test_a_repeat_redoes_nothing_and_other_settings_are_refused(bench, data):
    runs, report = written(bench.output / "runs"), (bench.output / "report.html").read_text()
    (bench.output / "report.html").unlink()
    assert dgseg(data, bench.output, *bench.words)[0] == 0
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
    srw = Plan(recipe, tmp_path, ["srw"], "a,b").runs[1]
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
    plan = Plan(recipe, tmp_path, ["deepall"], "a")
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
