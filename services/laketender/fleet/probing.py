"""Looking at many tables within a sensor's tick, which Dagster ends after 60 seconds.

Each probe has a thread, since a read that hangs cannot be interrupted. It is no executor's: those are joined at exit.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from laketender.errors import BlockedError, LaketenderError
from laketender.outcome import Blocked, Failed

T = TypeVar("T")
BUDGET_SECONDS = 25.0
AT_ONCE = 16
SLOW_SECONDS = 2.0
"""A probe that takes longer no longer counts against `AT_ONCE`."""
HUNG_SECONDS = 120.0
NO_ANSWER = "storage"
"""The blocker of a table whose probe hangs."""

# On a disk a probe is all computation, and threads that fight over the interpreter double its cost. So the probes of
# all sensors take turns there, each for this long at most.
_TURN_SECONDS = 0.1
_turns = ThreadPoolExecutor(1, "laketender-turns")


class _Probe(threading.Thread, Generic[T]):
    result: T | Blocked | Failed

    def __init__(self, table: str, probe: Callable[[str], T]) -> None:
        super().__init__(daemon=True)
        self.table, self.probe, self.began = table, probe, time.monotonic()

    def run(self) -> None:
        try:
            self.result = self.probe(self.table)
        except BlockedError as error:
            self.result = Blocked(str(error), error.blocker)
        except BaseException as error:
            self.result = Failed(str(error) if isinstance(error, LaketenderError) else repr(error))

    def take_turn(self) -> None:
        self.start()
        self.join(_TURN_SECONDS)


_under_way = defaultdict[str, dict[str, _Probe[Any]]](dict)
"""By sensor and table. A probe that outlasts its tick reports to the next, and no second one joins it."""


def probe_tables(
    sensor: str,
    tables: Iterable[str],
    last_probed: Mapping[str, float],
    probe: Callable[[str], T],
    on_disk: Callable[[str], bool] = lambda table: False,
    seconds: float | None = None,
) -> dict[str, T | Blocked | Failed]:
    """As many as the time allows, longest unseen first. A table that hangs or fails keeps no other from its turn."""
    deadline = time.monotonic() + (BUDGET_SECONDS if seconds is None else seconds)
    wanted = dict.fromkeys(sorted(tables, key=lambda table: last_probed.get(table, 0)))
    under_way, newest, found = _under_way[sensor], deque[_Probe[T]](), dict[str, T | Blocked | Failed]()
    waiting = [table for table in wanted if table not in under_way]
    started = list[_Probe[T]]()
    for table in waiting:
        if len(newest) == AT_ONCE:
            oldest = newest.popleft()
            _wait(oldest, min(deadline, oldest.began + SLOW_SECONDS))
        if time.monotonic() >= deadline:
            break
        one = _Probe(table, probe)
        _turns.submit(one.take_turn).result() if on_disk(table) else one.start()
        under_way[table] = one
        newest.append(one)
        started.append(one)
    for one in started:
        _wait(one, deadline)
    for table, one in list(under_way.items()):
        if not one.is_alive():
            under_way.pop(table, None)
            found[table] = one.result
        elif time.monotonic() - one.began > HUNG_SECONDS:
            found[table] = Blocked(f"A look at it has not ended in {HUNG_SECONDS:g} s. Check its storage.", NO_ANSWER)
    return {table: result for table, result in found.items() if table in wanted}


def _wait(probe: threading.Thread, until: float) -> None:
    probe.join(max(0.0, until - time.monotonic()))
