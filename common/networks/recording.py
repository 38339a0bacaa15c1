"""Seeing inside a network during a training step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from torch import Tensor, nn

Block = TypeVar("Block", bound=nn.Module)


@contextmanager
def recording(network: nn.Module, kind: type[Block]) -> Iterator[dict[Block, tuple[Tensor, Tensor]]]:
    """Collect the input and output of each ``kind`` of block, so that the blocks themselves keep nothing."""
    seen: dict[Block, tuple[Tensor, Tensor]] = {}
    hooks = [
        block.register_forward_hook(lambda block, inputs, output: seen.update({block: (inputs[0], output)}))
        for block in network.modules()
        if isinstance(block, kind)
    ]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()
