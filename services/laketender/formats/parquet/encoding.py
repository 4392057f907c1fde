"""Encodes one column of a row group into chunks.

Arrow encodes the pages. For gzip it leaves them uncompressed and libdeflate compresses them, several times faster
than zlib for the same size. Both release the interpreter's lock.
"""

import io
from dataclasses import dataclass, replace

import deflate
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from laketender.formats.parquet import thrift
from laketender.formats.parquet.chunks import Chunk, MetaField, Source
from laketender.formats.parquet.footer import Footer, read_footer
from laketender.formats.parquet.thrift import BINARY, I32, I64, STRUCT
from laketender.formats.parquet.values import decimal_bytes, decimal_width, leaf_fields, stored

_GZIP = 2
_GZIP_LEVEL = 2
_PAGE_STORED_SIZE, _PAGE_CHECKSUM = 3, 4
_NULL_COUNT, _MAX, _MIN = 3, 5, 6
_SAMPLE = 8192
_SETTINGS = {
    "version": "2.6",
    "data_page_version": "1.0",
    "store_schema": False,
    "write_page_index": True,
    "write_time_adjusted_to_utc": True,
}


@dataclass(frozen=True)
class Compression:
    codec: str = "gzip"
    level: int | None = None
    threads: int = 1
    """How many columns of a new row group are encoded at once."""


def empty_footer(schema: pa.Schema) -> Footer:
    """The footer that Arrow gives a file of this schema with no rows."""
    file = io.BytesIO()
    pq.ParquetWriter(file, schema, **_SETTINGS).close()
    return read_footer(file)


def encode(column: pa.Array | pa.ChunkedArray, field: pa.Field, compression: Compression) -> list[Chunk]:
    """One chunk for each leaf of `field`. Raises `MisfitError` for a null where the field allows none."""
    found: list[pa.Array] = []
    arrays = [stored(array, field, found) for array in getattr(column, "chunks", [column])]
    fields = leaf_fields(field)
    leaves = [pa.chunked_array(found[index :: len(fields)]) for index in range(len(fields))]
    schema = pa.schema([field.with_type(arrays[0].type).with_name("column")])
    paths = [b".".join(leaf.path).decode() for leaf in empty_footer(schema).leaves]
    gzip = compression.codec == "gzip"
    file = pa.BufferOutputStream()
    pq.write_table(
        pa.table([pa.chunked_array(arrays)], schema=schema),
        file,
        row_group_size=len(column),
        use_dictionary=[path for path, leaf in zip(paths, leaves, strict=True) if _repeats(leaf)],
        compression="none" if gzip or compression.codec == "uncompressed" else compression.codec,
        compression_level=None if gzip else compression.level,
        write_page_checksum=not gzip,
        **_SETTINGS,
    )
    buffer = file.getvalue()
    chunks = []
    for chunk, leaf, leaf_field in zip(Source(pa.BufferReader(buffer)).chunks(0), leaves, fields, strict=True):
        pages = memoryview(buffer).cast("B")[chunk.start :][: chunk.meta.count(MetaField.STORED_SIZE)]
        chunk = _with_true_bounds(replace(chunk, data=[pages]), leaf, leaf_field)
        chunks.append(_gzipped(chunk, pages, compression.level or _GZIP_LEVEL) if gzip else chunk)
    return chunks


def _repeats(leaf: pa.ChunkedArray) -> bool:
    """Whether a dictionary is likely to pay. Arrow would build one for unique values too."""
    if pa.types.is_dictionary(leaf.type):
        return True
    sample = leaf.slice(0, _SAMPLE).drop_null()
    return bool(len(sample.unique()) <= 0.9 * len(sample))


def _with_true_bounds(chunk: Chunk, leaf: pa.ChunkedArray, field: pa.Field) -> Chunk:
    """Mend the statistics that would make a reader skip rows it wants."""
    bounds: dict[int, thrift.Field | None] = {}
    if (width := decimal_width(field)) is not None:
        # Arrow saw bytes, and ordered them without a sign.
        low, high = decimal_bytes(pa.array(pc.min_max(leaf).values(), leaf.type), width).to_pylist()
        bounds = {} if low is None else {_MIN: (BINARY, low), _MAX: (BINARY, high)}
    elif not (pa.types.is_floating(leaf.type) and pc.any(pc.is_nan(leaf)).as_py()):
        return chunk
    # Arrow's bounds leave NaN out, while Spark takes it for the highest number: such a chunk gets none.
    nulls = chunk.meta.struct(MetaField.STATISTICS).count(_NULL_COUNT)
    statistics = thrift.Struct({_NULL_COUNT: (I64, nulls)}).changed(bounds)
    return replace(chunk, meta=chunk.meta.changed({MetaField.STATISTICS: (STRUCT, statistics)}), column_index=None)


def _gzipped(chunk: Chunk, pages: memoryview, level: int) -> Chunk:
    start, data = chunk.start, []
    moves: dict[int, dict[int, thrift.Field]] = {}
    at = size = headers_growth = 0
    while at < len(pages):
        header, body_at = thrift.decode(pages, at)
        end = body_at + header.count(_PAGE_STORED_SIZE)
        body = deflate.gzip_compress(pages[body_at:end], level)
        checksum = (deflate.crc32(body) ^ 1 << 31) - (1 << 31)
        head = thrift.encode(header.changed({_PAGE_STORED_SIZE: (I32, len(body)), _PAGE_CHECKSUM: (I32, checksum)}))
        data.append(head + body)
        moves[start + at] = {1: (I64, start + size), 2: (I32, len(data[-1]))}
        headers_growth += len(head) - (body_at - at)
        at, size = end, size + len(data[-1])
    meta = chunk.meta.changed(
        {
            MetaField.CODEC: (I32, _GZIP),
            MetaField.RAW_SIZE: (I64, len(pages) + headers_growth),
            MetaField.STORED_SIZE: (I64, size),
            MetaField.DATA_PAGE: moves[chunk.meta.count(MetaField.DATA_PAGE)][1],
        }
    )
    index = chunk.offset_index
    if index is not None:
        index = index.changed({1: thrift.struct_list([p.changed(moves[p.count(1)]) for p in index.structs(1)])})
    return replace(chunk, meta=meta, data=data, offset_index=index)
