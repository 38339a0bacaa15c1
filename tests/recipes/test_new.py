"""`dgseg new`."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from PIL import Image

import common
from common.cli import main
from common.errors import DgsegError
from common.recipes.planning.subject import parse_classes
from common.store.stored_configs import MODEL_IDS
from common.transforms import Standardised
from tests.monai_checks import passes_monai_checks
from tests.support import config, dice, read_csv, read_json, run, snapshot

QUICK = {"encoder_weights": "none", "device": "cpu", "batch_size": 2, "max_steps": 2, "validation_fraction": 0}


def new(data, folder, *options):
    assert main(["new", str(data), "-o", str(folder), *options]) == 0
    return read_json(config(folder, "train"))


def targets(chain):
    return [step["_target_"].rpartition(".")[2] for step in chain["transforms"]]


def train_new(folder, data, output, **settings):
    run("training", config(folder), **{"dataset_dir": data, "output_dir": output} | QUICK | settings)
    return output / "bundle"


def save_pictures(site, labels, levels=(0, 255)):
    """Grey pictures in which what is labelled is brighter."""
    random = np.random.default_rng(0)
    for number, label in enumerate(labels):
        image = 80 + 60 * (label > 0) + random.normal(0, 8, label.shape)
        for part, pixels in (("images", image), ("labels", np.array(levels)[label])):
            (site / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(site / part / f"{site.name}{number}.png")
    return site


def spots(seed, radius, count, shape=(150, 200)):
    rows, columns = np.indices(shape)
    centres = np.random.default_rng(seed).uniform(radius, np.subtract(shape, radius), (count, 2))
    return np.any([np.hypot(rows - row, columns - column) < radius for row, column in centres], axis=0).astype(int)


@pytest.fixture(scope="module")
def two_channels(phantoms, tmp_path_factory):
    """An nnU-Net data set in which only the second channel tells the gland's two zones apart."""
    folder = tmp_path_factory.mktemp("raw") / "Dataset007_Zones"
    for number, path in enumerate(sorted(phantoms("prostate_mri").glob("synthetic_[ab]/images/*"))):
        image, part = nib.load(path), "Tr" if number else "Ts"
        label = np.asarray(nib.load(path.parents[1] / "labels" / path.name).dataobj).copy()
        first = np.indices(label.shape)[1] < np.nonzero(label)[1].mean()
        label[first if number % 2 else ~first] *= 2
        second = np.array([100, 300, 20])[label] + np.random.default_rng(number).normal(0, 10, label.shape)
        files = {f"images{part}/c{number}_0000": image.get_fdata(), f"images{part}/c{number}_0001": second}
        for name, voxels in (files | {f"labels{part}/c{number}": label}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(voxels.astype(np.float32), image.affine), folder / f"{name}.nii.gz")
    labels = {"background": 0, "$peripheral zone": 1, "tz": 2}
    (folder / "dataset.json").write_text(json.dumps({"channel_names": {"0": "T2", "1": "ADC"}, "labels": labels}))
    return folder


def test_a_two_channel_task_trains_measures_each_zone_and_exports(two_channels, tmp_path, capsys):
    planned = new(two_channels, tmp_path / "zones")
    assert "Channels: T2, ADC" in capsys.readouterr().out
    assert planned["inferer"]["_target_"].endswith("OrganInferer") and passes_monai_checks(tmp_path / "zones", tmp_path)
    bundle = train_new(
        tmp_path / "zones", two_channels, tmp_path / "run", max_steps=70, batch_size=8, patch_size=[64, 64]
    )
    assert min(float(row["dice"]) for row in read_csv(tmp_path / "run" / "cases.csv")) > 0.6
    assert passes_monai_checks(bundle, tmp_path)
    inputs = read_json(config(bundle, "metadata"))["network_data_format"]["inputs"]["image"]["channel_def"]
    assert (inputs["1"], inputs["3"]) == ("T2", "ADC, slice -1")

    assert main(["predict", str(bundle), str(two_channels / "imagesTs"), "-o", str(tmp_path / "out")]) == 0
    (row,) = read_csv(tmp_path / "out" / "results.csv")
    mask = nib.load(tmp_path / "out" / "masks" / "c0.nii.gz")
    for number, name in enumerate(("peripheral_zone", "tz"), 1):
        millilitres = np.count_nonzero(mask.get_fdata() == number) * np.prod(mask.header.get_zooms()) / 1000
        assert float(row[f"{name}_volume_ml"]) == pytest.approx(millilitres, rel=1e-4) and millilitres > 3
    assert main(["export", str(bundle), "-o", str(tmp_path / "ts"), "--format", "torchscript"]) == 0
    assert torch.jit.load(tmp_path / "ts" / "models" / "model.ts")(torch.rand(1, 6, 48, 64)).shape == (1, 3, 48, 64)


def test_scattered_lesions_in_a_ct_get_3d_windows_and_a_window_of_their_values(phantoms, tmp_path):
    planned = new(phantoms("covid19_ct"), tmp_path / "ct")
    assert (planned["task"]["kind"], planned["task"]["structures"]) == ("ct", {"foreground": [1]})
    assert len(planned["patch_size"]) == 3 and "KeepNearLungsd" in targets(planned["postprocessing"])
    window = planned["preprocessing"]["transforms"][-1]["window"]
    assert -1200 < window["low"] < -850 and -200 < window["high"] < 400
    bundle = train_new(tmp_path / "ct", phantoms("covid19_ct") / "synthetic_a", tmp_path / "run")
    image = min((phantoms("covid19_ct") / "synthetic_b" / "images").iterdir())
    assert list(common.load_bundle(bundle).segment(image).measurements) == ["foreground_volume_ml"]


def test_many_small_lesions_in_grey_pictures_are_learned_in_magnified_patches(tmp_path):
    data = save_pictures(tmp_path / "site", [spots(seed, 2.5, 30) for seed in range(6)])
    planned = new(data, tmp_path / "spots", "--classes", "spot")
    assert planned["inferer"]["window"] == "@patch_size" and planned["task"]["always_present"] == []
    model = common.load_bundle(
        train_new(tmp_path / "spots", data, tmp_path / "run", max_steps=60, batch_size=6, patch_size=[64, 64])
    )
    label = spots(99, 2.5, 30)
    result = model.segment((80 + 60 * label + np.random.default_rng(9).normal(0, 8, label.shape)).astype(np.uint8))
    assert dice(result.mask > 0, label > 0) > 0.8
    assert result.measurements == {"spot_area_share": pytest.approx(result.mask.mean())}


def test_endoscopy_is_seen_whole_and_measured_in_its_live_picture(phantoms, tmp_path):
    planned = new(phantoms("polyp"), tmp_path / "polyps")
    assert planned["preprocessing"]["transforms"][1]["live_picture"] and "window" not in planned["inferer"]
    assert planned["task"]["descriptions"] == {"foreground": {"measurements": {"area_share": {}}}}


def test_a_left_and_a_right_structure_are_never_mirrored_into_each_other(tmp_path):
    label = np.zeros((90, 120), int)
    label[20:70, 15:45], label[20:70, 70:105] = 1, 2
    data = save_pictures(tmp_path / "site", [np.roll(label, shift, 0) for shift in range(4)], levels=(0, 7, 9))
    planned = new(data, tmp_path / "lungs", "--classes", "right=7,left=9,both=7+9")
    assert planned["task"]["structures"] == {"right": [1], "left": [2], "both": [1, 2]}
    assert planned["task"]["label_values"] == [[0], [7], [9]] and planned["task"]["always_present"] == ["right", "left"]
    assert 1 not in planned["inferer"]["mirror_axes"] + planned["augmentation"]["transforms"][0]["mirror_axes"]


@pytest.mark.parametrize("held_out_by", ["site", "official split"])
def test_nothing_held_out_shapes_the_plan(held_out_by, tmp_path):
    data = tmp_path / "data"
    save_pictures(data / "fine", [spots(seed, 2.5, 30) for seed in range(3)])
    alone = new(data, tmp_path / "alone")
    save_pictures(data / "coarse", [spots(seed, 30, 1) for seed in range(5)])
    if held_out_by == "official split":
        (data / "patients.csv").write_text(
            "site,case,patient,split\n" + "".join(f"coarse,coarse{n},p{n},test\n" for n in range(5))
        )
        assert new(data, tmp_path / "both") == alone
        return
    assert new(data, tmp_path / "told", "--holdout", "coarse") == alone
    assert new(data, tmp_path / "both")["inferer"] != alone["inferer"]
    trained = [
        train_new(tmp_path / name, data, tmp_path / f"{name}-run", holdout="coarse", learning_rate=0.1)
        for name in ("alone", "both")
    ]
    first, second = (read_json(config(bundle, "train")) for bundle in trained)
    assert first == second and first["learning_rate"] == 0.1 and all(name in first for name in MODEL_IDS)
    assert (trained[0] / "models" / "model.pt").read_bytes() == (trained[1] / "models" / "model.pt").read_bytes()
    finished = snapshot(tmp_path / "both-run")
    train_new(tmp_path / "both", data, tmp_path / "both-run", holdout="coarse", learning_rate=0.1)
    assert snapshot(tmp_path / "both-run") == finished and not (trained[1] / "configs" / "plan.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "values 7, 9, and nothing says what they are"),
        (["--classes", "a=7"], "values 9, and nothing says"),
        (["--classes", "a,b"], "each needs its label value"),
        (["--classes", "a=x"], "cannot be read"),
        (["--classes", "a b=7,a-b=9"], "must differ"),
        (["--classes", "a", "--kind", "ct"], "this bundle takes a CT volume"),
        (["--classes", "a", "--holdout", "site"], "left to plan from"),
    ],
)
def test_it_asks_for_what_it_cannot_tell_and_writes_nothing(options, message, tmp_path, capsys):
    data = save_pictures(tmp_path / "site", [spots(0, 9, 2) + (spots(1, 9, 2) > spots(0, 9, 2)) * 2], levels=(0, 7, 9))
    assert main(["new", str(data), "-o", str(tmp_path / "bundle"), *options]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "bundle").exists()


def test_it_overwrites_nothing(phantoms, tmp_path, capsys):
    shutil.copy(config("polyp"), tmp_path)
    assert main(["new", str(phantoms("polyp")), "-o", str(tmp_path)]) == 1
    assert "not an empty folder" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["gland=1+2", "gland=1,2", " gland = 1 ; gland=2,"])
def test_classes_as_people_type_them(text):
    assert parse_classes(text) == {"gland": [1, 2]}
    with pytest.raises(DgsegError, match="cannot be read"):
        parse_classes("1,2")


def save_volumes(site, balls):
    """MR volumes of 1 mm. Each is a list of balls: a label value, a centre from left to right, and a radius."""
    x, y, z = np.ogrid[:240, :40, :36]
    for number, case in enumerate(balls):
        label = sum(value * ((x - at) ** 2 + (y - 20) ** 2 + (z - 18) ** 2 < radius**2) for value, at, radius in case)
        for part, voxels in (("images", 100 + 50 * label), ("labels", label)):
            (site / part).mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(voxels.astype(np.int16), np.eye(4)), site / part / f"{number}.nii")
    return site


def test_a_small_organ_apart_from_a_large_one_is_not_cut_away(tmp_path):
    data = save_volumes(tmp_path / "site", [[(1, 100 + shift, 15), (2, 160, 5)] for shift in range(3)])
    planned = new(data, tmp_path / "two", "--classes", "large=1,small=2")
    assert targets(planned["postprocessing"]) == ["ToSourceMaskd"]
    assert planned["task"]["always_present"] == ["large", "small"]


def test_a_lone_tumour_on_either_side_is_no_organ(tmp_path):
    planned = new(save_volumes(tmp_path / "site", [[(1, at, 9)] for at in (90, 150, 100, 145)]), tmp_path / "tumour")
    assert targets(planned["postprocessing"]) == ["ToSourceMaskd"] and planned["task"]["always_present"] == []


def test_small_twins_near_the_midline_are_not_mirrored(tmp_path):
    data = save_volumes(tmp_path / "site", [[(1, 115 + shift, 4), (2, 125 + shift, 4)] for shift in range(3)])
    planned = new(data, tmp_path / "twins", "--classes", "left=1,right=2")
    assert planned["augmentation"]["transforms"][0]["mirror_axes"] == []


def test_a_bundle_in_a_folder_with_a_hash_opens_and_needs_a_planned_case_left_to_train(tmp_path):
    for site, seeds in (("a", (0, 1)), ("b", (2, 3))):
        save_pictures(tmp_path / "data" / site, [spots(seed, 30, 1) for seed in seeds])
    new(tmp_path / "data", tmp_path / "try #1", "--holdout", "b")
    with pytest.raises(DgsegError, match="every case that the bundle was planned from"):
        train_new(tmp_path / "try #1", tmp_path / "data", tmp_path / "run", holdout="a")
    trained = train_new(tmp_path / "try #1", tmp_path / "data", tmp_path / "run", holdout="b", patch_size=[64, 64])
    model = common.load_bundle(trained.rename(tmp_path / "trained #1"))
    assert model.segment(np.zeros((30, 50), np.uint8)).mask.shape == (30, 50)


def test_a_hash_in_the_names_of_the_data_and_of_the_run_is_kept(tmp_path):
    data = save_pictures(tmp_path / "batch #2", [spots(seed, 30, 1) for seed in range(2)])
    new(data, tmp_path / "planned")
    train_new(tmp_path / "planned", str(data), tmp_path / "run #1", output_dir=str(tmp_path / "run #1"))
    assert (tmp_path / "run #1" / "bundle").is_dir() and not list(tmp_path.glob("*::*"))


def test_a_small_bright_lesion_keeps_its_contrast(tmp_path):
    data = save_volumes(tmp_path / "site", [[(1, at, 4)] for at in (90, 150, 100, 145)])
    *_, normalisation = new(data, tmp_path / "pet")["preprocessing"]["transforms"]
    image = np.asarray(nib.load(data / "images" / "0.nii").dataobj, np.float32)[None]
    assert np.mean(image > 100) < 0.005
    result = np.asarray(Standardised(normalisation["percentiles"])({"image": MetaTensor(image)})["image"])
    assert result[image > 100].min() > result[image == 100].max() + 3
