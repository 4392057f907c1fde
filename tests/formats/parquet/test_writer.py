import contextlib
import io
import random
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from laketender.errors import DamagedError
from laketender.formats.parquet import thrift
from laketender.formats.parquet.chunks import Source
from laketender.formats.parquet.encoding import Compression, encode
from laketender.formats.parquet.footer import read_footer
from laketender.formats.parquet.shape import new_shape
from laketender.formats.parquet.values import VARIABLE_WIDTH, MisfitError, with_decimal_width
from laketender.formats.parquet.writer import Writer
from tests.support.base_rows import COLUMNS, chunk_bytes, rows

GZIP = Compression()


def written(table, schema=None, compression=GZIP, **options):
    sink = io.BytesIO()
    writer = Writer(sink, new_shape(schema or table.schema), compression, **options)
    writer.write(table)
    writer.close({b"note": b"kept"})
    return sink.getvalue()


def by_arrow(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, store_schema=False, **options)
    return sink.getvalue()


def read(content):
    return pq.ParquetFile(io.BytesIO(content), page_checksum_verification=True).read()


def spliced(file, schema, changed=(), inserts=None):
    sink, source = io.BytesIO(), Source(file)
    writer = Writer(sink, new_shape(schema).as_in(source.footer), GZIP)
    for group in range(len(source.footer.row_groups)):
        writer.copy(source, group, changed)
    if inserts:
        writer.write(inserts)
    writer.close({})
    return sink.getvalue()


def assert_offset_indexes_point_at_pages(content):
    source = Source(io.BytesIO(content))
    for group in range(len(source.footer.row_groups)):
        for chunk in source.chunks(group):
            at = chunk.meta.count(9)
            for page in chunk.offset_index.structs(1):
                header, body = thrift.decode(content, page.count(1))
                assert (page.count(1), page.count(2)) == (at, body + header.count(3) - at)
                at += page.count(2)
            assert at == chunk.start + chunk.meta.count(7)


@pytest.mark.parametrize("codec", ["gzip", "zstd", "snappy", "uncompressed"])
def test_every_type_comes_back_with_statistics(codec):
    table = rows(range(300)).slice(7)
    content = written(table, compression=Compression(codec), row_group_bytes=20_000)
    assert read(content).to_pylist() == table.to_pylist()
    metadata = pq.read_metadata(io.BytesIO(content))
    chunks = [metadata.row_group(0).column(n) for n in range(metadata.num_columns)]
    assert metadata.num_row_groups > 1
    assert metadata.metadata == {b"note": b"kept"}
    assert {(chunk.compression, chunk.statistics.has_min_max) for chunk in chunks} == {(codec.upper(), True)}
    assert_offset_indexes_point_at_pages(content)


def test_a_file_of_no_rows_has_its_schema():
    table = read(written(COLUMNS.empty_table()))
    assert (table.num_rows, table.column_names) == (0, COLUMNS.names)


def test_a_flipped_bit_fails_the_page_checksum():
    content = bytearray(written(pa.table({"n": np.arange(1000)})))
    content[200] ^= 1
    with pytest.raises(OSError, match="CRC"):
        read(bytes(content))


def test_gzip_is_about_as_small_as_zlib_at_its_default():
    table = rows(range(5000))
    assert len(written(table)) < 1.1 * len(by_arrow(table, compression="gzip", compression_level=6))


def test_a_splice_copies_all_but_the_changed_column():
    table, inserts = rows(range(200)), rows(range(200, 210))
    old = by_arrow(table, compression="zstd", write_page_index=True, data_page_size=200, write_batch_size=16)
    items = rows(range(200), salt=1)["items"]
    new = spliced(io.BytesIO(old), COLUMNS, [("items", items)], inserts)
    expected = table.set_column(COLUMNS.get_field_index("items"), "items", items)
    assert read(new).to_pylist() == expected.to_pylist() + inserts.to_pylist()
    differing = {path for path, data in chunk_bytes(new).items() if data != chunk_bytes(old)[path]}
    assert differing == {"items.list.element.sku", "items.list.element.cost"}
    assert_offset_indexes_point_at_pages(new)


def test_parquet_bloom_filters_move_with_their_chunks(tmp_path):
    old, new = tmp_path / "old.parquet", tmp_path / "new.parquet"
    table = pa.table({"a": np.arange(5000) % 7, "b": np.arange(5000) % 50 * 2})
    pq.write_table(table, old, bloom_filter_options={"a": {"ndv": 7}, "b": {"ndv": 50}})
    new.write_bytes(spliced(io.BytesIO(old.read_bytes()), table.schema, [("a", pa.array(np.arange(5000)))]))

    def excluded(column, value):
        probe = "select bloom_filter_excludes from parquet_bloom_probe(?, ?, ?::bigint)"
        return duckdb.execute(probe, [str(new), column, value]).fetchall()[0][0]

    assert (excluded("b", 10), excluded("b", 11), excluded("a", 4000)) == (False, True, False)


def test_a_splice_makes_few_reads():
    class Counted(io.BytesIO):
        reads = 0

        def read(self, size):
            self.reads += 1
            return super().read(size)

    file = Counted(written(rows(range(300)), row_group_bytes=20_000))
    spliced(file, COLUMNS)
    assert file.reads <= 4


@pytest.mark.parametrize(
    ("stored", "wanted", "options"),
    [
        (pa.field("v", pa.int32()), pa.field("v", pa.int64()), {}),
        (pa.field("v", pa.int32()), pa.field("w", pa.int32()), {}),
        (pa.field("v", pa.int32(), False), pa.field("v", pa.int32()), {}),
        (pa.field("v", pa.binary()), pa.field("v", pa.string()), {}),
        (pa.field("v", pa.decimal128(12, 2)), pa.field("v", pa.decimal128(12, 3)), {}),
        (pa.field("v", pa.decimal128(12, 2)), None, {"store_decimal_as_integer": True}),
        (pa.field("v", pa.timestamp("us", "UTC")), pa.field("v", pa.timestamp("ms", "UTC")), {}),
        (pa.field("v", pa.timestamp("us", "UTC")), None, {"use_deprecated_int96_timestamps": True}),
    ],
)
def test_chunks_stored_another_way_do_not_fit(stored, wanted, options):
    footer = read_footer(io.BytesIO(by_arrow(pa.schema([stored]).empty_table(), **options)))
    assert new_shape(pa.schema([wanted or stored])).as_in(footer) is None


def test_a_null_item_does_not_fit_a_list_of_required_items():
    items = pa.struct([("n", pa.int32())])
    old = by_arrow(pa.table({"v": pa.array([[{"n": 1}]], pa.list_(pa.field("element", items, False)))}))
    schema = pa.schema([("v", pa.list_(items))])
    fitting = pa.array([[{"n": None}]], pa.list_(items))
    assert read(spliced(io.BytesIO(old), schema, [("v", fitting)])).to_pylist() == [{"v": [{"n": None}]}]
    with pytest.raises(MisfitError, match="null"):
        spliced(io.BytesIO(old), schema, [("v", pa.array([[None]], pa.list_(items)))])


@pytest.mark.parametrize("changed", [[("b", [1]), ("a", [1])], [("a", [1, 2])], [("c", [1])]])
def test_no_replacement_is_dropped_silently(changed):
    table = pa.table({"a": [1], "b": [2]})
    with pytest.raises(MisfitError):
        spliced(io.BytesIO(written(table)), table.schema, [(name, pa.array(values)) for name, values in changed])


def test_more_rows_than_arrow_puts_in_a_row_group_do_not_fit():
    column = pa.nulls((64 << 20) + 1)
    with pytest.raises(MisfitError, match="too many"):
        encode(column, pa.field("v", column.type), GZIP)


def test_a_required_field_may_be_null_under_a_null_parent():
    column = pa.array([{"n": 1, "s": "x"}], pa.struct([pa.field("n", pa.int32(), False), ("s", pa.string())]))
    table = pa.table({"v": column.take(pa.array([0, None, 0]))})
    assert read(written(table)).to_pylist() == table.to_pylist()


@pytest.mark.parametrize(("width", "physical"), [(VARIABLE_WIDTH, "BYTE_ARRAY"), (9, "FIXED_LEN_BYTE_ARRAY")])
def test_decimals_take_the_width_asked_for_and_keep_signed_bounds(width, physical):
    table = pa.table({"v": pa.array([Decimal("9.99"), Decimal("1.25"), None, Decimal("-3.50")], pa.decimal128(6, 2))})
    content = written(table.slice(1), pa.schema([with_decimal_width(table.field("v"), width)]))
    chunk = pq.read_metadata(io.BytesIO(content)).row_group(0).column(0)
    assert read(content).to_pylist() == table.slice(1).to_pylist()
    assert (chunk.physical_type, len(chunk.statistics.min_raw)) == (physical, width or 16)
    assert (chunk.statistics.min, chunk.statistics.max) == (Decimal("-3.50"), Decimal("1.25"))


@pytest.mark.parametrize(("precision", "dictionary"), [(6, False), (18, False), (19, True)])
def test_repeated_decimals_get_a_dictionary_only_where_spark_reads_it_quickly(precision, dictionary):
    table = pa.table({"v": pa.array([Decimal("9.99"), None, Decimal("-3.50")] * 100, pa.decimal128(precision, 2))})
    content = written(table)
    assert pq.read_metadata(io.BytesIO(content)).row_group(0).column(0).has_dictionary_page == dictionary
    assert read(content).to_pylist() == table.to_pylist()


def test_a_chunk_with_nan_claims_no_bounds():
    content = written(pa.table({"v": [1.0, float("nan"), None]}))
    statistics = pq.read_metadata(io.BytesIO(content)).row_group(0).column(0).statistics
    assert (statistics.has_min_max, statistics.null_count) == (False, 1)


def test_a_damaged_file_is_spliced_or_reported():
    table = rows(range(5)).select(["id", "items"])
    content, chance = written(table), random.Random(1)
    with pytest.raises(DamagedError, match="cut short"):
        Source(io.BytesIO(content[:-3]))
    shape, reported = new_shape(table.schema), 600
    for _ in range(600):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content) // 3, len(content))] = chance.randrange(256)
        with contextlib.suppress(DamagedError):
            source = Source(io.BytesIO(damaged))
            if (fitting := shape.as_in(source.footer)) and source.footer.row_groups:
                writer = Writer(io.BytesIO(), fitting, GZIP)
                writer.copy(source, 0, ())
                writer.close(source.footer.key_values)
            reported -= 1
    assert 0 < reported < 600
