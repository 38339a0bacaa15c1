from math import log

import pytest
import torch
from monai.losses import DiceLoss
from torch.nn import functional
from torch.testing import assert_close

from common.losses import SegmentationLoss
from common.losses.segmentation import scale_weights


def logits_of(foreground):
    """Two-class logits of pictures one row high, from each pixel's foreground probability."""
    probabilities = torch.tensor(foreground)
    return torch.stack([1 - probabilities, probabilities], dim=1).log().unsqueeze(2)


@pytest.mark.parametrize(
    ("options", "dice_loss"),
    [
        ({"batch_dice": True}, 1 - 2 * (1.3 + 0.2) / (1.5 + 0.8 + 2 + 1)),
        ({"batch_dice": False}, 1 - (2 * 1.3 / (1.5 + 2) + 2 * 0.2 / (0.8 + 1)) / 2),
        ({"dice_weight": 0.5}, (1 - 3 / 5.3) / 2),
        ({"dice_weight": 0}, 0),
    ],
)
def test_worked_value(options, dice_loss):
    logits = logits_of([[0.8, 0.5, 0.2], [0.5, 0.1, 0.2]])
    label = torch.tensor([[1, 1, 0], [0, 0, 1]]).view(2, 1, 1, 3)
    cross_entropy = -log(0.8 * 0.5 * 0.8 * 0.5 * 0.9 * 0.2) / 6
    loss = SegmentationLoss(**options)(logits, label)
    assert loss.item() == pytest.approx(cross_entropy + dice_loss, abs=1e-5)


@pytest.mark.parametrize("batch_dice", [True, False])
@pytest.mark.parametrize("size", [(5, 7), (3, 4, 5)])
def test_three_classes_equal_monais_dice_plus_cross_entropy(size, batch_dice):
    torch.manual_seed(0)
    logits, label = torch.randn(2, 3, *size), torch.randint(3, (2, 1, *size))
    label[1].clamp_(max=1)
    dice = DiceLoss(include_background=False, to_onehot_y=True, softmax=True, batch=batch_dice)
    expected = dice(logits, label) + functional.cross_entropy(logits, label[:, 0])
    assert_close(SegmentationLoss(batch_dice)(logits, label.float()), expected)


def test_rightly_finding_nothing_costs_nothing():
    loss = SegmentationLoss()(logits_of([[1e-12, 1e-12]]), torch.zeros(1, 1, 1, 2))
    assert loss.item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("outputs", "shares"), [(1, [1]), (2, [1, 0]), (6, [16, 8, 4, 2, 1, 0])])
def test_scale_weights(outputs, shares):
    assert scale_weights(outputs) == pytest.approx([share / sum(shares) for share in shares])


def test_deep_supervision_subsamples_the_label_and_ignores_the_coarsest():
    label = torch.tensor([0, 1, 1, 1, 0, 0]).view(1, 1, 1, 6)
    outputs = [logits_of([[0.5] * 6]), logits_of([[0.9, 0.2]]), logits_of([[float("nan")]])]
    # The middles of the label's two halves are 1 and 0.
    expected = 2 / 3 * log(2) + 1 / 3 * -log(0.9 * 0.8) / 2
    assert SegmentationLoss(dice_weight=0)(outputs, label).item() == pytest.approx(expected)
