"""Working on several cases at once."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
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
    with _pool(work, [predictor, *(copy.deepcopy(predictor) for _ in range(count - 1))], threads) as submit:
        yield {case: submit(case) for case in cases}


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Lend the calling thread this many of torch's."""
    own = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(own)


def stream_in_threads(
    work: Callable[[Predictor, Case], Result], predictor: Predictor, cases: Iterable[Case]
) -> Generator[Result, None, None]:
    """Each case's result in order, taking only a few cases ahead. Between results, ``predictor`` is free to be used."""
    threads = torch.get_num_threads()
    count = min(threads, _MOST_WORKERS)
    if count == 1:
        yield from (work(predictor, case) for case in cases)
        return
    with _pool(work, [copy.deepcopy(predictor) for _ in range(count)], threads) as submit:
        pending: deque[Future[Result]] = deque()
        for case in cases:
            pending.append(submit(case))
            while pending and (len(pending) > 2 * count or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _pool(
    work: Callable[[Predictor, Case], Result], predictors: Sequence[Predictor], threads: int
) -> Iterator[Callable[[Case], Future[Result]]]:
    # A network keeps state during a case, such as hooks and its mode, so each worker has its own.
    spare: SimpleQueue[Predictor] = SimpleQueue()
    for each in predictors:
        spare.put(each)
    own = threading.local()

    def equip() -> None:
        own.predictor = spare.get()
        torch.set_num_threads(threads // len(predictors))

    pool = ThreadPoolExecutor(len(predictors), initializer=equip)
    try:
        yield lambda case: pool.submit(lambda: work(own.predictor, case))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
