"""Finding the tables below a folder."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from laketender.config.locations import normal_location
from laketender.errors import DamagedError, NotATableError, StorageError, UsageError
from laketender.storage.store import Storage
from laketender.table.properties import TableProperties, read_properties

MAX_DEPTH = 6


@dataclass(frozen=True)
class FoundTable:
    name: str
    """Unique among those found: its folder's name or, where that is taken twice, its path below the root."""
    uri: str
    properties: TableProperties


@dataclass(frozen=True)
class Search:
    tables: Sequence[FoundTable]
    problems: Sequence[str]
    """Folders that could not be listed, and tables that could not be read."""


def find_tables(uri: str, storage_options: Mapping[str, Any] | None = None, depth: int = MAX_DEPTH) -> Search:
    """Tables are not searched for more tables, nor are folders whose name starts with `.` or `_`."""
    root = Storage.at(normal_location(uri), storage_options)
    if not root.list("") and root.stat("") is None:
        raise UsageError(f"{root.uri} does not exist. Give a table, or a folder that has tables below it.")
    found, problems = dict[str, TableProperties](), list[str]()

    def visit(folder: str) -> Sequence[str]:
        try:
            below = [entry for entry in root.list(folder) if entry.is_folder]
            if not any(entry.name == ".hoodie" for entry in below):
                return [entry.path for entry in below if not entry.name.startswith((".", "_"))]
            found[folder] = read_properties(root.child(folder))
        except NotATableError:
            problems.append(f"{root.absolute(folder)} has a `.hoodie` folder with no hoodie.properties in it.")
        except (StorageError, DamagedError) as error:
            problems.append(str(error))
        return []

    def is_new(folder: str) -> bool:
        """Links can lead to a folder twice."""
        place = os.path.realpath(root.absolute(folder)) if root.is_local else folder
        return seen.setdefault(place, folder) == folder

    seen: dict[str, str] = {}
    folders = list(filter(is_new, [""]))
    with ThreadPoolExecutor(root.requests_at_once) as pool:
        for _ in range(depth + 1):
            folders = list(filter(is_new, sorted(one for below in pool.map(visit, folders) for one in below)))
    return Search(list(_named(root, found)), sorted(problems))


def _named(root: Storage, found: Mapping[str, TableProperties]) -> Iterator[FoundTable]:
    short = {folder: root.absolute(folder).rpartition("/")[2] for folder in found}
    uses = Counter(short.values())
    for folder in sorted(found):
        yield FoundTable(short[folder] if uses[short[folder]] == 1 else folder, root.absolute(folder), found[folder])
