import shutil
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image

from common import Predictor, load_bundle
from common.cli import main
from common.engines import Segmenter
from tests.support import read_csv, shell, snapshot, train


@pytest.fixture
def predict(trained):
    return lambda *inputs, to: main(["predict", str(trained("polyp") / "bundle"), *map(str, inputs), "-o", str(to)])


@pytest.fixture
def frames(phantoms):
    return sorted((phantoms("polyp") / "synthetic_a" / "images").iterdir())


def place(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(frame, path)


def test_one_bad_input_does_not_stop_the_others(predict, frames, tmp_path):
    (tmp_path / "cut.png").write_bytes(frames[0].read_bytes()[:200])
    assert predict(tmp_path / "cut.png", tmp_path / "absent.png", frames[0], to=tmp_path / "out") == 1
    rows = read_csv(tmp_path / "out" / "results.csv")
    assert [row["status"] for row in rows] == ["failed", "failed", "ok"]
    assert "cut.png" in rows[0]["reason"] and "does not exist" in rows[1]["reason"]
    assert [bool(row["output"]) for row in rows] == [False, False, True]


def test_inputs_of_one_name_get_masks_of_their_own(predict, frames, tmp_path):
    names = ["a/frame.png", "b/frame.png", "b/frame.jpg", "b/Frame.bmp", "1.2.840.1.png", "1.2.840.2.png"]
    for frame, name in zip(frames, names, strict=False):
        place(frame, tmp_path / "in" / name)
    assert predict(tmp_path / "in", to=tmp_path / "out") == 0
    rows = read_csv(tmp_path / "out" / "results.csv")
    assert len({row["output"].casefold() for row in rows}) == len(names)
    assert len({(tmp_path / "out" / row["output"]).read_bytes() for row in rows}) == len(names)


def test_a_second_run_keeps_other_results_and_replaces_only_its_own(predict, frames, tmp_path):
    first, second = (place(frames[index], tmp_path / f"in{index}" / "frame.png") for index in (0, 1))
    out = tmp_path / "out"
    predict(first, to=out)
    before = snapshot(out / "masks")
    predict(second, to=out)
    predict(second, to=out)
    rows = read_csv(out / "results.csv")
    assert [row["output"] for row in rows] == ["masks/frame.png", "masks/frame-2.png"]
    assert snapshot(out / "masks").items() > before.items()


def test_inputs_are_never_overwritten_and_outputs_are_never_inputs(predict, frames, tmp_path):
    image = place(frames[0], tmp_path / "masks" / "frame.png")
    assert predict(image, to=tmp_path) == 0
    assert image.read_bytes() == frames[0].read_bytes()
    place(frames[1], tmp_path / "in" / "other.png")
    for _ in range(2):
        assert predict(tmp_path / "in", to=tmp_path / "in") == 0
    assert len(read_csv(tmp_path / "in" / "results.csv")) == 1


def test_a_users_own_results_table_is_left_alone(predict, frames, tmp_path):
    (tmp_path / "results.csv").write_text("name,score\n")
    assert predict(frames[0], to=tmp_path) == 1
    assert (tmp_path / "results.csv").read_text() == "name,score\n"


def test_a_data_set_s_labels_are_not_segmented(predict, frames, tmp_path):
    assert predict(frames[0].parents[1], to=tmp_path) == 0
    assert [row["input"] for row in read_csv(tmp_path / "results.csv")] == [str(frame) for frame in frames]


def test_names_stay_text(predict, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", "$print.png", "@task.png", "%task.png", "é, ü.png"]
    for name in names:
        place(frames[0], tmp_path / name)
    assert predict(*names, to="$out") == 0
    rows = read_csv(tmp_path / "$out" / "results.csv")
    assert [row["output"] for row in rows] == [f"masks/{name}" for name in names]
    assert np.asarray(Image.open(tmp_path / "$out" / rows[0]["output"])).max() == 1


@pytest.mark.parametrize("arguments", [["--help"], ["predict"], ["predict", "no-bundle", "x", "-o", "y"]])
def test_help_and_mistakes_do_not_wait_for_torch(arguments, tmp_path):
    script = "from common.cli import main; main()"
    result = shell([sys.executable, "-X", "importtime", "-c", script, *arguments], tmp_path)
    assert "dgseg" in result.stdout + result.stderr
    assert "argparse" in result.stderr and "torch" not in result.stderr


def test_another_model_of_the_same_bundle_keeps_its_masks_apart(predict, frames, phantoms, tmp_path):
    other = train("polyp", phantoms("polyp"), tmp_path / "run", method="deepall")
    predict(frames[0], to=tmp_path / "out")
    main(["predict", str(other / "bundle"), str(frames[0]), "-o", str(tmp_path / "out")])
    rows = read_csv(tmp_path / "out" / "results.csv")
    assert len({row["output"] for row in rows}) == len({row["bundle"] for row in rows}) == 2


@pytest.fixture
def three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(threads)


def test_inputs_segmented_side_by_side_get_their_own_results(predict, frames, trained, three_threads, tmp_path):
    assert predict(*frames, to=tmp_path) == 0
    model = load_bundle(trained("polyp") / "bundle")
    rows = read_csv(tmp_path / "results.csv")
    assert [row["input"] for row in rows] == [str(frame) for frame in frames]
    for row in rows:
        alone = model.segment(row["input"])
        assert np.mean(np.asarray(Image.open(tmp_path / row["output"])) != alone.mask) < 1e-3
        assert float(row["novelty"]) == pytest.approx(alone.assessment["novelty"], rel=0.01)


def test_two_workers_never_take_one_name(predict, frames, three_threads, tmp_path, monkeypatch):
    place(frames[0], tmp_path / "out" / "masks" / "frame.png")
    inputs = [place(frames[1], tmp_path / "frame.png"), place(frames[2], tmp_path / "frame-2.png")]
    both_have_names, save = threading.Barrier(2), Predictor.save
    monkeypatch.setattr(Predictor, "save", lambda *arguments: (both_have_names.wait(30), save(*arguments)))
    assert predict(*inputs, to=tmp_path / "out") == 0
    assert len(list((tmp_path / "out" / "masks").iterdir())) == 3


def test_an_interruption_lists_every_mask_that_was_written(predict, frames, three_threads, tmp_path, monkeypatch):
    def interrupt(self, case):
        raise KeyboardInterrupt

    monkeypatch.setattr(Segmenter, "process", interrupt)
    inputs = [place(frames[0], tmp_path / "in" / f"{number}.png") for number in range(200)]
    assert predict(*inputs, to=tmp_path / "out") == 130
    listed = {tmp_path / "out" / row["output"] for row in read_csv(tmp_path / "out" / "results.csv")}
    assert listed == set((tmp_path / "out" / "masks").iterdir()) and 0 < len(listed) < len(inputs)


def test_prediction_imports_no_library_for_tables_or_figures(phantoms, tmp_path):
    picture = min((phantoms("polyp") / "synthetic_a" / "images").iterdir())
    script = (
        f"import sys; from common.cli import main; status = main(['predict', 'polyp', {str(picture)!r}, '-o', 'out']); "
        "print(status, *{'pandas', 'matplotlib', 'sklearn'} & set(sys.modules)); import pandas"
    )
    result = shell([sys.executable, "-c", script], tmp_path)
    assert (result.returncode, result.stdout.split()) == (0, ["0"])
