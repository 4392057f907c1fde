"""Writing the archived timeline of table version 6: a new log file for each batch of instants."""

import io
import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo

import fastavro

from laketender.errors import DamagedError
from laketender.formats.log.blocks import BlockKind, Header, write_block
from laketender.retention.archive_entry import ENTRY, entry_of
from laketender.storage.store import Storage
from laketender.table.archive_log import log_files, read_entries
from laketender.table.clock import format_time
from laketender.table.instant import Instant
from laketender.table.layout import Layout
from laketender.table.table import Table

_CONTENT_VERSION = 3
_PARSED_ENTRY = fastavro.parse_schema(ENTRY)
# Hudi 1.2 casts these values to Java's String, and gets another class unless the file's own schema asks for that one.
_ENTRY_TEXT = json.dumps(ENTRY).replace('"string"', '{"type": "string", "avro.java.string": "String"}')


def append_to_log(table: Table, instants: Sequence[Instant], contents: Mapping[str, bytes]) -> None:
    """`contents` has each of the instants' files that is not empty, by path."""
    files = log_files(table.storage, table.layout)
    wanted, known = {(one.time, one.action.completes_as.value) for one in instants}, set()
    # Archivals that were cut short wrote the newest files.
    for number in sorted(files, reverse=True):
        if not (found := completed_in(table.storage, files[number]) & wanted):
            break
        known |= found
    new = [one for one in instants if (one.time, one.action.completes_as) not in known]
    if not new:
        return
    zone, newest = table.zone(table.timeline()), max(files, default=0)
    records = [record for one in new for record in _records(one, contents, table.layout, zone)]
    content = b"".join([struct.pack(">ii", _CONTENT_VERSION, len(records)), *records])
    block = write_block(BlockKind.AVRO, {Header.SCHEMA: _ENTRY_TEXT}, content)
    table.storage.create(f"{table.layout.archive_folder}/.commits_.archive.{newest + 1}_1-0-1", block)


def completed_in(storage: Storage, path: str) -> set[tuple[str, str]]:
    """Times and actions. A file that Hudi tore counts as far as it goes: nothing was deleted on its account."""
    found = set()
    with suppress(DamagedError):
        for entry in read_entries(storage, path):
            if entry.get("actionState") in (None, "COMPLETED"):
                found.add((entry["commitTime"], entry["actionType"]))
    return found


def _records(instant: Instant, contents: Mapping[str, bytes], layout: Layout, zone: tzinfo) -> Iterator[bytes]:
    for state, file in sorted(instant.files.items()):
        entry = entry_of(instant, state, contents.get(file.path, b""), layout)
        buffer = io.BytesIO()
        fastavro.schemaless_writer(
            buffer, _PARSED_ENTRY, {**entry, "stateTransitionTime": format_time(file.modified, zone)}
        )
        yield buffer.tell().to_bytes(4) + buffer.getvalue()
