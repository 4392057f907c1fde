"""Hudi's 64-bit hash, by which it names implicit locks and the keys of indexes."""

import xxhash

# Java widens the 32-bit seed with its sign.
_SEED = 0xFFFFFFFFDABADABA


def hash64(text: str) -> bytes:
    return xxhash.xxh64_digest(text.encode(), _SEED)
