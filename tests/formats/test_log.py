import base64
import io
import json
import random
import struct
from contextlib import suppress
from datetime import date
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from pyroaring import BitMap64

from laketender.errors import DamagedError, RefusedError
from laketender.formats.avro.arrow import from_arrow
from laketender.formats.log.blocks import Block, BlockKind, Corrupt, Header, read_blocks, write_block
from laketender.formats.log.content import read_pieces, read_records, records_content
from laketender.formats.log.deletes import deletes_content, read_deletes
from tests.support import public_tables
from tests.support.random_avro import mutated

ROWS = pa.table({"id": ["a", "#HUDI#"], "n": [1, None]})
SCHEMA = from_arrow(ROWS.schema, "t")
POSITIONS = base64.b64encode(BitMap64([9, 2**33]).serialize()).decode()
HEADER = {Header.INSTANT: "1", Header.SCHEMA: SCHEMA.text, Header.POSITIONS: POSITIONS}
DATA = write_block(BlockKind.AVRO, HEADER, records_content(SCHEMA, ROWS))
ROLLBACK = write_block(BlockKind.COMMAND, {Header.INSTANT: "2", Header.TARGET_INSTANT: "1", Header.COMMAND: "0"})


def delete_block(content):
    return next(read_blocks(write_block(BlockKind.DELETE, {}, content)))


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(each) for name, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("source", [bytes, io.BytesIO, pa.BufferReader])
def test_blocks_come_back(source):
    data, rollback = read_blocks(source(DATA + ROLLBACK))
    assert (data.instant, data.schema, data.is_partial, data.is_rollback) == ("1", SCHEMA, False, False)
    assert read_records(data) == ROWS
    assert data.positions().tolist() == [9, 2**33]
    assert (rollback.is_rollback, rollback.target_instant, rollback.offset) == (True, "1", len(DATA))


@pytest.mark.parametrize(("most_bytes", "sizes"), [(1, [1, 1]), (12, [1, 1]), (100, [2])])
def test_a_block_can_be_read_in_pieces(most_bytes, sizes):
    pieces = list(read_pieces(next(read_blocks(io.BytesIO(DATA))), most_bytes))
    assert [len(piece) for piece in pieces] == sizes
    assert pa.concat_tables(pieces) == ROWS


@pytest.mark.parametrize("count", [-1, 1, 3])
def test_a_wrong_count_of_records_is_damage(count):
    content = struct.pack(">ii", 3, count) + records_content(SCHEMA, ROWS)[8:]
    block = next(read_blocks(write_block(BlockKind.AVRO, HEADER, content)))
    for read in (read_records, lambda block: list(read_pieces(block, 1))):
        with pytest.raises(DamagedError):
            read(block)


def test_walking_a_file_reads_no_content():
    class Counting(io.BytesIO):
        total = 0

        def read(self, size):
            self.total += size
            return super().read(size)

    file = Counting(write_block(BlockKind.PARQUET, {}, bytes(10**6)) * 3)
    assert [block.content_length for block in read_blocks(file)] == [10**6] * 3
    assert file.total < 1000


def test_a_block_torn_anywhere_is_reported_and_its_neighbours_are_read():
    for cut in range(6, len(DATA)):
        first, *torn, last = read_blocks(ROLLBACK + DATA[:cut] + ROLLBACK)
        assert first.is_rollback and last.is_rollback
        assert all(isinstance(each, Corrupt) for each in torn)
        assert (torn[0].offset, sum(each.length for each in torn)) == (len(ROLLBACK), cut)


def test_a_block_counts_only_if_a_magic_or_the_end_follows():
    assert list(read_blocks(ROLLBACK + b"garbage")) == [Corrupt(0, len(ROLLBACK) + 7)]
    assert [type(each) for each in read_blocks(ROLLBACK + b"#HU")] == [Block, Corrupt]


def test_deletes_keep_the_class_of_their_ordering():
    values = [{"int": 0}, {"long": 0}, None, {"string": "x"}, {"date": date(2020, 1, 2)}, {"decimal": Decimal("1.5")}]
    values.append({"array": [{"long": 5}, {"string": "y"}]})
    keys = pa.array(list("abcdefg"))
    deletes = read_deletes(delete_block(deletes_content(keys, "p", pa.array(values))))
    assert deletes["key"].to_pylist() == list("abcdefg")
    assert without_nulls(deletes["ordering"].to_pylist()) == values
    assert read_deletes(delete_block(deletes_content(*deletes[2:].columns))) == deletes[2:]


def test_a_delete_without_ordering_has_hudis_default():
    assert deletes_content(pa.array(["k"]), "p") == struct.pack(">ii", 3, 10) + b"\x02\x02\x02k\x02\x02p\x04\x00\x00"
    assert len(read_deletes(delete_block(deletes_content(pa.array([], pa.string()), "p")))) == 0


@pytest.mark.parametrize("version", [1, 2])
def test_kryo_deletes_are_refused(version):
    with pytest.raises(RefusedError, match="Kryo"):
        read_deletes(delete_block(struct.pack(">ii", version, 0)))


def test_mutated_logs_give_blocks_or_an_error():
    rng = random.Random(0)
    log = DATA + write_block(BlockKind.DELETE, {}, deletes_content(ROWS["id"], "p")) + ROLLBACK
    for _ in range(3000):
        data = mutated(rng, log)
        with suppress(DamagedError, RefusedError):
            blocks = list(read_blocks(data))
            assert sum(block.length for block in blocks) == len(data)
            for block in (each for each in blocks if isinstance(each, Block)):
                block.positions()
                (read_deletes if block.kind is BlockKind.DELETE else read_records)(block).validate(full=True)


@pytest.mark.parametrize("name", [name for name in public_tables.NAMES if name.startswith("mor_avro")])
def test_hudis_own_logs_are_read_as_fastavro_does_and_written_back_byte_for_byte(name, public_table):
    logs = [path for path in public_table(name).rglob(".*.log.*") if path.suffix != ".crc"]
    assert logs
    for data in (path.read_bytes() for path in logs):
        blocks = list(read_blocks(data))
        assert b"".join(write_block(block.kind, block.header, block.content()) for block in blocks) == data
        for block in blocks:
            content = block.content().to_pybytes()
            if block.kind is BlockKind.DELETE:
                assert deletes_content(*read_deletes(block).columns) == content
            elif block.kind is BlockKind.AVRO:
                rows = read_records(block)
                first = fastavro.schemaless_reader(io.BytesIO(content[12:]), json.loads(block.schema.text))
                assert rows[:1].to_pylist(maps_as_pydicts="strict") == [first]
                assert records_content(block.schema, rows) == content
