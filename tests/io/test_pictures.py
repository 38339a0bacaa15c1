import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from common.io import read_label, read_scan, scan_from_array
from tests.io.builders import BINARY, PHOTO, refused, save_nifti, saved_mask

FUNDUS = {255: 0, 128: 1, 0: 2}
ROWS, COLUMNS = np.mgrid[:60, :90]
RADIUS = np.hypot(ROWS - 22, COLUMNS - 57)
CLASSES = (RADIUS < 19).astype(np.uint8) + (RADIUS < 9)
DISC = (CLASSES > 0).astype(np.uint8)
BLANK = scan_from_array(np.zeros((60, 90), np.uint8), "picture")
# How a camera stores an upright picture under each EXIF orientation.
STORED_AS = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def put(path, array, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def colours(path):
    return np.moveaxis(read_scan(path, "picture").pixels, 0, -1)


def with_palette(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    return image


@pytest.mark.parametrize(
    ("name", "kind"), [("a.png", "PNG"), ("a.TIF", "TIFF"), ("a.bmp", "BMP"), ("a.JPG", "BMP"), ("a", "PNG")]
)
def test_content_decides_the_format_and_the_mask_overlays(tmp_path, name, kind):
    path = put(tmp_path / name, PHOTO, format=kind, dpi=(300, 150))
    np.testing.assert_array_equal(colours(path), PHOTO)
    scan = read_scan(path, "picture")
    assert scan.affine is None
    with Image.open(saved_mask(tmp_path, scan.pixels[0] % 3, scan)) as mask:
        np.testing.assert_array_equal(mask, PHOTO[..., 0] % 3)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_orientation_is_applied_once(tmp_path, orientation, suffix):
    path = put(tmp_path / f"a{suffix}", STORED_AS[orientation](DISC * 255), orientation)
    np.testing.assert_array_equal(colours(path)[..., 0] > 127, DISC)
    np.testing.assert_array_equal(read_label(path, read_scan(path, "picture"), BINARY).classes, DISC)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_an_oblong_label_shows_which_way_up_it_was_drawn(tmp_path, orientation):
    stored = STORED_AS[orientation](DISC)
    scan = read_scan(put(tmp_path / "a.jpg", stored, orientation), "picture")
    for drawn in (DISC, stored):
        np.testing.assert_array_equal(read_label(put(tmp_path / "m.png", drawn), scan, BINARY).classes, DISC)


@pytest.mark.parametrize(("orientation", "label"), [(3, DISC), (6, DISC[:, :60])])
def test_a_label_that_fits_either_way_up_is_refused(tmp_path, orientation, label):
    scan = read_scan(put(tmp_path / "a.jpg", label, orientation), "picture")
    with refused("a.jpg", "m.png", "EXIF"):
        read_label(put(tmp_path / "m.png", label), scan, BINARY)


def test_every_colour_mode_becomes_rgb(tmp_path):
    grey = PHOTO[..., 0]
    palette = np.arange(9, dtype=np.uint8).reshape(3, 3) * 20
    cases = [
        (np.dstack([PHOTO, grey]), PHOTO),
        (Image.fromarray(PHOTO).convert("CMYK"), PHOTO),
        (grey, np.dstack([grey] * 3)),
        (with_palette(grey % 3, palette.tobytes()), palette[grey % 3]),
    ]
    for stored, expected in cases:
        np.testing.assert_array_equal(colours(put(tmp_path / "a.tif", stored)), expected)


@pytest.mark.parametrize(("stored", "expected"), [([3000, 43000], [12, 167]), ([1000, 4095], [62, 255])])
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, stored, expected):
    assert colours(put(tmp_path / "a.png", np.uint16([stored])))[0, :, 1].tolist() == expected


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("ones.png", DISC),
        ("white.png", DISC * 255),
        ("bits.png", DISC > 0),
        ("deep.png", DISC.astype(np.uint16)),
        ("float.tif", DISC.astype(np.float32)),
        ("rgb.bmp", np.dstack([DISC * 255] * 3)),
        ("rgba.png", np.dstack([DISC * 255] * 4)),
        ("lossy.jpg", DISC * 255),
        ("lossy_rgb.jpg", np.dstack([DISC * 255] * 3)),
        ("grey_palette.png", with_palette(1 - DISC, [255, 255, 255, 0, 0, 0])),
        ("colour_palette.png", with_palette(DISC, [0, 0, 0, 128, 0, 0])),
    ],
)
def test_binary_labels_however_stored(tmp_path, name, stored):
    classes = read_label(put(tmp_path / name, stored), BLANK, BINARY).classes
    assert classes.dtype == np.uint8
    np.testing.assert_array_equal(classes, DISC)


@pytest.mark.parametrize("name", ["m.png", "m.jpg"])
def test_three_grey_levels(tmp_path, name):
    path = put(tmp_path / name, np.uint8([255, 128, 0])[CLASSES], quality=85)
    np.testing.assert_array_equal(read_label(path, BLANK, FUNDUS).classes, CLASSES)


@pytest.mark.parametrize(
    ("name", "stored", "phrase"),
    [
        ("m.png", DISC * 127, "value 127"),
        ("m.jpg", np.uint8([0, 100, 255])[CLASSES], "label value"),
        ("m.jpg", DISC * 3, "JPEG destroys"),
        ("m.png", np.dstack([DISC * 255, DISC * 0, DISC * 0]), "in colour"),
        ("m.png", np.dstack([DISC * 0] * 3 + [DISC * 255]), "transparency"),
        ("m.png", DISC.T, "90 x 60"),
    ],
)
def test_labels_are_never_guessed(tmp_path, name, stored, phrase):
    with refused(name, phrase):
        read_label(put(tmp_path / name, stored), BLANK, BINARY)


def test_bad_files_are_refused_by_name(tmp_path):
    whole = put(tmp_path / "a.jpg", DISC * 255).read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[:-200])
    (tmp_path / "empty.png").touch()
    (tmp_path / "clip.mp4").touch()
    put(tmp_path / "pages.tif", PHOTO, save_all=True, append_images=[Image.fromarray(PHOTO)])
    save_nifti(tmp_path / "a.nii")
    for name, kind, phrase in [
        ("cut.jpg", "picture", "cut short"),
        ("empty.png", "picture", "damaged"),
        ("clip.mp4", "picture", "video"),
        ("pages.tif", "picture", "several pictures"),
        ("absent.png", "picture", "does not exist"),
        ("a.nii", "picture", "is a volume"),
        ("a.jpg", "mr", "is a picture"),
    ]:
        with refused(name, phrase):
            read_scan(tmp_path / name, kind)


@pytest.mark.parametrize("side", [9000, 60000])
def test_the_size_limit_needs_only_the_header(tmp_path, side):
    data = bytearray(put(tmp_path / "a.png", PHOTO).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with refused("a.png", "80,000,000"):
        read_scan(tmp_path / "a.png", "picture")


def test_arrays_follow_the_rules_of_files():
    for array in (PHOTO, PHOTO / 255, PHOTO.astype(int), PHOTO.astype(np.uint16) * 257):
        np.testing.assert_array_equal(scan_from_array(array, "picture").pixels, np.moveaxis(PHOTO, 2, 0))
    with refused("3 x 6 x 9"):
        scan_from_array(np.moveaxis(PHOTO, 2, 0), "picture")
    for array in (PHOTO - 100.0, PHOTO * np.nan):
        with refused("has values from"):
            scan_from_array(array, "picture")
