import pytest
import torch
from torch.testing import assert_close

from common.transforms import RandBatchBigAugd, RandBatchElasticd
from tests.networks.builders import seeded  # noqa: F401

shapes = pytest.mark.parametrize("shape", [(48, 72), (4, 48, 72)])


def bright_boxes(shape):
    label = torch.zeros(12, 1, *shape)
    label[..., 10:26, 34:60] = 1
    return {"image": (0.2 + 0.6 * label).repeat_interleave(3, dim=1), "label": label, "site": torch.arange(12)}


def overlap(first, second):
    return 2 * (first * second).flatten(1).sum(1) / (first.flatten(1).sum(1) + second.flatten(1).sum(1))


@shapes
@pytest.mark.parametrize("transform", [RandBatchBigAugd(1.0), RandBatchElasticd(1.0, (0.05, 0.05))])
def test_the_label_moves_with_the_image(shape, transform):
    batch = bright_boxes(shape)
    changed = transform(batch)
    bright = changed["image"].mean(dim=1, keepdim=True) > 0.5
    assert overlap(bright, changed["label"]).mean() > 0.93
    assert overlap(batch["label"], changed["label"]).mean() < 0.89
    assert changed["label"].unique().tolist() == [0, 1]
    assert changed["site"] is batch["site"]


@shapes
def test_its_strength_follows_the_images_own_range(shape):
    batch = bright_boxes(shape)
    torch.manual_seed(1)
    colour = RandBatchBigAugd()(batch)["image"]
    torch.manual_seed(1)
    standardised = RandBatchBigAugd()(batch | {"image": 8 * batch["image"] - 3})["image"]
    assert_close(standardised, 8 * colour - 3, atol=0.02, rtol=0)


@shapes
def test_with_no_chance_nothing_changes(shape):
    batch = bright_boxes(shape)
    assert_close(RandBatchBigAugd(0.0)(batch), batch, atol=1e-4, rtol=0)
