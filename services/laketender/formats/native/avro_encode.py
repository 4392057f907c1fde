"""The interpreter that writes Avro records from streams. Its caller sizes the output for the worst case."""

from laketender.formats.native import opcodes as op
from laketender.formats.native.memory import copy, inline, load32, load64, load_byte, store64, store_byte


@inline
def _long(to: int, value: int) -> int:
    raw = (value << 1) ^ (value >> 63)
    while raw & ~127:
        store_byte(to, raw | 128)
        raw = (raw >> 7) & 0x01FFFFFFFFFFFFFF
        to += 1
    store_byte(to, raw)
    return to + 1


@inline
def _take(stream: int, size: int) -> int:
    cursor = load64(stream + 16)
    store64(stream + 16, cursor + size)
    return int(load64(stream) + cursor)


@inline
def _decimal(to: int, at: int, width: int, size: int) -> int:
    """The position after the value, or 0 if it does not fit its fixed."""
    sign, needed = 255 if load_byte(at + width - 1) > 127 else 0, width
    while needed > 1 and load_byte(at + needed - 1) == sign and (load_byte(at + needed - 2) ^ sign) < 128:
        needed -= 1
    if size < 0:
        size, to = needed, _long(to, needed)
    if size < needed:
        return 0
    for index in range(size):
        store_byte(to + size - 1 - index, load_byte(at + index) if index < width else sign)
    return to + size


@inline
def _record(program: int, row: int, streams: int, to: int) -> int:
    while to:
        here = program + 32 * row
        code, row, argument = load64(here), load64(here + 8), load64(here + 24)
        stream = streams + 24 * load64(here + 16)
        if code == op.CONSTANT:
            to = _long(to, argument)
        elif code == op.BYTES:
            at = _take(stream, 4)
            size = load32(at + 4) - load32(at)
            to = _long(to, size)
            copy(to, load64(stream + 24) + load32(at), size)
            to += size
        elif code == op.UNION:
            branch = load_byte(_take(stream, 1))
            to, row = _long(to, branch), load64(here + 32 * branch + 40)
        elif code == op.LONG:
            to = _long(to, load64(_take(stream, 8)))
        elif code == op.INT:
            to = _long(to, load32(_take(stream, 4)))
        elif code == op.FIXED:
            copy(to, _take(stream, argument), argument)
            to += argument
        elif code == op.DECIMAL or code == op.WIDE_DECIMAL:
            width = 16 if code == op.DECIMAL else 32
            to = _decimal(to, _take(stream, width), width, argument)
        elif code == op.ITEMS:
            # One more than the items left, so that 0 means that no array is open.
            left = load64(stream + 32)
            if left == 0:
                at = _take(stream, 4)
                left = load32(at + 4) - load32(at) + 1
                if left > 1:
                    to = _long(to, left - 1)
            store64(stream + 32, left - 1)
            if left == 1:
                to, row = _long(to, 0), argument
        else:
            break
    return to


def kernel(program: int, start: int, streams: int, out: int, ends: int, count: int, framed: int) -> int:
    """Write `count` records, each after its length if `framed`, and note their `ends`. Return how many were good."""
    to = out
    for index in range(count):
        begin = to + 4 * framed
        to = _record(program, start, streams, begin)
        if not to:
            return index
        for byte in range(4 * framed):
            store_byte(begin - 1 - byte, (to - begin) >> (8 * byte))
        store64(ends + 8 * index, to - out)
    return count
