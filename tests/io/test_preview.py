import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from common.io import Findings, Scan, render_preview, scan_from_array, write_preview
from common.io.caption import REVIEW_COLOUR
from common.io.findings import figure_text

FIRST, SECOND, LABEL = (255, 255, 0), (0, 255, 255), (0, 110, 255)


def box(preview, colour):
    return Image.fromarray((np.asarray(preview) == colour).all(axis=-1)).getbbox()


def test_outlines_lie_on_the_picture(tmp_path):
    classes = np.zeros((20, 40), np.uint8)
    classes[2:10, 20:35], classes[4:6, 25:30] = 1, 2
    scan = scan_from_array(classes * 50, "picture")
    write_preview(tmp_path / "a.png", classes, scan, {"disc": [1, 2], "cup": [2]}, np.roll(classes, 9, 0))
    with Image.open(tmp_path / "a.png") as preview:
        assert preview.size == (320, 160)
        assert box(preview, FIRST) == (160, 16, 280, 80)
        assert box(preview, SECOND) == (200, 32, 240, 48)
        assert box(preview, LABEL) == (160, 88, 280, 152)


def test_volumes_are_seen_from_the_feet_in_true_aspect_however_stored():
    classes = np.zeros((40, 10, 6), np.uint8)
    classes[30:38, 7:9, 4] = 1  # the patient's right, at the front
    image = nib.Nifti1Image(classes, np.diag([1, 2, 3, 1]))
    for turn in ([[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]):
        stored = image.as_reoriented(np.array(turn))
        mask = np.asarray(stored.dataobj)
        preview = render_preview(mask, scan_from_array(mask, "mr", stored.affine), {"gland": [1]})
        assert preview.size == (320, 160)
        assert box(preview, FIRST) == (16, 16, 80, 48)


def test_an_empty_clip_shows_frames_from_its_whole_length():
    clip = Scan(np.broadcast_to(np.arange(9, dtype=np.uint8)[:, None, None], (3, 9, 4, 8)))
    preview = render_preview(np.zeros(clip.shape, np.uint8), clip, {"polyp": [1]}, size=8)
    assert np.asarray(preview)[0, ::8, 0].tolist() == [1, 4, 7]


def test_the_label_decides_the_slices_so_that_models_can_be_compared():
    clip = Scan(np.broadcast_to(np.arange(9, dtype=np.uint8)[:, None, None], (3, 9, 4, 8)))
    label = np.zeros(clip.shape, np.uint8)
    label[2:5, 2, 4] = 1
    preview = render_preview(np.roll(label, 4, axis=0), clip, {"polyp": [1]}, label, size=8)
    assert np.asarray(preview)[0, ::8, 0].tolist() == [2, 3, 4]


def test_a_small_structure_is_shown_enlarged_beside_its_picture():
    classes = np.zeros((200, 400), np.uint8)
    classes[150:160, 300:340] = classes[10, 10] = 1
    scan = scan_from_array(classes * 90, "picture")
    preview = render_preview(classes, scan, {"polyp": [1]}, findings=Findings())
    enlarged = preview.crop((320, 30, 640, 160))  # below its title
    left, top, right, bottom = box(enlarged, FIRST)
    assert (right - left, bottom - top) == pytest.approx((320 / 1.8, 80 / 1.8), abs=1.5)
    assert box(enlarged, (90, 90, 90)) == pytest.approx((left, top, right, bottom), abs=3)
    classes[20:180, 20:380] = 1
    assert render_preview(classes, scan, {"polyp": [1]}, findings=Findings()).width == 320


def test_the_flag_and_the_measurements_are_written_below():
    classes = np.ones((20, 40), np.uint8)

    def caption(**findings):
        preview = render_preview(
            classes, scan_from_array(classes, "picture"), {"a": [1]}, findings=Findings(**findings)
        )
        return preview.crop((0, 160, 320, preview.height))

    assert box(caption(needs_review=True), REVIEW_COLOUR) and not box(caption(), REVIEW_COLOUR)
    assert caption(measurements={"a_count": 1}) != caption(measurements={"a_count": 2})
    figures = {"gland_volume_ml": 41.5432, "a_ml": 1234.56, "a_share": 0.025649, "a_count": 2, "b": None, "c": np.nan}
    expected = ["gland volume 41.5 ml", "a 1234.6 ml", "a share 2.56%", "a count 2", "", ""]
    assert [figure_text(*figure) for figure in figures.items()] == expected
