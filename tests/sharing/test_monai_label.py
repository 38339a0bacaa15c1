"""A bundle read and run as the bundle tasks of MONAI Label 0.8.5 do it. Label itself is not installed."""

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.inferers import Inferer
from monai.transforms import Compose
from PIL import Image

import common
from common.errors import DgsegError
from tests.sharing.builders import IMAGE, STORED, contents, small_bundle
from tests.support import BUNDLES, ROOT, config, read_json, run, train


def opened(root):
    parser = ConfigParser()
    parser.read_config(config(root, "inference"))
    parser.config.update({"bundle_root": str(root), "use_click": False})
    return parser


def data_list(site):
    return [
        {"image": str(image), "label": str(site / "labels" / image.name)} for image in sorted(site.glob("images/*"))
    ]


@pytest.mark.parametrize("bundle", BUNDLES)
def test_the_keys_that_it_reads_are_there(bundle):
    parser = opened(ROOT / "bundles" / bundle)
    network = parser.get_parsed_content("network_def")
    assert {"device", "bundle_root"} <= read_json(config(bundle, "inference")).keys()
    for key, kind in (("preprocessing", Compose), ("postprocessing", Compose), ("inferer", Inferer)):
        assert isinstance(parser.get_parsed_content(key), kind)
    formats = read_json(config(bundle, "metadata"))["network_data_format"]
    assert (list(formats["inputs"]), list(formats["outputs"])) == (["image"], ["pred"])
    assert len(formats["inputs"]["image"]["spatial_shape"]) == network.backbone.spatial_dims
    labels = formats["outputs"]["pred"]["channel_def"]
    assert (list(map(int, labels)), labels["0"]) == (list(range(network.num_classes)), "background")
    training = ConfigParser(read_json(config(bundle)))
    for key in ("train#dataset#data", "validate#dataset#data", "train#trainer#max_epochs", "train#handlers"):
        assert key in training
    assert {"network", "device", "run"} <= training.get().keys()


def labelled(root, image, **request):
    """What Label's writer is given."""
    network, before, inferer, after = map(
        opened(root).get_parsed_content, ("network_def", "preprocessing", "inferer", "postprocessing")
    )
    network.load_state_dict(torch.load(root / "models" / "model.pt", weights_only=True))
    offered = sorted((path.name for path in root.glob("models/*.pt")), key=len)
    data = {"image": str(image), "image_path": str(image), "model_filename": offered} | request
    for step in before.transforms:
        data = step(data)
    with torch.no_grad():
        data["pred"] = inferer(torch.as_tensor(data["image"])[None], network.eval())[0]
    return after(data)


def test_a_volume_s_mask_comes_with_its_image_s_geometry():
    data, mask = labelled(STORED, IMAGE), common.load_bundle(STORED, "cpu", "float32").segment(IMAGE).mask
    assert mask.any() and np.mean(data["pred"] != mask) < 1e-5
    assert np.allclose(data["image"].meta["original_affine"], nib.load(IMAGE).affine)


@pytest.mark.parametrize(
    ("bundle", "stored"),
    [("bundles/polyp", "picture"), ("bundles/barrett", None), ("tests/stored/0.2.0/disc/bundle", "disc")],
)
def test_a_picture_s_mask_comes_as_columns_and_rows_and_never_as_jpeg(bundle, stored, phantoms, tmp_path):
    image = tmp_path / "image.jpg"
    phantom = min((phantoms("barrett") / "synthetic_a" / "images").iterdir())
    with Image.open(ROOT / "tests" / "stored" / "0.2.0" / stored / "image.png" if stored else phantom) as picture:
        picture.crop((7, 0, *picture.size)).save(image)
    data, mask = labelled(ROOT / bundle, image), common.load_bundle(ROOT / bundle, "cpu", "float32").segment(image).mask
    assert mask.any() and np.mean(mask != data["pred"].T) < 1e-4
    assert data["result_extension"] == ".png"


def test_a_calibration_is_not_taken_for_weights():
    assert {path.name for path in ROOT.glob("bundles/*/models/*.pt")} == {"model.pt"}
    older = ROOT / "tests" / "stored" / "0.2.0" / "disc"
    with pytest.raises(DgsegError, match=r"Choose model\.pt"):
        labelled(older / "bundle", older / "image.png", model_filename="review.pt")


def test_its_training_request_is_refused_with_what_to_do(phantoms, tmp_path, monkeypatch):
    root, cases = small_bundle(tmp_path / "bundle"), data_list(phantoms("prostate_mri") / "synthetic_a")
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    loader = {"_target_": "CheckpointLoader", "load_path": str(root / "models" / "model.pt"), "strict": False}
    request = {
        "train#trainer#max_epochs": 50,
        "train#dataset#data": cases[:3],
        "validate#dataset#data": cases[3:],
        "train#handlers": [
            loader | {"load_dict": {"model": "$@network"}},
            *read_json(config(root))["train"]["handlers"],
        ],
    }
    with pytest.raises(DgsegError, match=r"as MONAI Label sets it.*--dataset_dir DATA"):
        run("run", config(root), meta_file=config(root, "metadata"), bundle_root=root, device="cpu", **request)
    assert contents(tmp_path) == before


def test_lists_beside_a_data_set_train_but_never_on_the_unseen_site(phantoms, tmp_path):
    data = phantoms("prostate_mri")
    source, unseen = data_list(data / "synthetic_a"), data_list(data / "synthetic_d")
    lists = {"train#dataset#data": source[:3], "validate#dataset#data": source[3:], "train#trainer#max_epochs": 2}
    for name in ("train#dataset#data", "validate#dataset#data"):
        with pytest.raises(DgsegError, match="held out for testing"):
            train(STORED, data, tmp_path, holdout="synthetic_d", **lists | {name: unseen[:1]})
    root = train(STORED, data / "synthetic_a", tmp_path, **lists) / "bundle"
    assert read_json(config(root, "metadata"))["dgseg"]["training"]["cases"] == 3
    assert (tmp_path / "train.log").read_text().count("Validation Dice") == 2
    assert not any(str(data).encode() in content for content in contents(root).values())
