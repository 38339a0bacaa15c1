"""Learning rate schedules, as functions of how far the run has come."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class PolynomialDecay:
    """The factor on the learning rate: ``(1 - progress) ** power``.

    Attributes:
        warm_up: the fraction of the run over which the factor first rises from zero.
        stairs: change the rate only this many times, as a schedule by epoch does.

    Example:
        ``PolynomialDecay(power=0.9, warm_up=0.05)(step, max_steps)``
    """

    power: float = 1.0
    warm_up: float = 0.0
    stairs: int | None = None

    def __call__(self, step: int, max_steps: int) -> float:
        progress = step / max_steps if self.stairs is None else step * self.stairs // max_steps / self.stairs
        return min((step + 1) / max(math.ceil(self.warm_up * max_steps), 1), 1) * (1 - progress) ** self.power


def phase_starts(phases: dict[str, float], max_steps: int) -> dict[str, int]:
    """The first step of each phase, moved as little as gives a step to each and to the phase before them all."""
    starts, start = {}, 0
    for number, (name, fraction) in enumerate(phases.items()):
        starts[name] = start = max(min(int(fraction * max_steps), max_steps - len(phases) + number), start + 1)
    return starts
