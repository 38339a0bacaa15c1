"""MONAI's own components, in the place of ours."""

import sqlite3

import nibabel as nib
import numpy as np
import pytest
import torch
from fire.parser import DefaultParseValue
from monai import losses, transforms
from monai.networks import nets

import common
from common.errors import DgsegError, unwrapped
from common.losses.stock import as_criterion
from common.methods import build_network
from common.networks import MonaiBackbone
from common.store.configs import open_config
from common.transforms import AlignedPreprocessing, RandBatchGaind
from common.transforms.augmentation import for_batches
from tests.engines.builders import Threshold, corner_piece, small_trainer, stopped_after, volume
from tests.support import dice, read_csv, same_tensors, snapshot, train

BOTH = ["image", "label"]
TINY = {
    "network_def#backbone": {
        "_target_": "common.networks.UNet",
        "spatial_dims": 2,
        "in_channels": 3,
        "channels": [4, 8],
    }
}


def step(name, keys=BOTH, **arguments):
    return {"_target_": name, "keys": keys, **arguments}


def batch():
    label = torch.from_numpy(2 * corner_piece((18, 24)).astype(np.uint8)).expand(4, 1, 18, 24)
    return {"image": label * torch.tensor([1.0, 2, 3]).view(3, 1, 1), "label": label, "site": torch.arange(4)}


def test_a_stock_flip_mirrors_a_spatial_axis_of_each_sample():
    flipped = for_batches(transforms.RandFlipd(BOTH, 1, spatial_axis=0))(batch())
    assert all(torch.equal(flipped[key], batch()[key].flip(2).float()) for key in BOTH)


def test_a_stock_warp_is_drawn_for_each_sample_and_keeps_the_label_whole_and_aligned():
    chain = transforms.Compose([RandBatchGaind(1, (2, 2)), transforms.RandAffined(BOTH, prob=1, rotate_range=0.6)])
    warped = for_batches(chain)(batch())
    assert warped["label"].unique().tolist() == [0, 2]
    assert len(warped["image"].unique(dim=0)) == 4
    assert dice((warped["image"][:, :1] > 2).numpy(), (warped["label"] > 0).numpy()) > 0.95


@pytest.mark.parametrize(
    ("augmentation", "message"),
    [
        (lambda: transforms.RandFlipd("image"), "would part the image from its label"),
        (lambda: transforms.RandFlip(), "dictionary form, RandFlipd"),
        (lambda: transforms.RandGaussianNoised(BOTH, 1), "changes the label's values"),
        (lambda: transforms.RandSpatialCropSamplesd(BOTH, (8, 8), 2), "several samples of one"),
    ],
)
def test_an_augmentation_that_would_spoil_the_label_is_refused(augmentation, message):
    with pytest.raises(DgsegError, match=message):
        for_batches(augmentation())(batch())


def test_a_run_with_stock_augmentation_follows_its_seed_and_resumes_exactly():
    def trainer():
        either = transforms.OneOf([transforms.RandRotated(BOTH, 0.5, prob=1), RandBatchGaind(1, (0.5, 2))])
        return small_trainer(
            "deepall", augmentation=transforms.Compose([transforms.RandGaussianNoised("image", 1), either])
        )

    whole, resumed, plain = trainer(), trainer(), small_trainer("deepall")
    resumed.restore(stopped_after(trainer(), 3))
    for each in (whole, resumed, plain):
        each.run()
    assert same_tensors(whole.network.state_dict(), resumed.network.state_dict())
    assert not same_tensors(whole.network.state_dict(), plain.network.state_dict())


def with_preprocessing(bundle, level, steps, *, after=(), **overrides):
    parser = open_config(bundle, "inference.json", network=Threshold(level), weights=None, calibration=None)
    read, *ours = parser["preprocessing#transforms"]
    post = [{"_target_": "common.transforms.ToSourceMaskd"}]
    chain = [read, *steps, *after] if steps and not after else [read, *steps, *ours, *after]
    parser.update({"preprocessing#transforms": chain, "postprocessing#transforms": post, **overrides})
    return parser


VOLUME_CHAINS = {
    "in the place of ours": ([step("Orientationd", axcodes="SPL"), step("Spacingd", pixdim=[3.1, 1.7, 1.9])], ()),
    "a flip after ours": ([], [step("Flipd", "image", spatial_axis=2)]),
    "a turn before ours": ([step("Orientationd", axcodes="IRA")], [step("Identityd")]),
    "a crop and a pad": (
        [step("CropForegroundd", source_key="image", select_fn="$lambda x: x > -500", margin=3)],
        [step("SpatialPadd", spatial_size=[30, 101, 99], mode="edge"), step("Rotate90d", spatial_axes=[1, 2])],
    ),
}


@pytest.mark.parametrize("chain", VOLUME_CHAINS)
def test_stock_preprocessing_of_a_volume_is_undone_and_its_label_follows(chain, tmp_path):
    steps, after = VOLUME_CHAINS[chain]
    level = 0.0 if after else -500
    parser = with_preprocessing("covid19_ct", level, steps, after=after, inferer={"_target_": "SimpleInferer"})
    image, piece = volume("covid19_ct", 0)
    result = parser.get_parsed_content("predictor").segment(image.get_fdata(), image.affine, probabilities=True)
    assert dice(result.mask > 0, piece) > 0.96
    assert np.mean(result.probabilities.argmax(axis=0) != result.mask) < 1e-4
    nib.save(image, tmp_path / "image.nii")
    nib.save(nib.Nifti1Image(piece.astype(np.uint8), image.affine), tmp_path / "label.nii")
    case = {"image": tmp_path / "image.nii", "label": tmp_path / "label.nii"}
    data = AlignedPreprocessing(parser.get_parsed_content("preprocessing"))(case)
    assert dice(np.asarray(data["image"]) > level, np.asarray(data["label"]) == 1) > 0.96


@pytest.mark.parametrize(
    "added",
    [
        step("Flipd", spatial_axis=0),
        step("Rotate90d"),
        step("EnsureChannelFirstd"),
        step("Resized", spatial_size=[90, 71], mode="bilinear"),
        step("CenterSpatialCropd", roi_size=[240, 230]),
        step("Spacingd", pixdim=[0.5, 0.7]),
    ],
    ids=lambda added: added["_target_"],
)
def test_stock_preprocessing_of_a_picture_is_undone(added):
    piece = corner_piece((61, 97))
    picture = np.stack([np.full(piece.shape, 255), 255 * piece, np.zeros(piece.shape)], axis=-1).astype(np.uint8)
    model = with_preprocessing("polyp", 0.5, [], after=[added]).get_parsed_content("predictor")
    assert dice(model.segment(picture).mask > 0, piece) > 0.98


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (step("Lambdad", func="$lambda x: x.flip(1)"), "mirrors or transposes the image without recording it"),
        (step("Transposed", indices=[0, 2, 1]), "mirrors or transposes"),
        (step("Lambdad", func="$lambda x: x[:, 4:]"), "changes the image's size without recording how"),
        (step("RandFlipd"), "is random"),
        (step("GridDistortiond", num_cells=1, distort_steps=[[1, 1], [1, 1]]), "has no inverse"),
        (step("CropForegroundd", source_key="label"), "reads the label"),
    ],
)
def test_what_cannot_be_undone_is_refused_before_the_first_step(added, message, phantoms, tmp_path):
    chain = [*open_config("polyp", "train.json")["preprocessing#transforms"], added]
    with pytest.raises(DgsegError, match=message):
        train(
            "polyp",
            phantoms("polyp") / "synthetic_a",
            tmp_path,
            checkpoint_seconds=0,
            **TINY,
            **{"preprocessing#transforms": chain},
        )
    assert not (tmp_path / "checkpoint.pt").exists()


def test_stock_postprocessing_gets_the_mask_with_a_channel():
    picture = np.zeros((40, 60, 3), np.uint8)
    picture[..., 0], picture[5:25, 5:20, 1], picture[10:14, 40:50, 1] = 255, 255, 255
    parser = with_preprocessing("polyp", 0.5, [])
    parser["postprocessing#transforms"] += [step("KeepLargestConnectedComponentd", "pred")]
    mask = parser.get_parsed_content("predictor").segment(picture).mask
    assert mask[:, :30].sum() == pytest.approx(300, abs=6) and not mask[:, 30:].any()


@pytest.mark.parametrize("one_hot", [True, False])
def test_a_stock_loss_is_weighted_over_the_scales(one_hot):
    torch.manual_seed(0)
    logits, label = [torch.randn(2, 3, size, size) for size in (8, 4, 2)], torch.randint(3, (2, 1, 8, 8))
    reference = losses.DiceCELoss(to_onehot_y=True, softmax=True)
    expected = (2 * reference(logits[0], label) + reference(logits[1], label[..., 1::2, 1::2])) / 3
    assert as_criterion(losses.DiceCELoss(to_onehot_y=one_hot, softmax=True))(logits, label) == pytest.approx(expected)
    with pytest.raises(DgsegError, match="softmax: true"):
        as_criterion(losses.DiceCELoss(to_onehot_y=one_hot))


@pytest.mark.parametrize(
    "inferer",
    [
        {"_target_": "SliceInferer", "roi_size": [96, 96], "spatial_dim": 0, "sw_batch_size": 8},
        {"_target_": "SlidingWindowInferer", "roi_size": [96, 96], "sw_batch_size": 8},
        {"_target_": "SlidingWindowInferer", "roi_size": [2, 96, 96], "sw_batch_size": 4},
    ],
)
def test_a_stock_inferer_gives_the_mask_that_our_windows_give(inferer, trained, phantoms):
    ours = {"_target_": "common.engines.MirroredInferer", "window": [96, 96], "overlap": 0.25}
    ours = {"_target_": "common.engines.SliceWiseInferer", "context_slices": 3, "inferer": ours}
    image = min((phantoms("prostate_mri") / "synthetic_d" / "images").iterdir())
    stock, own = (
        open_config(trained("prostate_mri") / "bundle", "inference.json", inferer=each)
        .get_parsed_content("predictor")
        .segment(image)
        for each in (inferer | {"mode": "gaussian"}, ours)
    )
    assert dice(stock.mask > 0, own.mask > 0) > 0.99
    assert stock.assessment["expected_dice"] == pytest.approx(own.assessment["expected_dice"], abs=0.01)


def stock_network(name, dims=2):
    sizes = {"kernel_size": [3] * 4, "strides": [1, 2, 2, 2], "upsample_kernel_size": [2] * 3, "filters": [4, 6, 8, 8]}
    arguments = {
        "SegResNet": {},
        "DynUNet": sizes,
        "UNet": {"channels": [4, 6, 8, 8], "strides": [2, 2, 2], "num_res_units": 1},
    }
    return {"spatial_dims": dims, "in_channels": 3, "out_channels": 2, **arguments[name]}


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("name", ["SegResNet", "DynUNet", "UNet"])
def test_the_adapter_computes_what_the_network_itself_does(name, dims):
    network, image = getattr(nets, name)(**stock_network(name, dims)).eval(), torch.randn(1, 3, *(16, 24, 16)[:dims])
    backbone = MonaiBackbone(network).eval()
    encoded = backbone.encode(image)
    finest, second, *_ = backbone.decode(encoded)
    if name == "UNet":
        logits = network.model[2](torch.cat([encoded[0], second], dim=1))
    else:
        logits = (network.conv_final[-1] if name == "SegResNet" else network.output_block)(finest)
    torch.testing.assert_close(logits, network(image))
    odd = torch.randn(1, 3, *(17, 27, 19)[:dims])
    method = build_network("dcac", network, 4, 2).eval()
    assert torch.jit.script(method)(odd).shape == (1, 4, *odd.shape[2:])


@pytest.mark.parametrize(("name", "method"), [("SegResNet", "deepall"), ("DynUNet", "dcac"), ("UNet", "srw")])
def test_a_bundle_of_stock_parts_trains_and_opens(name, method, phantoms, tmp_path):
    settings = {
        "network_def#backbone": {"_target_": name, **stock_network(name)},
        "network_def#options": {"pairs": 4} if method == "srw" else {},
        "loss": {"_target_": "DiceCELoss", "to_onehot_y": True, "softmax": True},
        "augmentation#transforms": [step("RandAffined", prob=1, rotate_range=0.3)],
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [48, 48]},
    }
    train("polyp", phantoms("polyp") / "synthetic_a", tmp_path, method=method, test_fraction=0.2, **settings)
    model = common.load_bundle(tmp_path / "bundle")
    assert len(read_csv(tmp_path / "cases.csv")) == 2
    assert model.segment(np.full((30, 50, 3), 99, np.uint8)).mask.shape == (30, 50)
    assert method != "srw" or all(block.mask.any() for block in model.network.whitening_blocks())


@pytest.mark.parametrize("name", ["SegResNet", "DynUNet", "UNet"])
@pytest.mark.parametrize("method", ["deepall", "dcac", "srw"])
def test_each_stock_network_learns_under_each_method(name, method):
    options = {"pairs": 4} if method == "srw" else {}
    trainer = small_trainer(method, 25, backbone=getattr(nets, name)(**stock_network(name)), **options)
    trainer.run()
    batch = trainer.batch(99)
    assert (
        dice(trainer.network.eval()(batch["image"]).argmax(dim=1).numpy() > 0, batch["label"][:, 0].numpy() > 0) > 0.8
    )


def test_a_run_is_tracked_in_mlflow_and_the_bundle_holds_nothing_of_it(phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    data = phantoms("polyp") / "synthetic_a"
    train("polyp", data, tmp_path, tracking="mlflow", validation_fraction=0.2, **TINY)
    logged = (
        sqlite3.connect(tmp_path / "mlruns.db").execute("select key, count(*) from metrics group by key").fetchall()
    )
    assert dict(logged) == {"train_loss": 4, "validation_dice": 1}
    stored = b"".join(snapshot(tmp_path / "bundle").values()).lower()
    assert b"mlflow" not in stored and str(tmp_path).lower().encode() not in stored
    finished = snapshot(tmp_path / "bundle")
    train("polyp", data, tmp_path, validation_fraction=0.2, **TINY)
    assert snapshot(tmp_path / "bundle") == finished


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fold": 1}, "--fold 1 has no effect without --within_site"),
        ({"within_site": "synthetic_a", "test_fraction": 0.2}, "--test_fraction has no effect"),
        ({"learning_rate": 0.1, "optimizer#lr": 0.2}, "--learning_rate has no effect"),
        ({"init_from": "polyp", "encoder_weights": "timm/convnext_atto.x"}, "--encoder_weights has no effect"),
        ({"train#inferer": {"_target_": "SliceInferer", "roi_size": [8, 8]}}, "--train#inferer has no effect"),
        ({"network_def#num_sites": 7}, "follows from the data"),
        ({"network_def#num_classes": 3}, "follows from --task#label_values"),
        ({"optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()"}}, "In the place of params"),
        ({"schedule": {"_target_": "WarmupCosineSchedule", "optimizer": "@optimizer"}}, "takes no optimizer"),
        ({"val_interval": 2}, "--val_interval has no effect"),
        ({"network": {"_target_": "SegResNet"}}, "Give another network as --network_def#backbone"),
        ({"network_def#backbone": {"_target_": "BasicUNet"}}, "BasicUNet cannot be a backbone"),
        ({"network_def#backbone": {"_target_": "SegResNet"}}, "The backbone is 3D"),
        (
            {"network_def#backbone": {"_target_": "SegResNet", "spatial_dims": 2}},
            "takes 1 channels, but the samples have 3",
        ),
    ],
)
def test_a_setting_that_cannot_take_effect_is_an_error(settings, message, phantoms, tmp_path):
    with pytest.raises(DgsegError, match=message):
        train("polyp", phantoms("polyp") / "synthetic_a", tmp_path, **settings)


def test_json_s_words_mean_the_same_on_the_command_line(phantoms, tmp_path):
    typed = '{"_target_": "SegResNet", "spatial_dims": 2, "in_channels": 3, "dropout_prob": null}'
    settings = {"network_def#backbone": typed, "network_def#options": '{"pairs": 2, "centre": false}'}
    settings["loss"] = '{"_target_": "DiceCELoss", "to_onehot_y": true, "softmax": true, "sigmoid": false}'
    as_read = {name: DefaultParseValue(text) for name, text in settings.items()}
    train("polyp", phantoms("polyp") / "synthetic_a", tmp_path, method="srw", **as_read)
    assert open_config(tmp_path / "bundle", "inference.json")["network_def#options#centre"] is False


@pytest.mark.parametrize("place", [0, 1])
def test_an_argmax_that_would_empty_every_mask_is_refused(place):
    parser = with_preprocessing("polyp", 0.5, [])
    parser["postprocessing#transforms"].insert(place, step("AsDiscreted", "pred", argmax=True))
    with pytest.raises(DgsegError, match="AsDiscreted would spoil the mask"), unwrapped():
        parser.get_parsed_content("predictor")


def test_an_augmentation_along_an_axis_that_samples_lack_is_named():
    with pytest.raises(DgsegError, match="RandFlipd failed on a 2D sample"):
        for_batches(transforms.RandFlipd(BOTH, 1, spatial_axis=2))(batch())


def test_the_fundus_bundle_takes_a_stock_inferer_in_place_of_its_crops(phantoms, tmp_path):
    data, settings = phantoms("fundus_cup_disc") / "synthetic_a", TINY | {"inferer": {"_target_": "SimpleInferer"}}
    with pytest.raises(DgsegError, match="replace --train#preprocessing as well"):
        train("fundus_cup_disc", data, tmp_path, **settings)
    whole = {"train#preprocessing": "@preprocessing", "preprocessing#transforms#1#size": "@patch_size"}
    model = common.load_bundle(train("fundus_cup_disc", data, tmp_path, **settings, **whole) / "bundle")
    assert model.segment(np.full((30, 50, 3), 99, np.uint8)).mask.shape == (30, 50)


def test_the_fundus_bundle_takes_a_flip_and_a_task_of_the_disc_alone(phantoms, tmp_path):
    ours = open_config("fundus_cup_disc", "train.json")["preprocessing#transforms"]
    settings = {
        "preprocessing#transforms": [*ours, step("Flipd", spatial_axis=1)],
        "task#label_values": [[0], [1, 2]],
        "task#structures": {"disc": [1]},
    }
    data = phantoms("fundus_cup_disc") / "synthetic_a"
    with pytest.raises(DgsegError, match="needs a cup"):
        train("fundus_cup_disc", data, tmp_path, **TINY, **settings)
    assert not (tmp_path / "checkpoint.pt").exists()
    settings["task#descriptions#disc#measurements"] = {"area_share": {}}
    model = common.load_bundle(train("fundus_cup_disc", data, tmp_path, **TINY, **settings) / "bundle")
    assert len(model.segment(min((data / "images").iterdir()), probabilities=True).probabilities) == 2
