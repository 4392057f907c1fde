"""Hudi's storage-based lock: a lease in one JSON object, changed only by conditional writes and never deleted."""

import json
import threading
import time
import uuid
from dataclasses import dataclass

from laketender.errors import DamagedError
from laketender.storage.lease import Renewer
from laketender.storage.locks.protocol import Holder
from laketender.storage.store import Storage

PATH = ".hoodie/.locks/table_lock.json"
CLOCK_DRIFT_SECONDS = 0.5


@dataclass(frozen=True)
class _Lease:
    owner: str
    valid_until: float
    expired: bool
    version: str


class StorageLock:
    def __init__(self, storage: Storage, lease_seconds: float) -> None:
        self._storage, self._lease_seconds = storage, lease_seconds
        self._owner = str(uuid.uuid4())
        self._renewer: Renewer | None = None
        self._writing = threading.Lock()

    def try_acquire(self) -> bool:
        lease = self._read()
        if lease and lease.owner != self._owner and not _is_free(lease):
            return False
        if not self._write(lease, expired=False):
            return False
        self._renewer = Renewer(self.is_held, self._lease_seconds / 10)
        return True

    def is_held(self) -> bool:
        with self._writing:
            lease = self._read()
            if lease is None or lease.owner != self._owner or lease.expired or lease.valid_until < time.time():
                return False
            return self._write(lease, expired=False)

    def release(self) -> None:
        if self._renewer:
            self._renewer.stop()
        lease = self._read()
        if lease and lease.owner == self._owner and not lease.expired:
            self._write(lease, expired=True)

    def holder(self) -> Holder | None:
        lease, file = self._read(), self._storage.stat(PATH)
        if lease is None or file is None or _is_free(lease):
            return None
        left = lease.valid_until - time.time()
        return Holder(f"owner {lease.owner}, whose lease ends in {left:.0f} s", max(0.0, time.time() - file.modified))

    def _read(self) -> _Lease | None:
        found = self._storage.read_versioned(PATH)
        if found is None:
            return None
        try:
            stored = json.loads(found[0])
            return _Lease(str(stored["owner"]), stored["validUntil"] / 1000, bool(stored["expired"]), found[1])
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise DamagedError(
                f"{self._storage.absolute(PATH)} is not a lock. Stop the table's writers, then delete it."
            ) from error

    def _write(self, previous: _Lease | None, expired: bool) -> bool:
        until = round((time.time() + self._lease_seconds) * 1000)
        content = json.dumps({"expired": expired, "validUntil": until, "owner": self._owner}).encode()
        return self._storage.swap(PATH, content, previous.version if previous else None)


def _is_free(lease: _Lease) -> bool:
    return lease.expired or time.time() > lease.valid_until + CLOCK_DRIFT_SECONDS
