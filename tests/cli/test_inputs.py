"""What `dgseg predict` takes from a folder, with the built-in weights."""

from PIL import Image
from pydicom import dcmread

from common.cli import main
from tests.io.builders import PHOTO, save_series, slices
from tests.support import read_csv


def test_no_file_is_passed_over_unsaid(tmp_path, capsys):
    (folder := tmp_path / "in").mkdir()
    for name in ("a.jfif", "IMG0001"):
        Image.fromarray(PHOTO).save(folder / name, "JPEG")
    for name in ("notes.txt", "report.pdf", "Thumbs.db"):
        (folder / name).write_text("text")
    (folder / "loop.png").symlink_to("loop.png")
    assert main(["predict", "polyp", str(folder), "-o", str(tmp_path / "out")]) == 1
    assert [row["output"] for row in read_csv(tmp_path / "out/results.csv")] == ["masks/IMG0001.png", "masks/a.png", ""]
    last = capsys.readouterr().err.splitlines()[-1]
    assert "1 of 3 inputs failed" in last and "2 files were not images" in last


def test_series_names_the_one_to_take(tmp_path):
    for number, description in ((4, "$t2 first"), (7, "t2 again")):
        series = slices(SeriesInstanceUID=f"1.2.{number}", SeriesNumber=number, SeriesDescription=description)
        save_series(tmp_path / "in" / str(number), series)
    for options, number in (([], 7), (["--series", "$t2"], 4)):
        output = tmp_path / f"out{number}"
        assert main(["predict", "prostate_mri", str(tmp_path / "in"), "-o", str(output), *options]) == 0
        (mask,) = (output / "masks").iterdir()
        assert dcmread(mask).ReferencedSeriesSequence[0].SeriesInstanceUID == f"1.2.{number}"


def test_a_structure_set_is_written_on_request_and_added_to_a_finished_result(tmp_path, capsys):
    study = save_series(tmp_path / "in", slices())
    command = ["predict", "prostate_mri", str(study), "-o", str(tmp_path / "out")]
    assert main(command) == main([*command, "--rtstruct"]) == 0
    (row,) = read_csv(tmp_path / "out" / "results.csv")
    written = dcmread(tmp_path / "out" / row["rtstruct"])
    assert (row["rtstruct"], written.StructureSetROISequence[0].ROIName) == ("rtstruct/in.dcm", "gland")
    assert main(["predict", "polyp", *command[2:], "--rtstruct"]) == 1
    assert "Leave out --rtstruct" in capsys.readouterr().err
