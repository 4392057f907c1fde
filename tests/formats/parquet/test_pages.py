import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from laketender.formats.parquet import pages
from laketender.formats.parquet.encoding import Compression
from laketender.formats.parquet.shape import new_shape
from laketender.formats.parquet.writer import Writer

COUNT = 45_000


def written(table, level=None):
    sink = io.BytesIO()
    writer = Writer(sink, new_shape(table.schema), Compression(level=level))
    writer.write(table)
    writer.close({})
    return sink.getvalue()


def test_large_pages_of_every_kind_come_back_and_cost_few_bytes_more_than_at_a_fixed_level():
    chance = np.random.default_rng(1)
    digits = pa.array(chance.integers(10**8, 10**9, COUNT), mask=chance.random(COUNT) < 0.1).cast(pa.string())
    noise = pa.array(chance.random(COUNT))
    pairs = pa.StructArray.from_arrays([noise, digits], ["noise", "digits"])
    lists = pa.ListArray.from_arrays(np.minimum(np.arange(COUNT + 1, dtype=np.int32) * 2, COUNT), pairs)
    table = pa.table({"digits": digits, "noise": noise, "lists": lists, "none": pa.nulls(COUNT, pa.string())})
    content = written(table)
    assert pq.ParquetFile(io.BytesIO(content), page_checksum_verification=True).read().equals(table)
    assert len(content) < 1.06 * len(written(table, level=2))


@pytest.mark.parametrize("compress", [*pages._FASTER, pages._THOROUGH])
def test_every_compressor_writes_plain_gzip(compress):
    for data in (b"", b"ab" * 100_000, np.random.default_rng(2).bytes(100_000)):
        assert gzip.decompress(compress(memoryview(data))) == data
