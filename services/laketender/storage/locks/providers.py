"""From settings to a lock."""

from laketender.errors import RefusedError
from laketender.storage.locks.file import FileLock
from laketender.storage.locks.protocol import Lock, LockSettings, Provider
from laketender.storage.store import Storage


def lock_for(storage: Storage, table_name: str, settings: LockSettings) -> Lock:
    if settings.provider is Provider.NONE:
        # No writer runs, but our own services may, and they must still take turns.
        return FileLock(storage, ".hoodie/.aux/laketender.lock", expire_seconds=0)
    folder = Storage.at(settings.filesystem_path) if settings.filesystem_path else storage.child(".hoodie")
    if not folder.is_local:
        raise RefusedError(
            "Hudi does not allow its filesystem lock on an object store. Use the writer's lock provider.",
            "filesystem lock on an object store",
        )
    return FileLock(folder, "lock", settings.filesystem_expire_minutes * 60)
