import numpy as np
import pytest
import torch
from scipy import ndimage

from common import transforms
from common.transforms.colour import colour_jitter
from common.transforms.intensity import gaussian_blur


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def box_batch(shape, count=8):
    label = torch.zeros(count, 1, *shape, dtype=torch.uint8)
    label[(..., *(slice(length // 4, length // 2 + axis) for axis, length in enumerate(shape)))] = 1
    return {"image": label.float(), "label": label}


@pytest.mark.parametrize(("shape", "size"), [((20, 30), (12, 20)), ((8, 12, 16), (4, 8, 10))])
def test_no_change_is_an_exact_centre_crop(shape, size):
    image = torch.randn(2, 3, *shape)
    centre = (..., *(slice((old - new) // 2, (old + new) // 2) for old, new in zip(shape, size, strict=True)))
    result = transforms.RandBatchAffined(size)({"image": image, "label": image[:, :1] > 0})
    assert torch.allclose(result["image"], image[centre], atol=1e-4)
    assert torch.equal(result["label"] > 0, image[centre][:, :1] > 0)


@pytest.mark.parametrize(("shape", "rotate"), [((60, 90), 180), ((40, 50, 60), 30), ((40, 50, 60), [30, 30, 30])])
def test_image_and_label_move_together_and_rotation_keeps_shape(shape, rotate):
    batch = box_batch(shape)
    result = transforms.RandBatchAffined([120] * len(shape), rotate, shift=0.05, mirror_axes=[0, 1])(batch)
    label = result["label"] > 0
    assert set(result["label"].unique().tolist()) == {0, 1}
    assert ((result["image"] > 0.5) != label).sum() < 0.06 * label.sum()
    assert not torch.equal(label[0], label[1])

    def axis_lengths(mask):
        return np.sqrt(np.linalg.eigvalsh(np.cov(np.nonzero(mask.numpy()))))

    for turned in label[:, 0]:
        assert axis_lengths(turned) == pytest.approx(axis_lengths(batch["label"][0, 0]), rel=0.04)


def test_magnification_and_mirror_axes():
    batch = box_batch((40, 60), count=16)
    doubled = transforms.RandBatchAffined((80, 120), scale=(2, 2))(batch)["label"]
    assert doubled.sum() == 4 * batch["label"].sum()
    mirrored = transforms.RandBatchAffined((40, 60), mirror_axes=[1])(batch)["label"].byte()
    original = batch["label"][0]
    outcomes = {(torch.equal(one, original), torch.equal(one, original.flip(2))) for one in mirrored}
    assert outcomes == {(True, False), (False, True)}


@pytest.mark.parametrize("shape", [(11, 17), (6, 9, 13)])
def test_blur_matches_scipy(shape):
    images = torch.randn(2, 2, *shape)
    expected = ndimage.gaussian_filter(images.numpy(), 1.2, mode="nearest", radius=3, axes=range(2, images.dim()))
    assert np.allclose(gaussian_blur(images, (1.2, 1.2)), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(12, 18), (6, 8, 10)])
@pytest.mark.parametrize(
    "name",
    [
        "Noise",
        "Blur",
        "Gain",
        "Shift",
        "Contrast",
        "LowResolution",
        "BiasField",
        "Gamma",
        "Sharpen",
        "ToneCurve",
    ],
)
def test_only_some_samples_change_and_the_input_is_left_alone(name, shape):
    images = torch.randn(40, 2, *shape)
    original = images.clone()
    result = getattr(transforms, f"RandBatch{name}d")(0.5, (0.5, 0.8))({"image": images})["image"]
    assert 10 < (result != original).flatten(1).any(dim=1).sum() < 30
    assert result.isfinite().all()
    assert torch.equal(images, original)


def test_gamma():
    ramp = torch.tensor([-1.0, 0.0, 1.0, 3.0]).view(1, 1, 2, 2)

    def gamma(**options):
        return transforms.RandBatchGammad(1, (2, 2), **options)({"image": ramp})["image"].flatten()

    assert gamma().tolist() == pytest.approx([-1, -0.75, 0, 3], abs=1e-4)
    assert gamma(invert=True).tolist() == pytest.approx([-1, 0.75, 2, 3], abs=1e-4)
    assert np.allclose(torch.std_mean(gamma(keep_statistics=True)), torch.std_mean(ramp))


def test_a_tone_curve_keeps_the_order_and_the_range():
    ramp = torch.linspace(-2, 5, 60).view(1, 1, 6, 10).repeat(8, 1, 1, 1)
    curved = transforms.RandBatchToneCurved(1, (1, 1))({"image": ramp})["image"].flatten(1)
    assert (curved.diff() > 0).all()
    assert torch.allclose(curved[:, [0, -1]], torch.tensor([-2.0, 5.0]), atol=1e-5)


def test_hue_turns_colours_and_leaves_grey_alone():
    colours = torch.tensor([[0.5, 0.5, 0.5], [0.6, 0.4, 0.3]]).T.reshape(1, 3, 1, 2).repeat(8, 1, 1, 1)
    turned = colour_jitter(colours, 0, 0, 0, 0.5)
    assert torch.allclose(turned[..., 0], colours[..., 0], atol=1e-6)
    assert torch.allclose(turned.sum(dim=1), colours.sum(dim=1), atol=1e-5)
    assert torch.allclose(turned.std(dim=1), colours.std(dim=1), atol=1e-5)
    assert turned[:, 0, 0, 1].std() > 0.03


def test_a_removed_disc_leaves_none_of_its_pixels():
    rows, columns = np.indices((64, 64)) - 31.5
    disc = torch.from_numpy(np.hypot(rows, columns) < 0.58 * 32).expand(16, 1, 64, 64)
    result = transforms.RandBatchRemoveDiscd(1, reach=0.65)({"image": disc.float(), "label": disc.byte()})
    assert result["image"].max() < 0.01
    assert not result["label"].any()


def test_channels_are_drawn_whole_from_the_same_picture():
    images = torch.rand(300, 3, 4, 5)
    drawn = transforms.RandBatchChannelDrawd(1.0)({"image": images})["image"]
    matches = (drawn[:, :, None] == images[:, None]).flatten(3).all(dim=3)
    assert (matches.sum(dim=2) == 1).all()
    assert len(matches.byte().argmax(dim=2).unique(dim=0)) == 27


@pytest.mark.parametrize("zoom", [0.3, 2.0])
def test_the_cup_and_its_pallor_change_size_together_inside_the_same_disc(zoom):
    radius = torch.hypot(*torch.meshgrid(*[torch.linspace(-1, 1, 128)] * 2, indexing="ij"))
    label = ((radius < 0.55).byte() + (radius < 0.27))[None, None]
    result = transforms.RandBatchResizeCupd(1, 0.55, [zoom, zoom])(
        {"image": 0.3 + 0.3 * label.expand(1, 3, -1, -1), "label": label}
    )
    cup, pale = result["label"][0, 0] == 2, result["image"][0, 0] > 0.75
    assert torch.equal(result["label"] > 0, label > 0)
    assert float(cup.sum() / (label == 2).sum()) == pytest.approx(0.23 if zoom < 1 else 1.7, rel=0.15)
    assert int(pale.sum()) ** 0.5 == pytest.approx(int(cup.sum()) ** 0.5, rel=0.3)
