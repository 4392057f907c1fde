"""Reading the archived timeline of table versions 8 and 9: Parquet files under a manifest."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from laketender.errors import DamagedError
from laketender.storage.store import Storage
from laketender.table.layout import Layout

VERSION_FILE = "_version_"


@dataclass(frozen=True)
class HistoryFile:
    name: str
    size: int

    @property
    def span(self) -> tuple[str, str]:
        first, last, _ = self.name.split("_")
        return first, last

    @property
    def level(self) -> int:
        return int(self.name.removesuffix(".parquet").rpartition("_")[2])


@dataclass(frozen=True)
class Manifest:
    version: int
    """0 where nothing was archived yet."""
    files: tuple[HistoryFile, ...]


def read_manifest(storage: Storage, layout: Layout) -> Manifest:
    folder = layout.archive_folder
    stated = (storage.read_if_present(f"{folder}/{VERSION_FILE}") or b"").strip()
    if stated.isdigit():
        version = int(stated)
    else:
        names = (re.fullmatch(r"manifest_(\d+)", file.name) for file in storage.list(folder))
        version = max((int(name[1]) for name in names if name), default=0)
    if version == 0:
        return Manifest(0, ())
    path = f"{folder}/manifest_{version}"
    try:
        listed = json.loads(storage.read(path))["files"]
        return Manifest(version, tuple(HistoryFile(file["fileName"], file["fileLen"]) for file in listed))
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{storage.absolute(path)} is not a manifest. Restore it from a copy.") from error


def read_history(storage: Storage, layout: Layout, file: HistoryFile, columns: list[str] | None = None) -> pa.Table:
    path = f"{layout.archive_folder}/{file.name}"
    try:
        with storage.reading(path) as source:
            return pq.ParquetFile(source).read(columns, use_threads=False)
    except pa.ArrowException as error:
        raise DamagedError(f"{storage.absolute(path)} cannot be read ({error}). Restore it from a copy.") from error


def archived_completion_times(storage: Storage, layout: Layout, times: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in read_manifest(storage, layout).files if times else ():
        first, last = file.span
        if any(first <= time <= last for time in times):
            rows = read_history(storage, layout, file, ["instantTime", "completionTime"])
            found.update(zip(rows["instantTime"].to_pylist(), rows["completionTime"].to_pylist(), strict=True))
    return found
