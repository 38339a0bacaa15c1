"""Files as recorders save them, whole and damaged."""

import itertools

import av
import numpy as np
import pytest
from pydicom import uid

from common import DgsegError, io
from common.io.video import is_video, open_video
from tests.io.builders import photograph, save
from tests.video.builders import LOSSLESS, frame, moving, write_clip, write_mpeg_clip, write_video

FRAMES = moving(30)
FILES = {
    "a.mp4": {"muxer": {"movflags": "faststart"}},
    "deep.mp4": {"pix_fmt": "yuv420p10le", "muxer": {"movflags": "faststart"}},
    "a.mkv": {},
    "h264.avi": {},
    "xvid.avi": {"codec": "mpeg4", "options": {"qmax": "2"}},
    "jpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": {"qmax": "2"}},
    "a.mpg": {"codec": "mpeg2video", "options": {"qmax": "2"}},
    "a.ts": {},
}


def read(path):
    video = open_video(path)
    times, scans = zip(*video, strict=True)
    return np.array(times), np.stack([np.moveaxis(scan.pixels, 0, 2) for scan in scans]), video.notes


def doubts(notes):
    return [note for note in notes if isinstance(note, io.Doubt)]


def require_first_frames(pixels):
    """Each is nearest to the frame of its own number, in its true colours."""
    errors = np.abs(pixels[:, None, 20:32].astype(int) - np.stack(FRAMES)[:, 20:32]).mean(axis=(2, 3, 4))
    assert errors.argmin(axis=1).tolist() == list(range(len(pixels)))
    assert errors.min(axis=1).max() < 7


@pytest.mark.parametrize("name", FILES)
def test_every_frame_comes_at_its_time(name, tmp_path):
    times, pixels, notes = read(write_video(tmp_path / name, FRAMES, rate=30, **FILES[name]))
    np.testing.assert_allclose(times, np.arange(30) / 30, atol=1e-3)
    require_first_frames(pixels)
    assert notes == []


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "h264.avi", "xvid.avi", "jpeg.avi"])
@pytest.mark.parametrize("is_cut", [True, False])
def test_a_damaged_file_keeps_its_first_frames(name, is_cut, tmp_path):
    frames = [np.roll(pixels, 31 * number, axis=0) for number, pixels in enumerate(FRAMES)]
    path = write_video(tmp_path / name, frames, **FILES[name])
    whole, content = read(path)[1], path.read_bytes()
    with av.open(str(path)) as container:
        packet = list(container.demux())[20]
        place, size = content.index(bytes(packet)), packet.size
    middle = place + size // 2
    path.write_bytes(content[:middle] if is_cut else content[:place] + b"\xff" * size + content[place + size :])
    _, pixels, notes = read(path)
    assert 17 <= len(pixels) <= 23 and f"Only its first {len(pixels)} frames" in doubts(notes)[0]
    assert np.array_equal(pixels, whole[: len(pixels)])


def test_tags_that_are_not_utf8_change_nothing(tmp_path):
    def tag(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "Hopital"

    path = write_video(tmp_path / "a.avi", FRAMES, prepare=tag)
    whole, content = read(path)[1], path.read_bytes()
    assert content.count(b"Hopital") == 2
    path.write_bytes(content.replace(b"Hopital", "Hôpital".encode("latin-1")))
    _, pixels, notes = read(path)
    assert np.array_equal(pixels, whole) and notes == []


def test_uneven_times_are_kept_and_longer_sound_is_no_damage(tmp_path):
    stamps = [0, 1, 2, 4, 5, 9, 10, 11, 12, 60, 61]
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        stream, sound = container.add_stream("ffv1", 25, width=144, height=96), container.add_stream("pcm_s16le", 8000)
        for stamp, pixels in zip(stamps, FRAMES, strict=False):
            picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
            picture.pts = stamp
            container.mux(stream.encode(picture))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 64000), np.int16), "s16")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence))
    times, _, notes = read(path)
    np.testing.assert_allclose(times, np.array(stamps) / 25)
    assert notes == ["It has no frames from 0.48 to 2.40 s."]


@pytest.mark.parametrize(("turns", "is_mirrored"), list(itertools.product(range(4), (False, True)))[1:])
def test_a_rotated_video_is_read_as_a_player_shows_it(turns, is_mirrored, tmp_path):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=is_mirrored)  # Anticlockwise, and then the mirror.

    path = write_video(tmp_path / "a.mov", FRAMES[:2], codec="png", pix_fmt="rgb24", prepare=prepare)
    _, pixels, notes = read(path)
    assert np.array_equal(pixels[0], np.rot90(FRAMES[0], turns)[:, :: -1 if is_mirrored else 1])
    assert "upright" in notes[0]


@pytest.mark.parametrize("options", [{"options": {"flags": "+ildct+ilme", "crf": "10"}}, LOSSLESS])
def test_two_fields_give_one_moment_whether_or_not_the_file_says_so(options, tmp_path):
    woven = FRAMES[0].copy()
    woven[1::2] = np.roll(FRAMES[0], 20, axis=1)[1::2]
    _, pixels, notes = read(write_video(tmp_path / "a.mkv", [woven] * 2, **options))
    assert np.abs(pixels[0, 22:30, :, 1].astype(int) - FRAMES[0][22:30, :, 1]).max() < 40
    assert "interlaced" in notes[0] and not doubts(notes)


def test_a_dicom_clip_has_the_times_of_its_header(tmp_path):
    path = write_clip(tmp_path / "a.dcm", FRAMES[:4], FrameTimeVector=[0, 40, 40, 80])
    times, pixels, notes = read(path)
    assert np.array_equal(pixels, FRAMES[:4]) and times.round(3).tolist() == [0, 0.04, 0.08, 0.16] and not notes
    assert read(write_clip(path, FRAMES[:3], FrameTime=None, CineRate=10))[0].tolist() == [0, 0.1, 0.2]
    assert "no frame rate" in read(write_clip(path, FRAMES[:3], FrameTime=None))[2][0]
    assert not is_video(save(path, photograph(frame())))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_dicom_clip_that_is_cut_short_keeps_its_first_frames(syntax, tmp_path):
    dataset = photograph(np.stack(FRAMES[:6]), FrameTime=40)
    if syntax.is_compressed:
        dataset.compress(syntax)
    path = save(tmp_path / "a.dcm", dataset)
    path.write_bytes(path.read_bytes()[: int(0.6 * path.stat().st_size)])
    _, pixels, notes = read(path)
    assert np.array_equal(pixels, FRAMES[:3]) and "first 3 frames" in doubts(notes)[0]


@pytest.mark.parametrize("fragments", [1, 5])
def test_mpeg_in_dicom(fragments, tmp_path):
    times, pixels, notes = read(path := write_mpeg_clip(tmp_path / "a.dcm", FRAMES, fragments))
    require_first_frames(pixels)
    assert times[-1] == pytest.approx(29 / 25) and not notes
    assert np.array_equal(np.moveaxis(io.read_scan(path, "picture").pixels, 0, 3), pixels)
    assert "states 40 frames" in doubts(read(write_mpeg_clip(path, FRAMES, NumberOfFrames=40))[2])[0]


def test_what_holds_no_video_is_refused_by_name(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", FRAMES).read_bytes()
    playlist = b"ffconcat version 1.0\nfile whole.mp4\n"
    for name, content in {"empty.mp4": b"", "no_index.mp4": whole[:2000], "list.avi": playlist}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DgsegError, match=rf"{name} cannot be read as a video.*export it again"):
            read(tmp_path / name)
