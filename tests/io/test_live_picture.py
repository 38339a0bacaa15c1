import numpy as np
import pytest
from PIL import Image, ImageDraw

from common.data.phantoms import PHANTOMS
from common.io import Scan


def frame(seed=0, size=(620, 540)):
    """A live picture, cut to its octagon, as Pillow holds it."""
    scan, _ = PHANTOMS["polyp"].draw(np.random.default_rng(seed), 0, 0)
    picture = Image.fromarray(np.moveaxis(scan.pixels, 0, -1))
    return picture.crop(picture.getbbox()).resize(size)


def live_picture(picture):
    return Scan(np.moveaxis(np.asarray(picture), -1, 0)).live_picture


@pytest.mark.parametrize("background", ["black", (16, 16, 16), (20, 30, 90), (128, 128, 128), "white"])
@pytest.mark.parametrize("thumbnail_at", [None, (20, 300), (84, 160)], ids=["no thumbnail", "apart", "touching"])
def test_it_is_found_on_a_screen_with_a_panel_and_a_thumbnail(background, thumbnail_at):
    screen = Image.new("RGB", (960, 540), background)
    ImageDraw.Draw(screen).multiline_text((10, 10), "ID 000000\nScope 7\n" * 3, fill="yellow")
    screen.paste(frame(), (324, 0))
    if thumbnail_at:
        screen.paste(frame(1, (260, 209)).crop((10, 0, 250, 209)).point(lambda value: value * 2 // 3), thumbnail_at)
    live = live_picture(screen)
    rows, columns = live.box
    assert live.is_framed and (rows.start, rows.stop, columns.start, columns.stop) == pytest.approx(
        (0, 540, 324, 944), abs=8
    )
    assert live.inside.sum() == pytest.approx(np.asarray(frame()).any(axis=-1).sum(), rel=0.04)


@pytest.mark.parametrize("divisor", [2, 5, 10])
def test_a_dim_frame_has_the_same_live_picture(divisor):
    shaded = np.asarray(frame()) * np.linspace(0.2, 1, 620)[:, None]
    plain, dim = (live_picture((shaded // each).astype(np.uint8)) for each in (1, divisor))
    assert dim.inside.sum() == pytest.approx(plain.inside.sum(), rel=0.01) and not dim.is_framed


def test_a_blacked_out_corner_does_not_make_the_rest_of_that_side_a_thumbnail():
    picture = frame()
    picture.paste("black", (0, 250, 220, 540))
    assert live_picture(picture).box == live_picture(frame()).box
