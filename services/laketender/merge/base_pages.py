"""A few rows of a large row group, from only the pages that hold them.

Arrow reads whole column chunks. So each column's pages, found by the offset index, become a small Parquet file.
"""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce

import numpy as np

from laketender.formats.parquet import thrift
from laketender.formats.parquet.chunks import ChunkField, MetaField
from laketender.formats.parquet.footer import MAGIC, ElementField, FileField, Footer, GroupField
from laketender.formats.parquet.thrift import I32, I64, STRUCT, Struct
from laketender.storage.store import Storage

_PAGE_OFFSET, _PAGE_SIZE, _FIRST_ROW = 1, 2, 3
_HEADER_OF_TYPE = {0: 5, 3: 8}
"""The field of a page header that counts a data page's values, for both versions."""
_KEPT_META = range(1, MetaField.CODEC + 1)


@dataclass(frozen=True)
class Excerpt:
    file: bytes
    places: np.ndarray
    """Where the wanted rows are in it."""


def excerpts(
    storage: Storage, path: str, footer: Footer, group: int, names: Collection[str], rows: np.ndarray
) -> list[Excerpt] | None:
    """One for each of the columns that the file has. `rows` count from the group's start. None with no index."""
    entries = footer.row_groups[group].structs(GroupField.CHUNKS)
    if not all(ChunkField.OFFSET_INDEX in entry for entry in entries):
        return None
    starts = [entry.count(ChunkField.OFFSET_INDEX) for entry in entries]
    end = max(entry.count(ChunkField.OFFSET_INDEX) + entry.count(ChunkField.OFFSET_INDEX_SIZE) for entry in entries)
    indexes = storage.read(path, min(starts), end)

    def excerpt(elements: list[Struct], leaves: range) -> Excerpt:
        pages = [thrift.decode(indexes, starts[leaf] - min(starts))[0].structs(1) for leaf in leaves]
        firsts = [np.array([page.count(_FIRST_ROW) for page in each]) for each in pages]
        # A nested column's leaves break into pages at different rows, so a stretch runs between shared breaks.
        breaks = np.append(reduce(np.intersect1d, firsts), footer.group_rows[group])
        homes = np.searchsorted(breaks, rows, "right") - 1
        sizes = np.diff(breaks) * np.isin(np.arange(len(breaks) - 1), homes)
        body, chunks = bytearray(MAGIC), []
        for leaf, each, first in zip(leaves, pages, firsts, strict=True):
            wanted = [each[index] for index in np.flatnonzero(sizes[np.searchsorted(breaks, first, "right") - 1])]
            chunks.append(_append_chunk(body, storage, path, entries[leaf].struct(ChunkField.META), each[0], wanted))
        places = (np.cumsum(sizes) - sizes)[homes] + rows - breaks[homes]
        return Excerpt(_closed(body, footer, elements, chunks, int(sizes.sum())), places)

    columns = [each for each in _columns(footer) if each[0][0].binary(ElementField.NAME).decode() in names]
    with ThreadPoolExecutor(storage.requests_at_once) as pool:
        return list(pool.map(lambda column: excerpt(*column), columns))


def _columns(footer: Footer) -> Iterator[tuple[list[Struct], range]]:
    """Each top-level column's schema elements, and the numbers of its leaves."""
    elements, first_leaf, leaf, awaited = list[Struct](), 0, 0, 1
    for element in footer.struct.structs(FileField.SCHEMA)[1:]:
        children = element.count(ElementField.CHILDREN, 0)
        elements.append(element)
        leaf, awaited = leaf + (not children), awaited + children - 1
        if not awaited:
            yield elements, range(first_leaf, leaf)
            elements, first_leaf, awaited = [], leaf, 1


def _append_chunk(
    body: bytearray, storage: Storage, path: str, meta: Struct, first: Struct, pages: list[Struct]
) -> Struct:
    start, values = len(body), 0
    # Whatever precedes the first data page is the dictionary.
    dictionary = meta.count(MetaField.DICTIONARY_PAGE, 0) or meta.count(MetaField.DATA_PAGE)
    if dictionary < first.count(_PAGE_OFFSET):
        body += storage.read(path, dictionary, first.count(_PAGE_OFFSET))
    for page in pages:
        data = storage.read(path, page.count(_PAGE_OFFSET), page.count(_PAGE_OFFSET) + page.count(_PAGE_SIZE))
        header, _ = thrift.decode(data)
        values += header.struct(_HEADER_OF_TYPE.get(header.count(1), 0)).count(1)
        body += data
    size = len(body) - start
    numbers = {
        MetaField.VALUES: values,
        MetaField.RAW_SIZE: size,
        MetaField.STORED_SIZE: size,
        MetaField.DATA_PAGE: start,
    }
    fields = {number: meta.fields[number] for number in _KEPT_META} | {key: (I64, n) for key, n in numbers.items()}
    return Struct({ChunkField.OFFSET: (I64, start), ChunkField.META: (STRUCT, Struct(fields))})


def _closed(body: bytearray, footer: Footer, elements: list[Struct], chunks: list[Struct], rows: int) -> bytes:
    root = footer.struct.structs(FileField.SCHEMA)[0].changed({ElementField.CHILDREN: (I32, 1)})
    group = Struct(
        {
            GroupField.CHUNKS: thrift.struct_list(chunks),
            GroupField.RAW_SIZE: (I64, len(body)),
            GroupField.ROWS: (I64, rows),
        }
    )
    own = footer.struct.changed(
        {
            FileField.SCHEMA: thrift.struct_list([root, *elements]),
            FileField.ROWS: (I64, rows),
            FileField.ROW_GROUPS: thrift.struct_list([group]),
            FileField.KEY_VALUES: None,
            FileField.COLUMN_ORDERS: None,
        }
    )
    encoded = thrift.encode(own)
    return b"".join([body, encoded, len(encoded).to_bytes(4, "little"), MAGIC])
