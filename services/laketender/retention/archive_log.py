"""The archived timeline of table version 6: numbered log files, with a record for each state of each instant."""

import io
import json
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo

import fastavro

from laketender.errors import DamagedError
from laketender.formats.log.blocks import Block, BlockKind, Header, read_blocks, write_block
from laketender.retention.archive_entry import ENTRY, entry_of
from laketender.storage.store import Storage
from laketender.table.clock import format_time
from laketender.table.instant import Instant
from laketender.table.layout import Layout
from laketender.table.records import Record
from laketender.table.table import Table

_NAME = re.compile(r"\.commits_\.archive\.(\d+)(?:_\d+-\d+-\d+)?")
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


def log_files(storage: Storage, layout: Layout) -> dict[int, str]:
    """Paths by number."""
    return {
        int(name[1]): file.path for file in storage.list(layout.archive_folder) if (name := _NAME.fullmatch(file.name))
    }


def completed_in(storage: Storage, path: str) -> set[tuple[str, str]]:
    """Times and actions. A file that Hudi tore counts as far as it goes: nothing was deleted on its account."""
    found = set()
    with suppress(DamagedError):
        for entry in read_entries(storage, path):
            if entry.get("actionState") in (None, "COMPLETED"):
                found.add((entry["commitTime"], entry["actionType"]))
    return found


def read_entries(storage: Storage, path: str) -> Iterator[Record]:
    for block in read_blocks(storage.read(path)):
        if isinstance(block, Block) and block.kind is BlockKind.AVRO:
            try:
                yield from _decoded(block)
            # fastavro reports foreign bytes through many kinds of error.
            except (ValueError, LookupError, EOFError, struct.error) as error:
                raise DamagedError(f"{storage.absolute(path)} is not an archive ({error!r}).") from error


def _decoded(block: Block) -> Iterator[Record]:
    schema, content = fastavro.parse_schema(json.loads(block.header[Header.SCHEMA])), io.BytesIO(block.content())
    _, count = struct.unpack(">ii", content.read(8))
    for _ in range(count):
        entry = fastavro.schemaless_reader(io.BytesIO(content.read(int.from_bytes(content.read(4)))), schema)
        assert isinstance(entry, dict)
        yield entry


def _records(instant: Instant, contents: Mapping[str, bytes], layout: Layout, zone: tzinfo) -> Iterator[bytes]:
    for state, file in sorted(instant.files.items()):
        entry = entry_of(instant, state, contents.get(file.path, b""), layout)
        buffer = io.BytesIO()
        fastavro.schemaless_writer(
            buffer, _PARSED_ENTRY, {**entry, "stateTransitionTime": format_time(file.modified, zone)}
        )
        yield buffer.tell().to_bytes(4) + buffer.getvalue()
