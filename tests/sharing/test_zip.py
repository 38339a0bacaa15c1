import errno
import hashlib
import os
import shutil
import sys
import zipfile
from pathlib import Path
from unittest import mock

import monai.bundle
import numpy as np
import pytest
import torch

import common
from common.errors import DgsegError
from common.sharing.archive import bundle_files
from common.store.catalogue import built_in_bundles, find_bundle
from tests.sharing.builders import IMAGE, STORED, contents, dgseg, edit, exported, predicted, put, small_bundle
from tests.support import config, read_json, run, same_tensors, shell

FORMATS = ["zip", "torchscript", "onnx", "map"]


@pytest.fixture
def bundle(tmp_path):
    return small_bundle(tmp_path / "bundle")


def documented(bundle):
    for name in ("LICENSE", "LICENSE.code", "README.md", "docs/README.md"):
        put(bundle / name, f"The text of {name}")
    return bundle


def test_the_zip_gives_the_same_masks_through_dgseg_and_monai(bundle, tmp_path):
    path = exported(bundle, tmp_path / "for Anna.v2.zip")
    mask = predicted(bundle, tmp_path / "before")
    network = common.load_bundle(bundle).network
    shutil.rmtree(bundle)
    assert 0 < mask.mean() < 0.5
    assert np.array_equal(predicted(path, tmp_path / "after"), mask)
    assert np.array_equal(common.load_bundle(path).segment(IMAGE).mask, mask)
    monai.bundle.download(name=path.stem, url=path.as_uri(), bundle_dir=tmp_path / "zoo", progress=False)
    assert np.array_equal(predicted(tmp_path / "zoo" / path.stem, tmp_path / "downloaded"), mask)
    loaded = monai.bundle.load(path.stem, bundle_dir=tmp_path / "zoo", device="cpu")
    assert same_tensors(loaded.state_dict(), network.state_dict())


def test_the_checksum_is_that_of_sha256sum_and_repeats(bundle, tmp_path):
    path = exported(bundle, tmp_path / "first") / "prostate_mri.zip"
    line = f"{hashlib.sha256(path.read_bytes()).hexdigest()}  prostate_mri.zip\n"
    assert (tmp_path / "first" / "prostate_mri.zip.sha256").read_text() == line
    assert contents(exported(path, tmp_path / "second")) == contents(tmp_path / "first")


def test_check_takes_a_zip(bundle, phantoms, tmp_path):
    site = phantoms("prostate_mri") / "synthetic_a"
    assert dgseg("check", exported(bundle, tmp_path / "b.zip"), site, "-o", tmp_path / "out") == 0


def test_only_the_bundles_own_files_are_packed(bundle, tmp_path, caplog):
    for name in ("models/review.pt", "models/review.pth", "scripts/__init__.py", "scripts/more/net.py"):
        put(bundle / name, "")
    documented(bundle)
    own = contents(bundle)
    strays = ["eval/Smith.nii.gz", "results.csv", "docs/Smith.png", "models/checkpoint.pt", "scripts/cases.csv"]
    for name in [*strays, "configs/monailabel_train.json", "scripts/.ipynb_checkpoints/net.py"]:
        put(bundle / name)
    with zipfile.ZipFile(exported(bundle, bundle / "docs" / "b.zip")) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {f"b/{name}": own[name] for name in own}
    assert "docs/Smith.png" in caplog.text


def test_nothing_of_a_built_in_bundle_is_left_out():
    for root in built_in_bundles().values():
        assert set(bundle_files(root)) == set(map(Path, contents(root)))


def test_a_bundles_own_scripts_run_from_its_zip(bundle, tmp_path, monkeypatch):
    put(bundle / "scripts" / "__init__.py", "")
    put(bundle / "scripts" / "last.py", "def invert(data):\n    return data | {'pred': 1 - data['pred']}\n")
    steps = read_json(config(bundle, "inference"))["postprocessing"]
    steps["transforms"].append({"_target_": "scripts.last.invert", "_mode_": "callable"})
    edit(bundle, "inference", postprocessing=steps)
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = exported(bundle, tmp_path / "b.zip")
    shutil.rmtree(bundle)
    mask = common.load_bundle(path).segment(IMAGE).mask
    assert np.array_equal(mask, 1 - common.load_bundle(STORED).segment(IMAGE).mask)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_bundle_without_its_weights_is_refused(kind, bundle, tmp_path, capsys):
    torch.save({"other": torch.zeros(1)}, bundle / "models" / "model.pt")
    assert dgseg("export", bundle, "-o", tmp_path / "out", "--format", kind) == 1
    assert "does not fit" in capsys.readouterr().err
    (bundle / "models" / "model.pt").unlink()
    assert dgseg("export", bundle, "-o", tmp_path / "out", "--format", kind) == 1
    assert "has no trained weights" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.parametrize(
    ("kind", "output", "present"),
    [("zip", "b.zip", "b.zip"), ("zip", "b.zip", "b.zip.sha256"), ("zip", "out", "out")]
    + [(kind, "out", present) for kind in FORMATS[1:] for present in ("out", "out/notes.txt")],
)
def test_nothing_is_overwritten(kind, output, present, bundle, tmp_path, capsys):
    put(tmp_path / present)
    before = contents(tmp_path)
    assert dgseg("export", bundle, "-o", tmp_path / output, "--format", kind) == 1
    assert "exists" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_the_checksum_of_a_removed_zip_is_replaced(bundle, tmp_path):
    exported(bundle, tmp_path / "b.zip").unlink()
    put(bundle / "LICENSE")
    assert (find_bundle(exported(bundle, tmp_path / "b.zip")) / "LICENSE").is_file()


@pytest.mark.parametrize(
    ("kind", "writer"), [("zip", "pathlib.Path.write_text"), ("torchscript", "pathlib.Path.write_bytes")]
)
def test_a_full_disk_leaves_nothing(kind, writer, bundle, tmp_path, capsys):
    output = tmp_path / ("b.zip" if kind == "zip" else "out")
    with mock.patch(writer, side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert dgseg("export", bundle, "-o", output, "--format", kind) == 1
    assert "the disk is full" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"dgseg": {"format": 99, "version": "9.0"}}, "dgseg 9.0 in format 99"),
        ({"required_packages_version": {"dgseg": "0.100.0"}}, "needs dgseg 0.100.0 or later"),
        ({"required_packages_version": {"dgseg": "newest"}}, "does not state its versions"),
        ({"dgseg": {"format": "2"}}, "does not state its versions"),
    ],
)
def test_a_bundle_that_is_too_new_is_refused_by_every_interface(stated, message, bundle, tmp_path, capsys):
    edit(bundle, "metadata", **stated)
    path, out = shutil.make_archive(tmp_path / "new", "zip", bundle), tmp_path / "out"
    for command in (["predict", bundle, IMAGE], ["predict", path, IMAGE], ["check", path, out], ["export", path]):
        assert dgseg(*command, "-o", out) == 1
        assert message in capsys.readouterr().err
    with pytest.raises(DgsegError, match=rf"new\.zip .*{message}"):
        common.load_bundle(path)
    with pytest.raises(RuntimeError) as raised:
        monai.bundle.load("bundle", bundle_dir=tmp_path)
    assert message in str(raised.value.__cause__)
    for name in ("train", "evaluate", "inference"):
        with pytest.raises(DgsegError, match=message):
            run("run", config(bundle, name), dataset_dir=IMAGE, output_dir=out)
    assert not out.exists()


def test_predicting_from_a_zip_starts_no_onnx_runtime_and_leaves_no_copy(bundle, tmp_path):
    script = """
import os, sys
from common.store.catalogue import find_bundle
from common.cli import main
assert find_bundle("b.zip").is_relative_to(os.environ["TMPDIR"])
assert "torch" not in sys.modules
assert main(["predict", "b.zip", sys.argv[1], "-o", "out", "--no-previews"]) == 0
assert not {"onnx", "onnxruntime", "openvino"} & sys.modules.keys()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    exported(bundle, tmp_path / "b.zip")
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path.resolve() / "tmp")}
    del environment["ORT_DISABLE_TELEMETRY"]
    result = shell([sys.executable, "-c", script, IMAGE], tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    assert list((tmp_path / "tmp").glob("dgseg*")) == []


def test_monai_publishes_an_unpacked_export_and_nothing_else(bundle, tmp_path):
    own = contents(documented(bundle))
    del own["README.md"]
    put(bundle / "eval" / "Smith.nii.gz")
    shutil.unpack_archive(exported(bundle, tmp_path / "prostate.zip"), tmp_path / "publish")
    with mock.patch("monai.bundle.scripts.huggingface_hub") as hub:
        monai.bundle.push_to_hf_hub(repo="team/prostate", name="prostate", bundle_dir=str(tmp_path / "publish"))
    assert hub.HfApi().create_repo.call_args.kwargs["private"] is True
    uploaded = contents(Path(hub.HfApi().upload_folder.call_args.kwargs["folder_path"]))
    assert uploaded.pop("README.md").endswith(own["docs/README.md"])
    assert uploaded == own


def test_the_map_export_carries_the_bundle(bundle, tmp_path):
    (weights,) = exported(documented(bundle), tmp_path / "out", "map").rglob("model.pt")
    assert contents(weights.parents[1]) == contents(bundle)
