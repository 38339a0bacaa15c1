"""Videos in a results folder."""

import shutil
from unittest import mock

import av
import highdicom as hd
import nibabel as nib
import numpy as np
import pytest
import tifffile
from PIL import Image

from common import DgsegError
from common.cli import main
from common.engines import Segmenter
from common.io.video import writing
from tests.support import config, read_csv, run, snapshot
from tests.video.builders import LOSSLESS, frame, patches, write_clip, write_mpeg_clip, write_video

CORNERS = [[], [(60, 100)], [], *([(20, 10 + 2 * number)] for number in range(7)), [], []]
FRAMES = [frame(*corners) for corners in CORNERS]
MASKS = np.stack([patches(*corners * (number > 1)) for number, corners in enumerate(CORNERS)])


def predict(model, *inputs, **options):
    out = inputs[0].with_name("out")
    Segmenter(model, inputs, out, **options).run()
    return out, read_csv(out / "results.csv")


def test_a_video_gets_its_tables_and_its_outlines(finder, tmp_path):
    out, (row,) = predict(finder, write_video(tmp_path / "a.mkv", FRAMES, **LOSSLESS))
    expected = {"output": "frames/a.csv", "findings": "findings/a.csv", "video": "previews/a.mp4", "status": "ok"}
    assert row.items() >= (expected | {"frame_count": "12", "finding_count": "1", "polyp_count": "1"}).items()
    frames = read_csv(out / row["frames"])
    assert [(int(each["frame"]), float(each["time"])) for each in frames] == [(n, n / 25) for n in range(12)]
    assert "".join(each["polyp_count"] for each in frames) == "000111111100"
    assert [each["status"] for each in frames[:4]] == ["ok", "review", "ok", "ok"]
    (finding,) = read_csv(out / row["findings"])
    expected = {"structure": "polyp", "first_time": "0.12", "last_time": "0.36", "best_frame": "9", "left": "22"}
    assert finding.items() >= expected.items() and not (out / "masks").exists()
    assert Image.open(out / row["preview"]).size == (144, 96)
    with av.open(str(out / row["video"])) as container:
        shown = [(each.time, each.to_ndarray(format="gray").astype(int)) for each in container.decode(video=0)]
    assert [time for time, _ in shown] == pytest.approx(np.arange(12) / 25)
    drawn = [grey - Image.fromarray(pixels).convert("L") for (_, grey), pixels in zip(shown, FRAMES, strict=True)]
    # The lower edge of the finding is brightened, and neither its middle nor the flicker is.
    assert drawn[9][30:32, 24:36].mean() > 12 > max(drawn[9][24:28, 26:34].mean(), drawn[1][70:72, 102:114].mean())


def test_a_rerun_skips_a_video_and_adds_its_masks_on_request(finder, tmp_path):
    path = write_video(tmp_path / "a.mkv", FRAMES, **LOSSLESS)
    out, _ = predict(finder, path)
    before = snapshot(out)
    with mock.patch.object(type(finder), "assess", side_effect=AssertionError):
        predict(finder, path)
    assert snapshot(out) == before
    (out / "findings" / "a.csv").write_text("checked")
    _, (row,) = predict(finder, path, masks=True, probabilities=True)
    assert np.array_equal(tifffile.imread(out / row["masks"]), MASKS) and row["masks"] == "masks/a.tif"
    assert np.array_equal(tifffile.imread(out / row["probabilities"])[2 * 5 + 1], MASKS[5])
    assert (out / "findings" / "a.csv").read_text() == "checked"


def test_dicom_clips_get_the_same_tables_and_a_seg(finder, tmp_path):
    clip, mpeg = write_clip(tmp_path / "a.dcm", FRAMES), write_mpeg_clip(tmp_path / "b.dcm", FRAMES)
    out, rows = predict(finder, clip, mpeg, write_video(tmp_path / "c.mkv", FRAMES, **LOSSLESS))
    assert [row["output"] for row in rows] == ["masks/a.dcm", "frames/b.csv", "frames/c.csv"]
    assert read_csv(out / "frames" / "a.csv") == read_csv(out / "frames" / "c.csv")
    assert [each["polyp_count"] for each in read_csv(out / "frames" / "b.csv")] == list("000111111100")
    predict(finder, mpeg, masks=True)
    for name in "ab":
        seg = hd.seg.segread(out / "masks" / f"{name}.dcm")
        sources = [
            each.DerivationImageSequence[0].SourceImageSequence[0] for each in seg.PerFrameFunctionalGroupsSequence
        ]
        numbers = [source.ReferencedFrameNumber - 1 for source in sources]
        assert sorted(numbers) == list(range(3, 10)) and (seg.pixel_array != MASKS[numbers]).mean() < 0.001
    predict(finder, clip, nifti=True)
    assert np.array_equal(np.asarray(nib.load(out / "masks" / "a-2.nii.gz").dataobj).T, MASKS)


def test_a_damaged_video_is_reviewed_and_an_unreadable_one_fails_alone(finder, tmp_path):
    cut, empty = write_clip(tmp_path / "cut.dcm", FRAMES), tmp_path / "empty.mp4"
    cut.write_bytes(cut.read_bytes()[: -2 * FRAMES[0].nbytes - 9])
    empty.touch()
    with pytest.raises(DgsegError, match="1 of 2 inputs failed"):
        predict(finder, cut, empty)
    first, second = read_csv(tmp_path / "out" / "results.csv")
    assert (first["status"], second["status"]) == ("review", "failed") and "first 9 frames" in first["reason"]
    assert len(read_csv(tmp_path / "out" / first["frames"])) == 9


def test_a_full_disk_stops_the_run(finder, tmp_path):
    path = write_video(tmp_path / "a.mkv", FRAMES)
    with (
        mock.patch.object(writing.tifffile.TiffWriter, "write", side_effect=OSError(28, "No space left on device")),
        pytest.raises(DgsegError, match="disk is full"),
    ):
        predict(finder, path, masks=True)
    assert not (tmp_path / "out" / "frames").exists()


def test_an_interrupt_does_not_wait_for_the_end_of_a_video(finder, tmp_path):
    segmenter = Segmenter(finder, [write_video(tmp_path / "a.mkv", FRAMES * 40)], tmp_path / "out")
    with mock.patch.object(segmenter, "process", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        segmenter.run()
    assert segmenter.rows == [] and not (tmp_path / "out" / "frames").exists()


def test_the_command_and_the_bundle_runner_agree(tmp_path, monkeypatch):
    (folder := tmp_path / "videos").mkdir()
    shutil.move(write_video(tmp_path / "a.mp4", FRAMES[:3]), folder / "no extension")
    monkeypatch.setattr("common.cli.set_up_command", lambda: None)
    assert main(["predict", "barrett", str(folder), "-o", str(tmp_path / "one"), "--masks"]) == 0
    run("inference", config("barrett", "inference"), dataset_dir=folder, output_dir=tmp_path / "two", masks=True)
    for name in ("frames/no extension.csv", "masks/no extension.tif"):
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()
    assert "barrett_area_share" in read_csv(tmp_path / "one" / "frames" / "no extension.csv")[2]
