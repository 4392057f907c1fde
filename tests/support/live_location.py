"""Our definitions, with each lock's longest hold appended to the file `$LOCK_HOLDS`, in seconds."""

import os
from contextlib import contextmanager

from laketender.storage.locks.holding import TableLock
from laketender_orchestration.definitions import laketender_definitions

_hold = TableLock.hold


@contextmanager
def _noted_hold(lock):
    longest = lock.longest_hold_seconds
    try:
        with _hold(lock):
            yield
    finally:
        if lock.longest_hold_seconds > longest:
            with open(os.environ["LOCK_HOLDS"], "a") as holds:
                print(lock.longest_hold_seconds, file=holds)


TableLock.hold = _noted_hold
defs = laketender_definitions(sensor_interval_seconds=int(os.environ["SENSOR_SECONDS"]))
