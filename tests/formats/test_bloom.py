import base64
import contextlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from laketender.errors import DamagedError
from laketender.formats.bloom import key_range, new_filter, parse_filter


def keys(numbers):
    return pa.array([f"{'é' * (n % 4)}key-{n}" for n in numbers])


@pytest.mark.parametrize("name", ["cow_v6_complexkeygen_hivestyle", "cow_v9_txns_simple_meta"])
def test_our_filter_is_hudis_byte_for_byte(public_table, name):
    files = list(public_table(name).rglob("*.parquet"))
    for path in (path for path in files if ".hoodie" not in path.parts):
        file = pq.ParquetFile(path)
        stored, held = file.metadata.metadata[b"org.apache.hudi.bloomfilter"], file.read()["_hoodie_record_key"]
        ours = new_filter(60_000, 1e-9)
        ours.add(held, 100_000)
        assert ours.serialize() == stored
        assert parse_filter(stored, dynamic=True).might_contain(held).all()
    assert files


@pytest.mark.parametrize(("dynamic", "rows"), [(True, 3), (False, 1)])
def test_a_filter_read_back_takes_more_keys_and_forgets_none(dynamic, rows):
    bloom = new_filter(100, 1e-9, dynamic)
    bloom.add(keys(range(150)).slice(30), 250)
    bloom = parse_filter(bloom.serialize(), dynamic)
    bloom.add(pa.chunked_array([keys(range(150, 200)), keys(range(200, 340))]), 250)
    assert len(bloom.rows) == rows
    assert bloom.might_contain(keys(range(30, 340))).all()
    assert bloom.might_contain(keys(range(1000, 2000))).mean() < 0.1


def test_the_key_range_is_in_javas_order():
    assert key_range(pa.array(["b", None, "é", "a"])) == ("a", "é")
    assert key_range(pa.array(["\uffff", "\U0001f600", "\ue000"])) == ("\U0001f600", "\uffff")
    assert key_range(pa.array([], pa.string())) is None


@given(st.integers(0, 60), st.binary(max_size=4), st.booleans())
def test_a_damaged_filter_is_usable_or_reported(at, noise, dynamic):
    data = base64.b64decode(new_filter(4, 0.01, dynamic).serialize())
    with contextlib.suppress(DamagedError):
        bloom = parse_filter(base64.b64encode(data[:at] + noise + data[at + 2 :]), dynamic)
        bloom.add(keys(range(9)), 8)
        assert bloom.might_contain(keys(range(9))).all()
