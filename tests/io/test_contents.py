"""What a file holds decides what it is, and what cannot be opened fails alone."""

from pathlib import Path

import numpy as np
import openjpeg
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from common.io import case_name, find_inputs, input_files, kind_of_file, list_cases, read_label, read_scan
from common.io.find import search
from tests.io.builders import BINARY, PHOTO, VOXELS, ct_slices, refused, save_nifti, save_series, slices


def colours(path):
    return np.moveaxis(read_scan(path, "picture").pixels, 0, -1)


def test_pictures_under_any_name(tmp_path):
    formats = {"a.jfif": "PNG", "b.JPE": "BMP", "c.ppm": "PPM", "d.jp2": "JPEG2000", "e": "TIFF", "f.001": "PNG"}
    for name, kind in formats.items():
        Image.fromarray(PHOTO).save(tmp_path / name, kind)
    texts = {"BMI.csv": "BMI,age\n22,50\n", "P1": "P1 was seen twice", "empty": ""}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    inputs, others = search(tmp_path, "picture")
    assert [case_name(path) for path in inputs] == ["a", "b", "c", "d", "e", "f.001"] and list_cases(tmp_path) == inputs
    assert [path.name for path in others] == list(texts)
    for path in inputs:
        np.testing.assert_array_equal(colours(path), PHOTO)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_volumes_under_any_name(tmp_path, suffix):
    sitk.WriteImage(sitk.ReadImage(save_nifti(tmp_path / "a.nii")), tmp_path / f"b{suffix}")
    path = (tmp_path / f"b{suffix}").rename(tmp_path / "scan")
    assert path in find_inputs(tmp_path, "mr") and kind_of_file(path) == "volume"
    np.testing.assert_array_equal(read_scan(path, "mr").pixels[0], VOXELS)


@pytest.mark.parametrize("suffix", [".hdr", ".mhd", ".nhdr"])
def test_detached_voxels_belong_to_their_header(tmp_path, suffix):
    (folder := tmp_path / "in").mkdir()
    sitk.WriteImage(sitk.ReadImage(save_nifti(tmp_path / "a.nii")), header := folder / f"b{suffix}")
    assert search(folder, "mr") == ([header], [])
    assert set(input_files(header)) == set(folder.iterdir()) > {header}


def test_what_is_out_of_reach_fails_alone(tmp_path, monkeypatch):
    first = save_series(tmp_path / "a" / "t2", slices())
    save_series(tmp_path / "a" / "t1", slices(SeriesInstanceUID="1.2.3.2", SeriesDescription="scout"))
    second = save_series(tmp_path / "b", ct_slices(StudyInstanceUID="1.2.4"))
    links = [tmp_path / "a" / "gone.dcm", first / "report.pdf", tmp_path / "gone.png", tmp_path / "loop"]
    for link in links:
        link.symlink_to("loop")
    (locked := tmp_path / "a" / "locked").mkdir()
    iterdir = Path.iterdir

    def guarded(folder):
        if folder == locked:  # Permissions do not bind root.
            raise PermissionError("Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    assert find_inputs(tmp_path, "mr") == sorted([tmp_path / "a", second, locked, *links])
    assert len(read_scan(tmp_path / "a", "mr").notes) == 1 and kind_of_file(second) == "ct"
    for path in (locked, *links):
        with refused(path, "permissions" if path == locked else "link"):
            read_scan(path, "mr")
    (first / "IM6").symlink_to("gone")
    assert "a slice may be missing" in read_scan(first, "mr").notes[0]


def write_deep(path, deep, way):
    if way in ("png", "lzw"):
        sitk.WriteImage(
            sitk.GetImageFromArray(deep, isVector=True), path, True, compressor="LZW" if way == "lzw" else ""
        )
    elif way == "ppm":
        path.write_bytes(b"P6 9 6 65535\n" + deep[..., :3].astype(">u2").tobytes())
    elif way == "planar":
        tifffile.imwrite(path, np.moveaxis(deep, 2, 0), photometric="rgb", planarconfig="separate")
    else:
        options = {"big": {"byteorder": ">"}, "zip": {"compression": "zlib", "predictor": True}}.get(way, {})
        tifffile.imwrite(path, deep, photometric="rgb", rowsperstrip=4, **options)


@pytest.mark.parametrize("way", ["png", "plain", "big", "zip", "lzw", "planar", "ppm"])
def test_deep_colour_gives_the_pixels_of_its_8_bit_picture(tmp_path, way):
    path = tmp_path / ("a.png" if way == "png" else "a.tif")
    for bits in (8, 10, 12, 14, 16):
        shifted, scaled = np.uint16(PHOTO) << (bits - 8), np.uint16(np.rint(PHOTO * ((2**bits - 1) / 255)))
        for deep in (shifted, np.dstack([scaled, np.full(PHOTO.shape[:2], 65535, np.uint16)])):
            write_deep(path, deep, way)
            np.testing.assert_array_equal(colours(path), PHOTO)
    marked = PHOTO[..., 0] > 99
    write_deep(label := path.with_stem("label"), np.uint16(np.dstack([marked] * 3)), way)
    np.testing.assert_array_equal(read_label(label, read_scan(path, "picture"), BINARY).classes, marked)


def test_deep_colour_in_jpeg_2000(tmp_path):
    large = np.kron(PHOTO, np.ones((8, 8, 1), np.uint8))  # The encoder takes nothing smaller than its wavelets.
    (tmp_path / "a.jp2").write_bytes(openjpeg.encode(np.uint16(large) << 4, 16, 1, codec_format=1))
    np.testing.assert_array_equal(colours(tmp_path / "a.jp2"), large)


def test_deep_grey_with_alpha_and_a_turned_deep_tiff(tmp_path):
    deep = np.uint16(PHOTO) << 4
    write_deep(tmp_path / "a.png", deep[..., :2], "png")
    np.testing.assert_array_equal(colours(tmp_path / "a.png"), PHOTO[..., [0, 0, 0]])
    for layout, stored in (("contig", deep), ("separate", np.moveaxis(deep, 2, 0))):
        turned = {"photometric": "rgb", "planarconfig": layout, "extratags": [(274, "H", 1, 6)]}
        tifffile.imwrite(tmp_path / "a.tif", stored, **turned)
        np.testing.assert_array_equal(colours(tmp_path / "a.tif"), np.rot90(PHOTO, -1))


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(16)])
def test_a_tiff_with_a_thumbnail(tmp_path, scale):
    def write(*pages):
        with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
            for pixels, kind in pages:
                tiff.write(pixels, photometric="rgb", subfiletype=kind, metadata=None)
        return tmp_path / "a.tif"

    main = (PHOTO * scale, 0)
    for pages in ([main, (PHOTO[:5, :7], 1)], [(PHOTO[::3, ::3], 1), main], [main, (PHOTO[::3, ::3], 0)]):
        np.testing.assert_array_equal(colours(write(*pages)), PHOTO)
    with refused("several pictures"):
        colours(write(main, (PHOTO[:5, :7], 0)))
