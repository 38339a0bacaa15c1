"""Places where an image ends without reaching the end of its array."""

import numpy as np
import pytest
import torch

from common.data.phantoms import fundus_photograph
from common.engines.inferers.retina import Overview, photographs
from common.engines.prediction.plausibility import cut_doubts
from common.transforms.disc import Circle
from tests.engines.test_doubts import ORGAN, ball, scan_of


@pytest.mark.parametrize(("blank", "is_cut"), [(slice(12, 15), True), (slice(1, 3), False)])
def test_blank_slices_within_a_volume_cut_the_organ_that_they_pass_through(blank, is_cut):
    classes, scan = ball(), scan_of(ball())
    classes[..., blank], scan.pixels[..., blank] = 0, 0
    assert bool(cut_doubts(classes, scan, ORGAN)) == is_cut


@pytest.mark.parametrize(("row", "is_cut"), [(25, True), (45, False)])
def test_a_disc_that_reaches_past_a_crop_is_cut(row, is_cut):
    assert Overview(torch.full((3, 150, 200), 0.5)).cuts(Circle(row, 120, 60)) == is_cut


def eye(side):
    return torch.from_numpy(fundus_photograph((side, side), (side // 2, side // 3))[0].pixels) / 255


def test_white_corners_become_the_black_that_a_camera_gives():
    picture = eye(400)
    corners = picture.amax(dim=0) < 0.1
    [(box, photograph)] = photographs(torch.where(corners, 1, picture))
    assert corners[box].sum() > 10_000 and photograph[:, corners[box]].mean() < 0.05


def test_a_much_smaller_second_photograph_is_looked_at_too():
    picture = torch.zeros(3, 400, 600)
    picture[..., :400], picture[:, :180, 420:] = eye(400), eye(180)
    starts = [box[1].start for box, _ in photographs(picture)]
    assert np.digitize(starts, [400]).tolist() == [0, 1]
