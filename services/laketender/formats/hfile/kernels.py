"""The two loops over cells that numpy cannot express. Importing this module costs numba's start-up."""

import numba
import numpy as np
from numpy.typing import NDArray

Octets = NDArray[np.uint8]
Offsets = NDArray[np.int64]


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def cell_starts(data: Octets, starts: Offsets) -> int:
    """Fill `starts` and return their count, or -1 if the cells do not end with the data."""
    at = count = 0
    while at + 8 <= len(data) and count < len(starts):
        starts[count] = at
        count += 1
        key_size = value_size = 0
        for index in range(4):
            key_size = key_size << 8 | int(data[at + index])
            value_size = value_size << 8 | int(data[at + 4 + index])
        at += 9 + key_size + value_size
    return count if at == len(data) else -1


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def search(offsets: Offsets, data: Octets, probe_offsets: Offsets, probe_data: Octets, found: Offsets) -> None:
    """Put in `found` each probe's row among sorted keys, or -1."""
    for probe in range(len(found)):
        start = probe_offsets[probe]
        length = probe_offsets[probe + 1] - start
        low, high = 0, len(offsets) - 1
        found[probe] = -1
        while low < high:
            middle = (low + high) >> 1
            other = offsets[middle]
            other_length = offsets[middle + 1] - other
            order = other_length - length
            for index in range(min(length, other_length)):
                if data[other + index] != probe_data[start + index]:
                    order = 1 if data[other + index] > probe_data[start + index] else -1
                    break
            if order == 0:
                found[probe] = middle
                break
            if order < 0:
                low = middle + 1
            else:
                high = middle
