"""Counts the whole records, each after its 32-bit length, at the start of some bytes."""

from laketender.formats.native.memory import load_byte, store64


def kernel(data: int, size: int, used: int) -> int:
    at, count = data, 0
    while at + 4 <= data + size:
        end = at + 4 + (load_byte(at) << 24 | load_byte(at + 1) << 16 | load_byte(at + 2) << 8 | load_byte(at + 3))
        if end > data + size:
            break
        at, count = end, count + 1
    store64(used, at - data)
    return count
