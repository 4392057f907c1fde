"""Several streams, each worked out one item ahead in a thread, as one."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def interleaved(streams: Iterable[Iterator[T]], at_once: int) -> Iterator[T]:
    """They take strict turns, so the order does not depend on timing. No item may be None."""
    waiting = iter(streams)
    if at_once < 2:
        yield from (item for stream in waiting for item in stream)
        return
    pool = ThreadPoolExecutor(at_once, "laketender-query")
    turns: deque[tuple[Iterator[T], Future[T | None]]] = deque()

    def advance(streams: Iterable[Iterator[T]]) -> None:
        turns.extend((stream, pool.submit(next, stream, None)) for stream in streams)

    try:
        advance(islice(waiting, at_once))
        while turns:
            stream, future = turns.popleft()
            item = future.result()
            advance(islice(waiting, 1) if item is None else [stream])
            if item is not None:
                yield item
    finally:
        # The collector may close an abandoned stream in any thread, even one of these.
        pool.shutdown(wait=False, cancel_futures=True)
