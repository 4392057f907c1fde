"""Looking at many tables within a sensor's tick, which Dagster ends after 60 seconds."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from laketender.errors import BlockedError, LaketenderError
from laketender.outcome import Blocked, Failed

T = TypeVar("T")
BUDGET_SECONDS = 15.0
THREADS = 8

_in_flight: set[tuple[str, str]] = set()
"""By sensor and table. A probe that outlasts its tick is left to end alone, and no second one joins it."""


def probe_tables(
    sensor: str, tables: Iterable[str], last_probed: Mapping[str, float], probe: Callable[[str], T]
) -> dict[str, T | Blocked | Failed]:
    """As many as the budget allows, longest unseen first. A table that hangs or fails keeps no other from its turn."""
    free = (table for table in tables if (sensor, table) not in _in_flight)
    waiting = deque(sorted(free, key=lambda table: last_probed.get(table, 0)))
    deadline, found = time.monotonic() + BUDGET_SECONDS, dict[str, T | Blocked | Failed]()

    def work() -> None:
        while time.monotonic() < deadline:
            try:
                table = waiting.popleft()
            except IndexError:
                return
            _in_flight.add((sensor, table))
            try:
                found[table] = probe(table)
            except BlockedError as error:
                found[table] = Blocked(str(error), error.blocker)
            except Exception as error:
                found[table] = Failed(str(error) if isinstance(error, LaketenderError) else repr(error))
            finally:
                _in_flight.discard((sensor, table))

    # Not an executor: its threads are joined at exit, which a read that hangs would hold up for ever.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(THREADS, len(waiting)))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return dict(found)
