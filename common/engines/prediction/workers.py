"""Working on several cases at once."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TypeVar

import torch

from common.engines.prediction.predictor import Predictor

Case = TypeVar("Case")
Result = TypeVar("Result")

# Beyond this, threads mostly wait for Python's lock.
_MOST_WORKERS = 4


@contextmanager
def map_in_threads(
    work: Callable[[Predictor, Case], Result], predictor: Predictor, cases: Sequence[Case]
) -> Iterator[dict[Case, Future[Result]]]:
    """Work through ``cases`` in order, on threads that share torch's. Leaving finishes only those already begun.

    Decoding, measuring and writing use one core each, and a small network gains little from a second.
    """
    threads = torch.get_num_threads()
    # One CT takes gigabytes.
    count = 1 if predictor.task.kind == "ct" else min(threads, len(cases), _MOST_WORKERS)
    # A network keeps state during a case, such as hooks and its mode, so each worker has its own.
    spare: SimpleQueue[Predictor] = SimpleQueue()
    for each in [predictor, *(copy.deepcopy(predictor) for _ in range(count - 1))]:
        spare.put(each)
    own = threading.local()

    def equip() -> None:
        own.predictor = spare.get()
        torch.set_num_threads(threads // count)

    pool = ThreadPoolExecutor(count, initializer=equip)
    try:
        yield {case: pool.submit(lambda case: work(own.predictor, case), case) for case in cases}
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
