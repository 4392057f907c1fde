"""The interpreter that reads Avro records into streams. Every read is checked against its record's end."""

from laketender.formats.native import opcodes as op
from laketender.formats.native.memory import copy, inline, load32, load64, load_byte, store32, store64, store_byte

_FAILED = 1 << 62
"""A position past the end of any record."""


@inline
def _long(at: int, end: int) -> tuple[int, int]:
    raw = shift = 0
    while at < end and shift < 70:
        byte = load_byte(at)
        at += 1
        raw |= (byte & 127) << shift
        if byte < 128:
            return ((raw >> 1) & 0x7FFFFFFFFFFFFFFF) ^ -(raw & 1), at
        shift += 7
    return 0, _FAILED


@inline
def _claim(stream: int, size: int) -> int:
    """Where to put `size` more bytes, or 0 if the stream is full. Its cursor moves on regardless."""
    cursor = load64(stream + 16)
    store64(stream + 16, cursor + size)
    return load64(stream) + cursor if cursor + size <= load64(stream + 8) else 0


@inline
def _put(stream: int, value: int, size: int) -> None:
    to = _claim(stream, size)
    if to and size == 1:
        store_byte(to, value)
    elif to and size == 4:
        store32(to, value)
    elif to:
        store64(to, value)


@inline
def _put_bytes(stream: int, at: int, size: int) -> None:
    to = _claim(stream, size)
    if to:
        copy(to, at, size)


@inline
def _decimal(at: int, size: int, to: int, width: int) -> bool:
    sign = 255 if size > 0 and load_byte(at) > 127 else 0
    for index in range(size - width):
        if load_byte(at + index) != sign or (load_byte(at + index + 1) ^ sign) > 127:
            return False
    if to:
        for index in range(0, width, 8):
            store64(to + index, -1 if sign else 0)
        for index in range(min(size, width)):
            store_byte(to + index, load_byte(at + size - 1 - index))
    return True


@inline
def _record(program: int, row: int, streams: int, at: int, end: int, budget: int) -> int:
    """What is left of the budget of array items, or -1 if the record is damaged."""
    while at <= end:
        here = program + 32 * row
        code, row, argument = load64(here), load64(here + 8), load64(here + 24)
        stream = streams + 24 * load64(here + 16)
        if code == op.UNION:
            branch, at = _long(at, end)
            if not 0 <= branch < argument:
                break
            _put(stream, branch, 1)
            row = load64(here + 32 * branch + 40)
        elif code == op.BYTES:
            size, at = _long(at, end)
            if not 0 <= size <= end - at:
                break
            _put_bytes(stream + 24, at, size)
            _put(stream, load64(stream + 40), 4)
            at += size
        elif code == op.LONG:
            value, at = _long(at, end)
            _put(stream, value, 8)
        elif code == op.INT:
            value, at = _long(at, end)
            if not -(1 << 31) <= value < 1 << 31:
                break
            _put(stream, value, 4)
        elif code == op.FIXED:
            if argument > end - at:
                break
            _put_bytes(stream, at, argument)
            at += argument
        elif code == op.BOOLEAN:
            if at == end or load_byte(at) > 1:
                break
            _put(stream, load_byte(at), 1)
            at += 1
        elif code == op.DECIMAL or code == op.WIDE_DECIMAL:
            size, width = argument, 16 if code == op.DECIMAL else 32
            if size < 0:
                size, at = _long(at, end)
            if not 0 <= size <= end - at or not _decimal(at, size, _claim(stream, width), width):
                break
            at += size
        elif code == op.ITEMS:
            left = load64(stream + 32)
            if left == 0:
                left, at = _long(at, end)
                if not -budget <= left <= budget:
                    break
                if left < 0:
                    left, at = -left, _long(at, end)[1]
                budget -= left
                store64(stream + 40, load64(stream + 40) + left)
            if left:
                store64(stream + 32, left - 1)
            else:
                _put(stream, load64(stream + 40), 4)
                row = argument
        else:
            return budget if at == end or code == op.REST else -1
    return -1


def kernel(program: int, start: int, streams: int, data: int, size: int, offsets: int, count: int, budget: int) -> int:
    """Read `count` records, which lie between `offsets` or else each follow their length. Return how many were good."""
    end = data
    for index in range(count):
        if offsets:
            at, end = data + load32(offsets + 4 * index), data + load32(offsets + 4 * index + 4)
        elif end + 4 <= data + size:
            at = end + 4
            end = at + (load_byte(end) << 24 | load_byte(end + 1) << 16 | load_byte(end + 2) << 8 | load_byte(end + 3))
        else:
            return index
        if not data <= at <= end <= data + size:
            return index
        budget = _record(program, start, streams, at, end, budget)
        if budget < 0:
            return index
    return count if offsets or end == data + size else -1
