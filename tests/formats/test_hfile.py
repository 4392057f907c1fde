import contextlib
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laketender.errors import DamagedError, RefusedError, UsageError
from laketender.formats.hfile import blocks, cells
from laketender.formats.hfile.cells import Cells, binary, concat
from laketender.formats.hfile.reader import HFile
from laketender.formats.hfile.writer import HFileWriter, hfile_bytes


def cells_of(pairs):
    keys = sorted(pairs)
    return Cells(binary(keys), binary([pairs[key] for key in keys]))


def pairs_of(found):
    return dict(zip(found.keys.to_pylist(), found.values.to_pylist(), strict=True))


def numbered(count):
    return {b"key-%07d" % (2 * number): random.Random(number).randbytes(number % 90) for number in range(count)}


@settings(max_examples=30, deadline=None)
@given(st.dictionaries(st.text(max_size=200).map(str.encode), st.binary(max_size=40)), st.booleans())
def test_any_cells_come_back(pairs, compress):
    file = HFile.of(hfile_bytes(cells_of(pairs), {"schema": b"{}"}, compress))
    assert pairs_of(concat(list(file.scan()))) == pairs_of(file.seek(binary(list(pairs)))) == pairs
    assert (file.count, file.info["schema"]) == (len(pairs), b"{}")


def test_seeks_find_keys_and_prefixes_across_blocks():
    pairs = numbered(6000)
    file = HFile.of(hfile_bytes(cells_of(pairs), {}))
    probes = [b"a", b"key-", b"z", b"key-0000014", *(b"key-%07d" % number for number in range(0, 12100, 7))]
    assert pairs_of(file.seek(binary(probes))) == {key: pairs[key] for key in probes if key in pairs}
    prefixes = (b"key-0001", b"key-00012", b"key-001199", b"other")
    assert pairs_of(file.seek_prefixes(prefixes)) == {k: v for k, v in pairs.items() if k.startswith(prefixes)}
    assert pairs_of(concat(list(file.scan(100_000)))) == pairs


def test_a_seek_reads_the_tail_and_one_block():
    content, reads = hfile_bytes(cells_of(numbered(20_000)), {}), []

    def read(start, end):
        reads.append(end - start)
        return content[start:end]

    assert len(HFile(read, len(content)).seek(binary([b"key-0010000"]))) == 1
    assert len(reads) == 2
    assert sum(reads) < len(content) / 5


def test_a_file_written_in_batches_keeps_its_meta_block():
    whole, parts = cells_of(numbered(3000)), []
    writer = HFileWriter(parts.append)
    for start in range(0, 4000, 1000):
        writer.add(whole[start : start + 1000])
    writer.finish({}, {"bloomFilter": b"bits"})
    file = HFile.of(b"".join(parts))
    assert pairs_of(concat(list(file.scan()))) == pairs_of(whole)
    assert (file.meta_block("bloomFilter"), file.meta_block("other")) == (b"bits", None)
    assert writer.size == sum(map(len, parts))


def test_no_cell_starts_where_hudi_takes_the_block_to_have_ended():
    pairs = {b"a": bytes(3 << 20), b"b": b"", **{b"c%d" % number: b"" for number in range(9000)}}
    content, at = hfile_bytes(cells_of(pairs), {}, compress=False), 0
    while content[at : at + 8] == blocks.DATA:
        raw, size = blocks.unpack_block(memoryview(content)[at:], blocks.DATA, blocks.UNCOMPRESSED)
        last = cells.pack_cells(cells.unpack_cells(raw))[-1].as_py()
        assert len(last) > -(-size // 16384) * 4
        at += size
    assert at > 3 << 20


def test_keys_out_of_order_or_too_long_are_not_written():
    with pytest.raises(ValueError, match="ascending"):
        hfile_bytes(Cells(binary([b"b", b"a"]), binary([b"", b""])), {})
    with pytest.raises(UsageError, match="32767"):
        hfile_bytes(cells_of({bytes(40_000): b""}), {})


@pytest.mark.parametrize("compress", [True, False])
def test_damaged_bytes_give_cells_or_a_clear_error(compress):
    content = hfile_bytes(cells_of(numbered(20)), {"schema": b"{}"}, compress)
    chance, caught = random.Random(1), 0
    for _ in range(400):
        damaged = bytearray(content)
        at = chance.randrange(len(content) - blocks.TRAILER_SIZE + 100)
        damaged[at : at + 4] = chance.choice([chance.randbytes(4), struct.pack(">i", -1), bytes(4), b""])
        caught += 1
        with contextlib.suppress(DamagedError, RefusedError):
            file = HFile.of(bytes(damaged))
            file.seek(binary([b"key-0000004"]))
            list(file.scan())
            caught -= 1
    assert caught > 100


@pytest.mark.parametrize("length", [0, 100, 5000])
def test_a_truncated_file_is_named(length):
    with pytest.raises(DamagedError, match=r"files/x\.hfile is damaged"):
        HFile.of(hfile_bytes(cells_of(numbered(200)), {})[:length], "files/x.hfile")
