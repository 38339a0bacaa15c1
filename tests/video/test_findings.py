"""What lasts from frame to frame, and which frames can be judged."""

import copy
import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from common import DgsegError, io
from common.data.phantoms import PHANTOMS
from common.engines.prediction.candidates import DOUBTFUL, Candidate
from common.engines.prediction.workers import torch_threads
from common.metrics import VerticalCupToDiscRatio
from tests.video.builders import frame, moving, patches

HERE, THERE = (20, 10), (60, 100)


def run(model, frames, **options):
    video = model.segment_video(frames, **options)
    return video, list(video)


def spans(video):
    return [(finding.first_frame, finding.last_frame) for finding in video.findings]


def drawn(pattern):
    return [frame(HERE) if sign == "#" else frame() for sign in pattern]


@pytest.mark.parametrize(
    ("pattern", "rate", "kept", "found"),
    [
        ("...####.........", 25, "................", []),
        ("#.#.#.#.#.#.#.#.", 25, "................", []),
        ("...#####........", 25, "...#####........", [(3, 7)]),
        ("##.##.#.......#.", 25, "##.##.#.......#.", [(0, 14)]),
        ("...#####........", 50, "................", []),
        ("##............##", 10, "##............##", [(0, 1), (14, 15)]),
        (".#.", 25, ".#.", [(1, 1)]),
    ],
)
def test_a_finding_lasts_a_fifth_of_a_second(pattern, rate, kept, found, finder):
    video, frames = run(finder, drawn(pattern), rate=rate)
    assert spans(video) == found
    assert "".join(".#"[each.measurements["polyp_count"]] for each in frames) == kept
    assert "".join(".#"[bool(each.mask.any())] for each in frames) == kept
    assert ["did not last" in each.reason for each in frames] == list(map(str.__ne__, pattern, kept))
    assert video.measurements["polyp_count"] == bool(found)
    assert ("too short" in video.reason) == (len(pattern) < 5)


def test_marks_that_jump_about_are_no_finding(finder):
    corners = itertools.cycle(itertools.product((5, 70), (5, 60, 120)))
    video, _ = run(finder, [frame(corner) for corner in itertools.islice(corners, 20)])
    assert video.findings == [] and video.status == "review" and "20 with flicker" in video.reason


def with_candidates(finder):
    """It is sure of a patch at HERE, and doubts one at THERE."""

    class Model(type(finder)):
        def assess(self, scan, **options):
            output, *rest = super().assess(scan, **options)
            found = tuple(one for one in (Candidate(0.9, HERE), Candidate(0.2, THERE)) if output.classes[one.centre])
            doubtful = patches(THERE) if output.classes[THERE] else None
            doubts = [] if doubtful is None else [DOUBTFUL]
            return replace(output, doubts=doubts, candidates=found, doubtful=doubtful, uncertainty=0.1), *rest

    model = copy.copy(finder)
    model.__class__ = Model
    return model


def test_doubts_and_candidates_go_with_the_flicker_that_they_are_about(finder):
    pictures = [frame(HERE)] * 6 + [frame(HERE, THERE), frame(), frame(THERE)]
    video, (*_, both, _, alone) = run(with_candidates(finder), pictures)
    assert DOUBTFUL not in both.reason + alone.reason
    assert [one.centre for one in both.candidates] == [HERE] and video.findings[0].status == "ok"
    assert (alone.candidates, alone.assessment["expected_dice"]) == ((), None)


def test_a_doubtful_finding_that_lasts_needs_review_and_is_not_counted(finder):
    video, _ = run(with_candidates(finder), [frame(THERE)] * 6)
    assert (video.status, video.measurements["polyp_count"]) == ("review", 0) and DOUBTFUL in video.findings[0].reason


def test_a_video_s_interval_is_that_of_its_measurement(finder):
    class Share(VerticalCupToDiscRatio):
        def __call__(self, mask, scan):
            return {"share": mask.classes.mean()}

    model = with_candidates(finder)
    model.measurements, model.calibration = [Share("share")], replace(model.calibration, error_limits={"share": 0.01})
    video, _ = run(model, [frame(HERE)] * 12 + [frame(HERE, THERE)] * 6)
    largest = patches(HERE, THERE).mean()
    figures = [video.assessment["share_low"], video.measurements["share"], video.assessment["share_high"]]
    assert figures == pytest.approx([largest - 0.01, largest, largest + 0.01])


def test_two_findings_keep_their_numbers_beside_flicker(finder):
    corners = [[(20, 10 + 3 * n), *[THERE] * (4 <= n < 12), *[(70, 10)] * (n == 6)] for n in range(15)]
    video, frames = run(finder, (frame(*each) for each in corners))
    assert spans(video) == [(0, 14), (4, 11)] and video.status == "ok"
    assert np.array_equal(frames[6].mask, patches((20, 28), THERE))
    assert frames[6].findings == {1: (28, 20, 44, 32), 2: (100, 60, 116, 72)}
    assert frames[6].measurements == {"polyp_count": 2, "polyp_area_share": pytest.approx(2 * 192 / (96 * 144))}
    second = video.findings[1]
    assert (second.first_time, second.last_time, second.best_frame, second.frames_seen) == (0.16, 0.44, 11, 8)


def test_blurred_dark_and_out_of_body_frames_are_marked(finder):
    blurred = [ndimage.gaussian_filter(frame(HERE), sigma) for sigma in [(3, 3, 0), (0, 4, 0)]]
    room = frame(THERE)[..., ::-1]
    video, frames = run(finder, [*moving(5), *blurred, frame() // 5, frame() // 20, *[room] * 6])
    assert [each.view for each in frames] == [*["clear"] * 5, *["blurred"] * 2, "clear", "dark", *["out_of_body"] * 6]
    assert all((each.status == "ok") == (each.view == "clear") for each in frames)
    assert not frames[-1].mask.any() and set(frames[-1].measurements.values()) == {None}
    assert spans(video) == [(0, 6)] and video.findings[0].best_frame == 4
    assert video.status == "review" and "2 blurred, 1 too dark, 6 outside the body" in video.reason
    assert video.assessment["novelty"] == 1


def test_one_good_frame_does_not_make_a_finding_ok(finder):
    blurred = ndimage.gaussian_filter(frame(HERE), (3, 3, 0))
    video, _ = run(finder, [blurred] * 4 + [frame(HERE)] + [frame()] * 9)
    (finding,) = video.findings
    assert (finding.best_frame, finding.status) == (
        4,
        "review",
    ) and "4 of 5. Frame 0: The frame is blurred" in finding.reason
    assert video.doubts == ("Findings that need review: 1 of 1.",)


def test_a_change_of_screen_is_followed_at_once(finder):
    screen = np.zeros((96, 144, 3), np.uint8)
    screen[:, :72] = frame(HERE)[:, :72]
    _, frames = run(finder, [frame(HERE)] * 3 + [screen] * 3 + [frame(HERE)] * 3)
    shares = [each.measurements["polyp_area_share"] * 96 * 144 / 192 for each in frames]
    assert shares == pytest.approx([1] * 3 + [2] * 3 + [1] * 3, rel=0.03)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_frame_is_judged_as_the_same_picture_is(threads, polyp):
    _, _, scan, _ = next(PHANTOMS["polyp"].generate(1, 0))
    large = np.asarray(Image.fromarray(np.moveaxis(scan.pixels, 0, 2)).resize((800, 640)))
    pictures = [large, large[::-1], large[:, ::-1]]
    with torch_threads(threads):
        _, frames = run(polyp, pictures, rate=1)
    with torch_threads(1):
        for each, expected in zip(frames, map(polyp.segment, pictures), strict=True):
            assert expected.mask.any() and np.array_equal(each.mask, expected.mask)
            assert each.assessment == expected.assessment and set(expected.doubts) <= set(each.doubts)
            assert each.measurements == pytest.approx(expected.measurements, rel=0.02)


def test_an_endless_stream_is_read_a_little_ahead_in_flat_memory(finder):
    numbers = itertools.count()
    frames = iter(finder.segment_video(frame(HERE) for _ in numbers))
    tracemalloc.start()
    held = [tracemalloc.get_traced_memory()[0] for each in itertools.islice(frames, 100) if each.number in (29, 99)]
    tracemalloc.stop()
    frames.close()
    assert next(numbers) < 120 and held[1] - held[0] < 15 * frame().nbytes


def test_a_clip_in_memory_takes_the_same_route(finder):
    clip = finder.segment(io.Scan(np.moveaxis(np.stack([frame(THERE), *moving(6)]), 3, 0)))
    assert np.array_equal(clip.mask, [patches(), *(patches((20, 10 + 2 * number)) for number in range(6))])
    assert clip.measurements["polyp_count"] == 1 and "1 with flicker" in clip.reason


def test_mistakes_are_named(finder):
    for frames, options, message in [
        ([], {}, "no frame"),
        (frame(), {}, "one picture"),
        ([frame()], {"rate": 0}, "rate"),
        ("a.mp4", {"rate": 9}, "own"),
    ]:
        with pytest.raises(DgsegError, match=message):
            run(finder, frames, **options)
    video, _ = run(finder, [frame()])
    with pytest.raises(DgsegError, match="read already"):
        list(video)
