import nibabel as nib
import numpy as np
from PIL import Image

from common.io import Scan, render_preview, scan_from_array, write_preview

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
