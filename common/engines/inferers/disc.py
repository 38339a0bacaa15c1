"""Finding the optic disc in a crop or a whole photograph, and segmenting it at full detail."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from common.engines.inferers.mirrored import MirroredInferer, Network, SearchingInferer
from common.engines.inferers.retina import Overview, photographs
from common.regions import largest_component
from common.transforms.disc import Circle, Square

_LOOKS = 3
# A picture that is this many times as long as it is wide may be two, side by side.
_PAIR_ASPECT = 1.55
# How much less sure than the first a second disc may be, and the logarithm of how much larger or smaller.
_TWIN_CONFIDENCE, _TWIN_SIZE = 0.02, 0.3


@dataclass(frozen=True)
class _Sighting:
    circle: Circle
    confidence: float
    is_cut: bool = False


@dataclass(frozen=True)
class _Eye:
    """A disc, the part of the picture in which it was found, and where that part lies."""

    disc: _Sighting
    photograph: Tensor
    box: tuple[slice, ...]

    @property
    def in_picture(self) -> Circle:
        circle = self.disc.circle
        return Circle(self.box[0].start + circle.row, self.box[1].start + circle.column, circle.diameter)


class DiscInferer(SearchingInferer):
    """Segments the cup and disc in a picture of any size. With no disc, all is background.

    The network looks at the whole picture, as if it were a crop, and, unless that settles it, at the
    brightest round spots. Each look is centred and scaled on the disc that the last one showed. The most
    confident disc that stays in place is segmented once more, with mirrors. A border or a page around the
    photograph is left out, and a second disc is a doubt.

    Args:
        size: the size of the network's crops.
        share: the share of a crop's side that the disc spans, as in training.
        confidence: the least mean probability, over a disc, for it to count as one.

    Example:
        ``DiscInferer([128, 128], share=0.55)(photographs, network)``
    """

    def __init__(
        self, size: Sequence[int], share: float, *, confidence: float = 0.92, mirror_axes: Sequence[int] = (0, 1)
    ) -> None:
        self.size = size
        self.share = share
        self.confidence = confidence
        self.mirrored = MirroredInferer(mirror_axes=mirror_axes)

    def segment(self, image: Tensor, network: Network, doubts: list[str]) -> Tensor:
        classes = 0

        def counting(crops: Tensor) -> Tensor:
            nonlocal classes
            logits = network(crops)
            classes = logits.shape[1]
            return logits

        eyes = [eye for box, photograph in photographs(image) for eye in self._eyes(box, photograph, counting)]
        probabilities = image.new_zeros(classes, *image.shape[1:])
        probabilities[0] = 1
        if not eyes:
            return probabilities
        eye = max(eyes, key=lambda eye: eye.disc.confidence)
        if len(eyes) > 1:
            doubts.append("The picture shows more than one optic disc, and only one was measured. Give one eye each.")
        if eye.disc.is_cut:
            doubts.append("The photograph's edge or aperture cuts the disc, so its measurements are incomplete.")
        square = Square.around(eye.disc.circle, self.share)
        part = self.mirrored(square.cut(eye.photograph, self.size)[None], network)[0]
        square.paste(part, probabilities[:, *eye.box])
        return probabilities

    def _eyes(self, box: tuple[slice, ...], photograph: Tensor, network: Network) -> list[_Eye]:
        """Each disc in a photograph, which may be two that touch."""
        axis = int(np.argmax(photograph.shape[1:]))
        length, width = photograph.shape[1 + axis], photograph.shape[2 - axis]
        if length > _PAIR_ASPECT * width:
            pair = []
            for start, half in zip((0, length // 2), photograph.tensor_split([length // 2], 1 + axis), strict=True):
                place = list(box)
                place[axis] = slice(box[axis].start + start, box[axis].start + start + half.shape[1 + axis])
                pair += [_Eye(disc, half, tuple(place)) for disc in self._find(half, network)[:1]]
            if len(pair) == 2 and _are_apart(pair[0].in_picture, pair[1].in_picture):
                return pair
        return [_Eye(disc, photograph, box) for disc in self._find(photograph, network)]

    def _find(self, picture: Tensor, network: Network) -> list[_Sighting]:
        """The surest disc, and after it any other that is as sure and as large."""
        overview = Overview(picture)
        rows, columns = picture.shape[1:]
        whole = Circle(rows / 2, columns / 2, self.share * min(rows, columns))
        sightings = self._follow([whole], picture, network, overview)
        if not sightings or overview.lit.mean() <= 0.95:
            sightings += self._follow(overview.bright_spots(), picture, network, overview)
        if not sightings:
            return []
        best = max(sightings, key=lambda sighting: sighting.confidence)
        twins = [
            other
            for other in sightings
            if _are_apart(best.circle, other.circle)
            and other.confidence > best.confidence - _TWIN_CONFIDENCE
            and abs(math.log(other.circle.diameter / best.circle.diameter)) < _TWIN_SIZE
        ]
        return [replace(best, is_cut=overview.cuts(best.circle)), *twins]

    def _follow(self, guesses: list[Circle], picture: Tensor, network: Network, overview: Overview) -> list[_Sighting]:
        settled: list[_Sighting] = []
        for _ in range(_LOOKS):
            if not guesses:
                break
            squares = [Square.around(guess, self.share) for guess in guesses]
            backgrounds = network(torch.stack([square.cut(picture, self.size) for square in squares])).softmax(dim=1)[
                :, 0
            ]
            moved: list[_Sighting] = []
            for guess, square, background in zip(guesses, squares, backgrounds.cpu(), strict=True):
                if seen := self._sight(1 - background, square):
                    (settled if _agree(seen.circle, guess) else moved).append(seen)
            guesses = [seen.circle for seen in moved if overview.could_be_disc(seen.circle)]
        return [seen for seen in settled if seen.confidence >= self.confidence and overview.could_be_disc(seen.circle)]

    def _sight(self, disc_probability: Tensor, square: Square) -> _Sighting | None:
        disc = torch.from_numpy(largest_component((disc_probability > 0.5).numpy()))
        if disc.float().mean() < 0.01:
            return None
        return _Sighting(square.locate(Circle.of(disc), self.size[0]), float(disc_probability[disc].mean()))


def _agree(first: Circle, second: Circle, tolerance: float = 0.12) -> bool:
    apart = math.hypot(first.row - second.row, first.column - second.column)
    return max(apart, abs(first.diameter - second.diameter)) < tolerance * second.diameter


def _are_apart(first: Circle, second: Circle) -> bool:
    return math.hypot(first.row - second.row, first.column - second.column) > (first.diameter + second.diameter) / 2
