import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from PIL import ExifTags, Image

from common import io
from common.data import Survey, Task
from common.engines import Evaluator
from common.errors import DgsegError
from common.evaluation.other_tools import Tool
from tests.engines.test_geometry import predictor
from tests.evaluation.builders import ODD, dgseg
from tests.support import read_csv

AFFINE = np.array([[-1.5, 0, 0, 30], [0, 2, 0, -12], [0, 0, 5, 7], [0, 0, 0, 1]])
ZONES = Task("mr", [[0], [1], [2]], {"outer": [1], "inner": [2]})
LESION = Task("picture", [[0], [1]], {"lesion": [1]})
CASES = [("north", "one"), ("north", "two"), ("south", "three")]


def label_of(task, place):
    label = np.zeros((20, 30) if task.kind == "picture" else (20, 30, 6), np.uint8)
    label[2:10, 3 + place : 12 + 2 * place] = 1
    label[12:16, 3:9] = len(task.label_values) - 1
    return label


def save(path, array, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    if array.ndim == 2:
        Image.fromarray(array).save(f"{path}.png")
    else:
        nib.save(nib.Nifti1Image(array, affine), f"{path}.nii.gz")


def data_set(folder, task, cases=CASES):
    for place, (site, name) in enumerate(cases):
        label = label_of(task, place)
        save(folder / "data" / site / "labels" / name, label)
        save(folder / "data" / site / "images" / name, label * 50 + 9)
    return Survey(folder / "data", task)


def write_masks(folder, task, layout="{name}", cases=CASES, change=lambda label: label):
    for place, (site, name) in enumerate(cases):
        save(folder / layout.format(site=site, name=name), change(label_of(task, place)))
    return folder


def scores(survey, *folders, **options):
    tool = Tool("tool", folders, survey, {(case["site"], case["case"]): case for case in survey.usable_cases()})
    return tool.score(**{"one_way_asd": False, "gland_slices": False} | options)


def dices(survey, *folders):
    return [row["dice"] for row in scores(survey, *folders)]


@pytest.mark.parametrize(
    "layout", ["{name}", "{site}/{name}", "{site}/masks/{name}", "{site}_{name}", "{name}/{name}_seg", "fold_0/{name}"]
)
@pytest.mark.parametrize("foreground", [1, 255])
def test_masks_are_found_as_tools_save_them(tmp_path, layout, foreground):
    folder = write_masks(tmp_path / "tool", LESION, layout, change=lambda label: label * np.uint8(foreground))
    for clutter in ("plans.json", "one.npz", "one.pkl", "progress.png", "._one.png", "results.csv"):
        (folder / clutter).write_text("{}")
    assert dices(data_set(tmp_path, LESION), folder) == [1, 1, 1]


def test_names_that_repeat_between_sites_need_their_sites(tmp_path):
    cases = [("north", "one"), ("south", "one")]
    survey = data_set(tmp_path, LESION, cases)
    assert dices(survey, write_masks(tmp_path / "nested", LESION, "{site}/{name}", cases)) == [1, 1]
    with pytest.raises(DgsegError, match=r"one\.png could be north/one or south/one"):
        scores(survey, write_masks(tmp_path / "flat", LESION, cases=cases))


def test_the_folders_own_name_only_settles_a_tie(tmp_path):
    assert dices(data_set(tmp_path, LESION), write_masks(tmp_path / "north", LESION)) == [1, 1, 1]
    survey = data_set(tmp_path / "twins", LESION, [("north", "one"), ("south", "one")])
    assert Tool("tool", [tmp_path / "north"], survey, {("north", "one"): survey.cases[0]}).preview(("north", "one"))


def test_a_folder_of_dgseg_predict_is_read_by_its_table(tmp_path):
    cases = [("north", "one"), ("south", "one")]
    survey, out = data_set(tmp_path, LESION, cases), tmp_path / "out"
    # Two commands, the second on another machine.
    inputs = {"one": survey.cases[1]["image"], "one-2": "/elsewhere/north/images/one.png"}
    for place, name in enumerate(("one-2", "one")):
        save(out / "masks" / name, label_of(LESION, place))
        save(out / "previews" / name, label_of(LESION, 5))
    rows = [{"input": source, "output": f"masks/{name}.png", "bundle": "b"} for name, source in inputs.items()]
    io.write_table(out / "results.csv", list(rows[0]), rows)
    assert dices(survey, out) == dices(survey, out / "masks") == [1, 1]


def test_each_folder_is_a_seed_and_none_may_be_short(tmp_path):
    survey, folder = data_set(tmp_path, LESION), tmp_path / "tool"
    first = write_masks(folder / "seed_2", LESION)
    second = write_masks(folder / "seed_10", LESION, change=np.zeros_like)
    for folders in ([folder], [first, second]):
        assert [(row["seed"], row["dice"]) for row in scores(survey, *folders)] == [(0, 1), (1, 0)] * 3
    with pytest.raises(DgsegError, match="same files twice"):
        scores(survey, first, first)
    (folder / "seed_11").mkdir()
    with pytest.raises(DgsegError, match="in seed 11, has no mask of north/one"):
        scores(survey, folder)
    with pytest.raises(DgsegError, match="both inside its seed folders and outside"):
        scores(survey, write_masks(folder, LESION))


def test_a_mask_on_another_grid_lands_by_its_header(tmp_path):
    survey = data_set(tmp_path, ZONES, CASES[:1])
    moved = np.roll(label_of(ZONES, 0), 3, axis=1)
    finer = AFFINE @ nib.affines.from_matvec(np.diag([0.5, 1, 1]), [-0.25, 0, 0])
    mask = nib.Nifti1Image(moved.repeat(2, axis=0), finer).slicer[2:, :20].as_reoriented([[2, -1], [0, 1], [1, -1]])
    save(tmp_path / "tool" / "one", np.asarray(mask.dataobj), mask.affine)
    rows = scores(survey, tmp_path / "tool", gland_slices=True)
    assert [(row["dice"], row["dice_gland_slices"], row["hd95"]) for row in rows] == [
        pytest.approx((6 / 9, 6 / 9, 6)),
        pytest.approx((3 / 6, 3 / 6, 6)),
    ]


def test_nnunets_own_numbering_is_followed_or_refused(tmp_path):
    survey = data_set(tmp_path, ZONES)
    folder = write_masks(tmp_path / "tool", ZONES, change=lambda label: np.uint8([0, 2, 1])[label])
    (folder / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "Inner": 1, "Outer": 2}}))
    assert dices(survey, folder) == [1] * 6
    (folder / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "inner": 1, "rim": 2}}))
    with pytest.raises(DgsegError, match=r"gives inner the value \[1\]"):
        scores(survey, folder)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "has no mask of north/two"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), r"two\.png cannot be read"),
        (lambda path: shutil.copy(path, path.with_suffix(".tif")), "are both masks of north/two"),
        (lambda path: Image.new("L", (30, 20), 140).save(path), r"two\.png holds the label value 140"),
        (lambda path: Image.new("L", (16, 16)).save(path), r"two\.png is 16 x 16"),
    ],
)
def test_a_bad_mask_is_named_and_never_dropped(tmp_path, spoil, message):
    folder = write_masks(tmp_path / "tool", LESION)
    spoil(folder / "two.png")
    with pytest.raises(DgsegError, match=message):
        scores(data_set(tmp_path, LESION), folder)


def test_our_own_masks_are_upright_class_numbers_whatever_the_labels_hold(tmp_path):
    task, classes = Task("picture", [[0], [2], [1]], {"outer": [1], "inner": [2]}), label_of(ZONES, 0)[..., 0]
    upside_down = Image.Exif()
    upside_down[ExifTags.Base.Orientation] = 3
    for part, pixels in (("images", classes * 50), ("labels", np.uint8([0, 2, 1])[classes])):
        (tmp_path / "data" / "a" / part).mkdir(parents=True)
        Image.fromarray(pixels[::-1, ::-1]).save(tmp_path / "data" / "a" / part / "one.png", exif=upside_down)
    save(tmp_path / "out" / "masks" / "a" / "one", classes)
    (tmp_path / "out" / "cases.csv").write_text("case,site_unseen\none,True\n")
    assert dices(Survey(tmp_path / "data", task), tmp_path / "out") == [1, 1]


def test_an_unreadable_mask_stops_the_benchmark_before_any_training(data, tmp_path):
    folder = shutil.copytree(data / ODD / "labels", tmp_path / "tool")
    broken = max(folder.iterdir())
    broken.write_bytes(b"")
    status, errors = dgseg(data, tmp_path / "out", "--sources", "a,b", "--masks", f"tool={folder}")
    assert status == 1 and str(broken) in errors
    assert not (tmp_path / "out").exists()


def test_an_evaluators_masks_read_back_to_its_scores(tmp_path):
    image = np.full((40, 50, 12), -1000, np.float32)
    image[4:20, 6:30, 2:8] = 0
    save(tmp_path / "data" / "a" / "images" / "one", image)
    save(tmp_path / "data" / "a" / "labels" / "one", np.roll(image == 0, 3, axis=1).astype(np.uint8))
    model, training = predictor("covid19_ct", 0.0), {"method": "tool", "seed": 0, "source_sites": []}
    survey = Survey(tmp_path / "data", model.task)
    Evaluator(model, survey.cases, tmp_path / "plain", training).run()
    Evaluator(model, survey.cases, tmp_path / "out", training, masks=True).run()
    assert not (tmp_path / "plain" / "masks").exists()
    assert np.array_equal(nib.load(tmp_path / "out" / "masks" / "a" / "one.nii.gz").dataobj, image == 0)
    (row,), (written,) = scores(survey, tmp_path / "out"), read_csv(tmp_path / "out" / "cases.csv")
    assert {key: str(value) for key, value in row.items()} | {"site_unseen": "True"} == written
    (tmp_path / "out" / "cases.csv").unlink()
    with pytest.raises(DgsegError, match="already holds masks"):
        Evaluator(model, survey.cases, tmp_path / "out", training, masks=True)
