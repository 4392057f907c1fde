"""The content of Avro and CDC blocks: a version, a count, and each record after its length."""

import struct
from collections.abc import Iterable

import pyarrow as pa

from laketender.errors import DamagedError
from laketender.formats.avro.decode import decode_framed
from laketender.formats.avro.encode import encode_framed
from laketender.formats.avro.schema import Schema
from laketender.formats.log.blocks import Block

_VERSION = 3
_HEAD = struct.Struct(">ii")


def read_records(block: Block, columns: Iterable[str] | None = None) -> pa.Table:
    """The rows, in the block's own schema. Of `columns`, those that it has come back."""
    content = block.content()
    version, count = _HEAD.unpack_from(content) if content.size >= _HEAD.size else (0, 0)
    if not 1 <= version <= _VERSION:
        raise DamagedError(f"The log block at byte {block.offset} does not hold Avro records of a known version.")
    return decode_framed(block.schema, content[_HEAD.size :], count, columns)


def records_content(schema: Schema, rows: pa.Table) -> bytes:
    return b"".join([_HEAD.pack(_VERSION, len(rows)), encode_framed(schema, rows)])
