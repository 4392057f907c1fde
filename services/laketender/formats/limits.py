"""How large and how deep stored things may be. Each limit is checked before memory is taken, and lies well above what
real tables hold. docs/limits.md lists them."""

from laketender.errors import RefusedError

_MIB, _GIB = 1 << 20, 1 << 30

MAX_SCHEMA_LEVELS = 100
MAX_SCHEMA_TYPES = 200_000
"""References let a short text stand for a huge tree, so the tree's size has a limit of its own."""
MAX_FIXED_BYTES = 16 * _MIB
MAX_UNION_BRANCHES = 256
"""The kernels keep a branch's number in a byte."""

MAX_AVRO_BLOCK_BYTES = 2 * _GIB - _MIB
"""Arrow's offsets have 32 bits, as have the sizes of the Java arrays in which Hudi builds a block."""
MAX_EMPTY_ITEMS = 1 << 16
"""Array items beyond one for each byte of a block. Only nulls and empty records take no bytes."""
MAX_DECODED_BYTES = 16 * _GIB
MAX_GROWTH = 1024
FREE_DECODED_BYTES = 64 * _MIB
"""A null takes one byte in Avro and its type's whole width in Arrow. Beyond this size, `MAX_GROWTH` bounds that."""
MAX_POSITIONS_PER_BYTE = 64
"""Runs let a few bytes stand for billions of positions. Compressed records are rarely under a bit each."""

MAX_HFILE_BLOCK_BYTES = _GIB
MAX_HFILE_INFO_BYTES = 16 * _MIB
MAX_HFILE_LEVELS = 16

MAX_FOOTER_BYTES = 256 * _MIB
MAX_PAGE_BYTES = 2 * _GIB
"""What a page header can state. A page may also not claim more than deflate can pack into its stored bytes."""
MAX_THRIFT_LEVELS = 32
MAX_THRIFT_VALUES = 10_000_000

MAX_BLOOM_HASHES = 2048
MAX_BLOOM_ROWS = 1 << 16
MAX_BLOOM_BYTES = 128 * _MIB
"""A filter grows no further, so that its base64 fits a footer."""

MAX_TIMELINE_FILE_BYTES = 2 * _GIB
MAX_TIMELINE_LEVELS = 32
MAX_PROPERTIES_BYTES = 16 * _MIB
MAX_CONTINUED_LINES = 100
"""Lines of a properties file that end in a backslash. Hudi writes none, and each costs a pass over its value."""


def require_within(amount: float, most: int, what: str, unit: str = "bytes") -> None:
    """Over a limit, a file is refused and not called damaged: it may be sound, and recovery must leave it alone."""
    if amount > most:
        raise RefusedError(
            f"{what} takes {int(amount):,} {unit}, and Laketender's limit is {most:,}. "
            "If Hudi reads the table, keep running its services there; otherwise restore the file from a copy.",
            "size limit",
        )
