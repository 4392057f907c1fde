"""Write an HFile as a stream, in the form that Hudi's own readers and HBase's all accept."""

import io
import struct
from collections.abc import Callable, Mapping

import numpy as np

from laketender.formats.hfile import blocks
from laketender.formats.hfile.blocks import Bytes, Entry
from laketender.formats.hfile.cells import Cells, ascending, buffers, pack_cells

# Hudi's reader drops a cell that starts within a block's checksum length of its end. At this size the
# checksums are shorter than any cell, and a larger cell has a block to itself.
BLOCK_BYTES = 64 << 10
_COMPARATOR = b"org.apache.hudi.io.storage.HoodieHBaseKVComparator"
_VERSION = b"\x03\x00\x00\x03"


class HFileWriter:
    """Holds one batch and the block index. `write` receives the file's bytes in order."""

    def __init__(self, write: Callable[[bytes], object], compress: bool = True) -> None:
        self._write = write
        self._codec = blocks.GZIP if compress else blocks.UNCOMPRESSED
        self._index: list[Entry] = []
        self._raw_bytes = self._key_bytes = self._value_bytes = 0
        self.size = self.count = 0
        self.first_key = self.last_key = b""

    def add(self, cells: Cells) -> None:
        """Append cells whose keys ascend from all earlier ones."""
        if not len(cells):
            return
        first = cells.keys[0].as_py()
        if not ascending(cells.keys) or (self.count and first <= self.last_key):
            raise ValueError("the keys of an HFile must be unique and ascending")
        offsets, data = buffers(pack_cells(cells))
        start = 0
        while start < len(cells):
            end = max(int(np.searchsorted(offsets, offsets[start] + BLOCK_BYTES, "right")) - 1, start + 1)
            key, previous = blocks.full_key(cells.keys[start].as_py()), self._index[-1].offset if self._index else -1
            self._index.append(self._block(blocks.DATA, data[offsets[start] : offsets[end]].data, key, previous))
            start = end
        self.first_key, self.last_key = self.first_key if self.count else first, cells.keys[-1].as_py()
        self.count += len(cells)
        self._key_bytes += int(np.ptp(buffers(cells.keys)[0]))
        self._value_bytes += int(np.ptp(buffers(cells.values)[0]))

    def finish(self, info: Mapping[str, bytes], meta_blocks: Mapping[str, bytes] | None = None) -> None:
        meta = [self._block(blocks.META, raw, name.encode()) for name, raw in sorted((meta_blocks or {}).items())]
        root_index = blocks.pack_root_index(self._index)
        load_on_open = self._block(blocks.ROOT_INDEX, root_index).offset
        self._block(blocks.ROOT_INDEX, blocks.pack_root_index(meta))
        trailer = {
            1: self._block(blocks.FILE_INFO, self._file_info(info)).offset,
            2: load_on_open,
            3: len(root_index),
            4: self._raw_bytes,
            5: len(self._index),
            6: len(meta),
            7: self.count,
            8: 1,
            9: 0 if self._index else -1,
            10: self._index[-1].offset if self._index else -1,
        }
        message = blocks.delimited(blocks.pack_message({**trailer, 11: _COMPARATOR, 12: self._codec}))
        self._write((blocks.TRAILER_MAGIC + message).ljust(blocks.TRAILER_SIZE - len(_VERSION), b"\x00") + _VERSION)
        self.size += blocks.TRAILER_SIZE

    def _file_info(self, info: Mapping[str, bytes]) -> bytes:
        pairs = {
            **info,
            "hfile.AVG_KEY_LEN": struct.pack(">i", self._key_bytes // max(self.count, 1)),
            "hfile.AVG_VALUE_LEN": struct.pack(">i", self._value_bytes // max(self.count, 1)),
            "KEY_VALUE_VERSION": struct.pack(">i", 1),
            "MAX_MEMSTORE_TS_KEY": struct.pack(">q", 0),
        }
        if self.count:
            pairs["hfile.LASTKEY"] = blocks.full_key(self.last_key)
        entries = (blocks.pack_message({1: name.encode(), 2: value}) for name, value in sorted(pairs.items()))
        return b"PBUF" + blocks.delimited(b"".join(blocks.pack_message({1: entry}) for entry in entries))

    def _block(self, magic: bytes, raw: Bytes, key: bytes = b"", previous: int = -1) -> Entry:
        block = blocks.pack_block(magic, raw, self._codec, previous)
        self._write(block)
        self.size += len(block)
        self._raw_bytes += len(raw)
        return Entry(self.size - len(block), len(block), key)


def hfile_bytes(cells: Cells, info: Mapping[str, bytes], compress: bool = True) -> bytes:
    """A whole HFile in memory, as a log block holds one."""
    sink = io.BytesIO()
    writer = HFileWriter(sink.write, compress)
    writer.add(cells)
    writer.finish(info)
    return sink.getvalue()
