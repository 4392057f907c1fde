import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laketender.errors import DamagedError
from laketender.formats.parquet import thrift as t


def test_bytes_are_those_of_the_specification():
    struct = t.Struct({1: (t.I32, -3), 2: (t.BOOL, False), 40: (t.BINARY, b"ab"), 41: (t.LIST, (t.I64, [1, 300]))})
    data = bytes.fromhex("15 05  12  08 50 02 6162  19 26 02 d804  00")
    assert t.encode(struct) == data
    assert t.decode(b"xx" + data + b"yy", 2) == (struct, 2 + len(data))


def test_fields_of_every_type_survive_without_a_schema():
    inner = t.Struct({7: (t.BOOL, True), 300: (t.I64, -(2**63)), 301: (t.I64, 2**63 - 1)})
    struct = t.Struct(
        {
            1: (t.BYTE, b"\xff"),
            2: (t.DOUBLE, bytes(range(8))),
            3: (t.UUID, bytes(16)),
            4: (t.SET, (t.BOOL, [True, False] * 10)),
            5: (t.MAP, (t.BINARY, t.STRUCT, [(b"k", inner)])),
            6: (t.MAP, (0, 0, [])),
        }
    )
    assert t.decode(t.encode(struct))[0] == struct


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x1c" * 5000,
        b"\x19\xf5\xff\xff\xff\xff\x0f",
        b"\x18\xff\xff\xff\xff\x7f",
        b"\x15" + b"\xff" * 99,
        b"\x1e",
    ],
    ids=["empty", "deep", "huge list", "huge text", "endless integer", "unknown type"],
)
def test_damage_is_named(data):
    with pytest.raises(DamagedError):
        t.decode(data)


@given(st.binary(max_size=60))
def test_any_bytes_give_a_struct_or_an_error(data):
    with contextlib.suppress(DamagedError):
        struct, _ = t.decode(data)
        assert t.decode(t.encode(struct))[0] == struct
