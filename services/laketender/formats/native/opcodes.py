"""What the Avro kernels and the programs that they run agree on.

A program is rows of (opcode, next row, stream, argument). A stream is a row of (address, capacity, cursor), in bytes.
Values lie densely in their streams: a null, or a branch not taken, adds nothing to the streams below it.
"""

END = 0
INT = 1
LONG = 2
BOOLEAN = 3
FIXED = 4
"""The argument is the size."""
BYTES = 5
"""The stream holds 32-bit offsets, and the one after it the bytes."""
DECIMAL = 6
"""The argument is the size of a fixed, or -1 for bytes. The stream holds 16 bytes a value."""
WIDE_DECIMAL = 7
"""The same, with 32 bytes a value."""
UNION = 8
"""The stream holds a byte for each branch taken. The argument counts the rows after this one that name their starts."""
ITEMS = 9
"""Go on to one item of an array or a map, or to the argument's row after the last. The stream holds 32-bit offsets;
the row of the stream after it holds the items left in its capacity and the items so far in its cursor."""
CONSTANT = 10
"""Write the argument as a long."""
REST = 11
"""End a record without reading the rest of it."""
