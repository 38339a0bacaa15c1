"""Screens and pages on which other things touch or cover the live picture."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from common.io import Scan
from common.io.live_picture import find_live_pictures
from common.transforms import ResizePictured
from common.transforms.grids import placed
from tests.io.test_live_picture import frame, live_picture


def corners(live):
    rows, columns = live.box
    return columns.start, rows.start, columns.stop, rows.stop


def thumbnail(size):
    """Square at its corners, and darker than the picture beside it."""
    return frame(1).crop((120, 110, 500, 430)).resize(size).point(lambda value: value // 2)


@pytest.mark.parametrize(
    ("colour", "panel"),
    [((236, 233, 216), (0, 0, 960, 600)), ((60, 70, 110), (20, 30, 324, 500)), ((200, 120, 30), (0, 540, 960, 600))],
    ids=["beige window", "floating panel", "orange bar"],
)
def test_a_panel_of_any_colour_is_no_part_of_the_picture(colour, panel):
    screen = Image.new("RGB", (960, 600))
    screen.paste(colour, panel)
    screen.paste(frame(), (324, 0))
    assert corners(live_picture(screen)) == pytest.approx((324, 0, 944, 540), abs=8)


def test_a_strip_of_thumbnails_as_high_as_the_picture_is_parted_from_it():
    screen = Image.new("RGB", (960, 540))
    screen.paste(frame(), (100, 0))
    for top in range(0, 540, 135):
        screen.paste(thumbnail((160, 135)), (716, top))
    main, *others = find_live_pictures(np.moveaxis(np.asarray(screen), -1, 0))
    assert corners(main) == pytest.approx((100, 0, 716, 540), abs=8)
    assert others and all(corners(other)[0] >= 708 for other in others)


@pytest.mark.parametrize("at", [(0, 370), (420, 0)])
def test_a_thumbnail_over_a_corner_is_neither_measured_nor_shown_to_the_network(at):
    screen = frame()
    screen.paste(thumbnail((200, 170)), at)
    covered = np.zeros((540, 620), bool)
    covered[at[1] : at[1] + 170, at[0] : at[0] + 200] = True
    scan = Scan(np.moveaxis(np.array(screen), -1, 0))
    expected = np.asarray(frame()).any(axis=-1) & ~covered
    assert np.mean(scan.live_picture.inside != expected) < 0.02
    shown = np.asarray(ResizePictured(live_picture=True)({"scan": scan, "image": placed(scan.pixels, None)})["image"])
    assert np.mean(shown.any(axis=0) != expected) < 0.02 and scan.pixels[:, covered].any()
    assert live_picture(frame()).hidden is None


def test_a_thumbnail_that_lies_partly_over_the_picture_is_left_out():
    screen = Image.new("RGB", (960, 540))
    screen.paste(frame(), (300, 0))
    screen.paste(thumbnail((240, 210)), (130, 330))
    live = live_picture(screen)
    assert corners(live) == pytest.approx((300, 0, 920, 540), abs=8) and not live.inside[335:, :365].any()


def test_a_thin_white_border_is_found_after_jpeg_has_tinted_it():
    file = io.BytesIO()
    ImageOps.expand(Image.new("RGB", (256, 256), (150, 50, 20)), 5, "white").save(file, "JPEG")
    picture = np.asarray(Image.open(file)).copy()
    picture[8:-8, 8:-8] += np.random.default_rng(0).integers(0, 12, (250, 250, 1), np.uint8)
    assert corners(live_picture(picture)) == pytest.approx((5, 5, 261, 261), abs=2)
