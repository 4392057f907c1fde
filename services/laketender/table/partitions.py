"""Finding a table's partitions and their files by listing, and opening a new partition."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from laketender.formats.properties import encode_properties
from laketender.storage.parallel import mapped
from laketender.storage.store import FileExistsAlreadyError, FileInfo, Storage, join

PARTITION_MARK = ".hoodie_partition_metadata"
DEFAULT_PARTITION = "__HIVE_DEFAULT_PARTITION__"
"""What a path holds for a null or an empty value."""


def list_partitions(storage: Storage, only: Collection[str] | None = None) -> dict[str, Sequence[FileInfo]]:
    """Each partition's files. As in Hudi, a folder is a partition if it holds the mark, and has none below it."""
    found: dict[str, Sequence[FileInfo]] = {}
    folders = [""] if only is None else sorted(only)
    while folders:
        level, folders = zip(folders, mapped(storage.list, folders, storage.requests_at_once), strict=True), []
        for folder, entries in level:
            if only is not None or any(entry.name.startswith(PARTITION_MARK) for entry in entries):
                found[folder] = [entry for entry in entries if not entry.is_folder]
            else:
                folders += [entry.path for entry in entries if entry.is_folder and entry.name != ".hoodie"]
    return found


def open_partition(storage: Storage, partition: str, time: str) -> None:
    """Make the folder a partition, unless it is one."""
    depth = len(partition.split("/")) if partition else 0
    with suppress(FileExistsAlreadyError):
        content = encode_properties({"commitTime": time, "partitionDepth": str(depth)})
        storage.create(join(partition, PARTITION_MARK), content)
