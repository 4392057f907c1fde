"""Sets each key's bits in a bloom filter's row or, given `found`, marks there the keys whose bits are all set.

The hash is Murmur2, each round seeded with the one before. Hudi's differs from the published one in the last
bytes, which it takes with their signs and in reverse order.
"""

from laketender.formats.native.memory import load32, load64, load_byte, store32, store_byte

_MIX = 0x5BD1E995
_LOW = 0xFFFFFFFF


def kernel(data: int, offsets: int, count: int, bits: int, size: int, hashes: int, words: int, found: int) -> int:
    """`words` is scratch space as long as the longest key."""
    for key in range(count):
        start = data + load64(offsets + 8 * key)
        length = data + load64(offsets + 8 * key + 8) - start
        for index in range(length >> 2):
            word = load32(start + 4 * index) * _MIX & _LOW
            store32(words + 4 * index, (word ^ word >> 24) * _MIX)
        tail = 0
        for index in range(length & 3):
            tail ^= ((load_byte(start + length - 1 - index) ^ 128) - 128) << 8 * index
        value, present = 0, 1
        for _ in range(hashes):
            value ^= length
            for index in range(length >> 2):
                value = value * _MIX ^ load32(words + 4 * index)
            if length & 3:
                value = (value ^ tail) * _MIX
            value &= _LOW
            value = (value ^ value >> 13) * _MIX & _LOW
            value ^= value >> 15
            # Java's remainder keeps the sign, which Hudi then drops.
            bit = min(value, _LOW + 1 - value) % size
            byte = load_byte(bits + (bit >> 3))
            if not found:
                store_byte(bits + (bit >> 3), byte | 1 << (bit & 7))
            elif not byte >> (bit & 7) & 1:
                present = 0
                break
        if found and present:
            store_byte(found + key, 1)
    return count
