"""The inferer that looks again at what it found."""

import pytest
import torch

from common.engines import SecondLookInferer


class Threshold:
    """A network that marks what is bright, and remembers what it was shown."""

    def __init__(self):
        self.shown = []

    def __call__(self, pictures):
        self.shown.append(pictures)
        return torch.cat([torch.zeros_like(pictures), 20 * (pictures - 0.5)], dim=1).bfloat16()


def picture(*boxes):
    pixels = torch.zeros(1, 1, 64, 96)
    for top, bottom, left, right in boxes:
        pixels[..., top:bottom, left:right] = 1
    return pixels


@pytest.mark.parametrize(
    ("boxes", "further_views"),
    [
        ([], []),
        ([(2, 8, 80, 91)], [(48, 72)]),
        ([(10, 50, 5, 30)], [(64, 96)]),
        ([(2, 8, 80, 91), (50, 60, 3, 9), (30, 33, 40, 44)], [(48, 72)] * 2),
    ],
)
def test_every_finding_stays_where_it_is(boxes, further_views):
    network, image = Threshold(), picture(*boxes)
    probabilities = SecondLookInferer()(image, network)
    assert torch.equal(probabilities.argmax(dim=1, keepdim=True), image.long())
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(1, 64, 96))
    assert [view.shape[2:] for view in network.shown[1:]] == further_views


def test_the_close_up_is_enlarged_and_upside_down():
    network = Threshold()
    SecondLookInferer()(picture((0, 6, 88, 96)), network)
    rows, columns = torch.nonzero(network.shown[1][0, 0] > 0.5).T
    assert (rows.max(), columns.min()) == (47, 0)
    assert len(rows) == pytest.approx(48 * (0.75 / 0.4) ** 2, rel=0.1)


@pytest.mark.parametrize(("first", "second", "is_marked"), [(0.6, 0.1, False), (0.3, 0.9, True)])
def test_the_two_views_count_the_same(first, second, is_marked):
    answers = iter([first, second])

    def network(pictures):
        foreground = (pictures > 0.5) * next(answers)
        return torch.cat([1 - foreground, foreground], dim=1).log()

    foreground = SecondLookInferer()(picture((20, 30, 60, 70)), network)[0, 1]
    assert foreground[25, 65] == pytest.approx((first + second) / 2) and (foreground > 0.5).any() == is_marked
