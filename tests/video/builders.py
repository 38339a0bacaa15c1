"""Small videos whose every frame is known, and a model that marks what is drawn in them."""

import copy
from fractions import Fraction

import av
import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate
from scipy import ndimage

from common.engines.prediction.predictor import Output, Predictor
from tests.io.builders import photograph, save

SHAPE = (96, 144)
LOSSLESS = {"codec": "ffv1", "pix_fmt": "bgr0"}
_GRAIN = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1)[..., None]


def frame(*corners):
    """Mucosa, with a yellow patch of 12 x 16 pixels at each (top, left)."""
    pixels = np.full((*SHAPE, 3), (170.0, 90, 70))
    for top, left in corners:
        pixels[top : top + 12, left : left + 16] = (220, 220, 60)
    return (pixels + 40 * _GRAIN).clip(0, 255).astype(np.uint8)


def patches(*corners):
    return frame(*corners)[..., 1] > 160


def moving(count):
    return [frame((20, 10 + 2 * number)) for number in range(count)]


def write_video(path, frames, *, codec="libx264", pix_fmt="yuv420p", rate=25, options=None, muxer=None, prepare=None):
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, Fraction(rate), options or {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        if prepare:
            prepare(stream)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        container.mux(stream.encode(None))
    return path


def write_clip(path, frames, **attributes):
    return save(path, photograph(np.stack(frames), **{"FrameTime": 40} | attributes))


def write_mpeg_clip(path, frames, fragments=1, **attributes):
    stream = write_video(path.with_suffix(".mp4"), frames).read_bytes()
    path.with_suffix(".mp4").unlink()
    dataset = photograph(np.stack(frames), FrameTime=40, PhotometricInterpretation="YBR_PARTIAL_420", **attributes)
    dataset.PixelData = encapsulate([stream], fragments, has_bot=False)
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    return save(path, dataset)


class PatchFinder(Predictor):
    """Its novelty is 9 where there is more blue than red, and it is surer the further right a patch lies."""

    def assess(self, scan, *, probabilities=False):
        red, green, blue = scan.pixels
        mask = (green > 160).astype(np.uint8)
        sureness = 0.8 + (np.nonzero(mask)[1].mean() / 1000 if mask.any() else 0)
        novelty = 9.0 if blue.mean() > red.mean() else 1.0
        maps = np.stack([1 - mask, mask]).astype(np.float32) if probabilities else None
        return Output(mask, [], maps), {"nearest_site": "a", "novelty": novelty, "expected_dice": sureness}, []


def patch_finder(model):
    finder = copy.copy(model)
    finder.__class__ = PatchFinder
    return finder
