"""Where each cell of an HFile's data blocks starts. The result is their count, or -1 unless they fill the bytes."""

from laketender.formats.native.memory import load_byte, store64


def kernel(data: int, size: int, starts: int, capacity: int) -> int:
    at = count = 0
    while at + 8 <= size and count < capacity:
        store64(starts + 8 * count, at)
        count += 1
        key_size = value_size = 0
        for index in range(4):
            key_size = key_size << 8 | load_byte(data + at + index)
            value_size = value_size << 8 | load_byte(data + at + 4 + index)
        at += 9 + key_size + value_size
    return count if at == size else -1
