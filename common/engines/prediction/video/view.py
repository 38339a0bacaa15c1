"""What a frame shows: where its live picture is, and whether that is worth judging."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import ndimage

from common.io import Scan
from common.transforms.resize import resize

CLEAR, BLURRED, DARK, OUT_OF_BODY = "clear", "blurred", "dark", "out_of_body"
DOUBTS = {
    BLURRED: "The frame is blurred.",
    DARK: "The frame is too dark to judge.",
    OUT_OF_BODY: "The frame seems to be taken outside the body, so nothing is marked in it.",
}

# The middle of the picture lies within any aperture, and is judged at this size.
_MARGIN, _SIDE = 0.15, 96
_DARK = 16
# Fine detail over that four times as coarse. Still pictures from endoscopes have 0.21 or more, and under 0.17 once
# they are blurred with a sigma of 1% of their side.
_LEAST_SHARPNESS = 0.18
# Fine detail over brightness. With less, as when the lens touches the wall, the sharpness is that of noise.
_LEAST_DETAIL = 0.01
# Under white or narrow-band light, tissue has this much less blue than red or green, in nearly all that is lit.
_LACK_OF_BLUE, _LEAST_TISSUE = 0.08, 0.8
# A frame with the colours of tissue is out of the body only at this many times the limit of novelty.
_FAR_FROM_TRAINING = 1.75

_LONGEST_REUSE = 12
# Of 255: what is lit, and a change that is not noise. Then the share of a frame that may change, as a clock does.
_LIT, _CHANGE, _MOST_CHANGED = 32, 24, 0.01


def view_of(frame: Scan, *, is_endoscopy: bool, strangeness: float | None) -> str:
    """``CLEAR``, or one of ``DOUBTS``.

    Args:
        strangeness: the frame's novelty over the bundle's limit; None if the bundle has no calibration.
    """
    live = frame.live_picture if is_endoscopy else None
    pixels = frame.pixels[:, *live.box] if live else frame.pixels
    middle = [slice(int(_MARGIN * length), length - int(_MARGIN * length)) for length in pixels.shape[1:]]
    small = resize(pixels[:, *middle], [min(span.stop - span.start, _SIDE) for span in middle]).numpy()
    level = small.max(axis=0)
    well_lit = np.percentile(level, 90)
    if is_endoscopy and well_lit < _DARK:
        return DARK
    is_tissue = (level - small[2] > _LACK_OF_BLUE * level)[level >= well_lit / 4]
    if is_endoscopy and is_tissue.mean() < _LEAST_TISSUE and (strangeness is None or strangeness > 1):
        return OUT_OF_BODY
    if _is_blurred(small.mean(axis=0)):
        return BLURRED
    return OUT_OF_BODY if is_endoscopy and (strangeness or 0) > _FAR_FROM_TRAINING else CLEAR


def _is_blurred(grey: np.ndarray) -> bool:
    """Along either axis, since motion blurs only one."""
    if min(grey.shape) <= 8:
        return False
    details = ((_detail(view, 1), _detail(view, 4)) for view in (grey, grey.T))
    return any(fine < max(_LEAST_SHARPNESS * coarse, _LEAST_DETAIL * grey.mean()) for fine, coarse in details)


def _detail(grey: np.ndarray, lag: int) -> float:
    """The root mean square of second differences, to which even shading adds nothing."""
    return float(np.sqrt(np.mean((grey[2 * lag :] - 2 * grey[lag:-lag] + grey[: -2 * lag]) ** 2)))


def with_steady_screen(frames: Iterable[tuple[float, Scan]]) -> Iterator[tuple[float, Scan]]:
    """Give a frame the live picture of a recent one, while its rim and the screen around it stay as they were."""
    screen = None
    for time, frame in frames:
        if screen and screen.holds_for(frame):
            vars(frame)["live_picture"] = screen.live  # Where cached_property keeps it.
        else:
            screen = _Screen(frame) if frame.live_picture else None
        yield time, frame


class _Screen:
    def __init__(self, frame: Scan) -> None:
        assert frame.live_picture
        self.live = frame.live_picture
        self._step = max(min(frame.shape) // 48, 1)
        self._level = self._sample(frame)
        inside = self.live.inside[:: self._step, :: self._step]
        self._around, self._rim = ~inside, inside & ~ndimage.binary_erosion(inside, iterations=2)
        self._uses = 0

    def holds_for(self, frame: Scan) -> bool:
        self._uses += 1
        if self._uses >= _LONGEST_REUSE or frame.shape != self.live.shape:
            return False
        level = self._sample(frame)
        changed = self._around & (np.abs(level - self._level) > _CHANGE)
        changed |= self._rim & ((level > _LIT) != (self._level > _LIT))
        return bool(changed.mean() <= _MOST_CHANGED)

    def _sample(self, frame: Scan) -> np.ndarray:
        return frame.pixels[:, :: self._step, :: self._step].astype(np.int16, order="C").max(axis=0)
