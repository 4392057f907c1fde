"""Reading the archived timeline of table version 6: numbered logs, with a record for each state of each instant."""

import io
import json
import re
import struct
from collections.abc import Iterator

import fastavro

from laketender.errors import DamagedError
from laketender.formats.log.blocks import Block, BlockKind, Header, read_blocks
from laketender.storage.store import Storage
from laketender.table.instant import Instant, State
from laketender.table.layout import Layout
from laketender.table.records import Record, encode_record

_NAME = re.compile(r"\.commits_\.archive\.(\d+)(?:_\d+-\d+-\d+)?")
_RECENT_FILES = 10


def log_files(storage: Storage, layout: Layout) -> dict[int, str]:
    """Paths by number."""
    return {
        int(name[1]): file.path for file in storage.list(layout.archive_folder) if (name := _NAME.fullmatch(file.name))
    }


def read_entries(storage: Storage, path: str) -> Iterator[Record]:
    return (entry for _, entry in _entries(storage, path))


def logged_content(storage: Storage, layout: Layout, instant: Instant, state: State) -> bytes | None:
    """A file of an instant that was archived a moment ago, as the Avro container that its decoder takes."""
    files, wanted = log_files(storage, layout), (instant.time, state.name)
    for number in sorted(files, reverse=True)[:_RECENT_FILES]:
        for block, entry in _entries(storage, files[number]):
            if (entry["commitTime"], entry.get("actionState")) == wanted:
                for field in block.schema.fields:
                    if field.name.startswith("hoodie") and entry[field.name] is not None:
                        return encode_record(json.loads(field.schema.non_null.text), entry[field.name])
    return None


def _entries(storage: Storage, path: str) -> Iterator[tuple[Block, Record]]:
    for block in read_blocks(storage.read(path)):
        if isinstance(block, Block) and block.kind is BlockKind.AVRO:
            try:
                yield from ((block, entry) for entry in _decoded(block))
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
