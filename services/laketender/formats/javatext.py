"""Values as Java prints them, which is how Hudi makes keys, and Java's hash of a string."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from laketender.errors import UsageError
from laketender.formats.native.loader import run


def java_text(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Nulls stay null. Dates are ISO text; timestamps and times are their numbers, in their own unit."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    type_, types = values.type, pa.types
    if types.is_dictionary(type_):
        return java_text(values.dictionary).take(values.indices)
    if types.is_floating(type_):
        distinct = values.dictionary_encode()
        texts = [_float_text(number) for number in distinct.dictionary.to_numpy()]
        return pa.array(texts, pa.string()).take(distinct.indices)
    if types.is_timestamp(type_) or types.is_time(type_):
        values = values.view(pa.int64() if type_.bit_width == 64 else pa.int32())
    elif types.is_nested(type_) or "binary" in str(type_):
        raise UsageError(f"A value of the type {type_} has no text that Hudi could use as a key.")
    text = values.cast(pa.string())
    return pc.replace_substring(text, ".E", "E") if types.is_decimal(type_) else text


def named_key(names: Sequence[str], parts: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """Record keys of the form `a:1,b:2`."""
    texts = [java_text(part).fill_null("__null__") for part in parts]
    named = [
        pc.binary_join_element_wise(name, pc.if_else(pc.equal(text, ""), "__empty__", text), ":")
        for name, text in zip(names, texts, strict=True)
    ]
    return pc.binary_join_element_wise(*named, ",")


def java_hash(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """`String.hashCode` of each, as 32-bit integers. A null gives 0."""
    texts = texts.cast(pa.large_string()).fill_null("")
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    hashes = np.empty(len(texts), np.int32)
    if len(texts):
        _, offsets, data = texts.buffers()
        run("text", data.address if data else 0, offsets.address + 8 * texts.offset, len(texts), hashes)
    return hashes


def _float_text(number: np.floating) -> str:
    """The shortest digits that give the number back. Before Java 19, a few numbers print with more."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return np.format_float_positional(number, trim="0")
    digits, exponent = np.format_float_scientific(number, min_digits=1).split("e")
    return f"{digits}E{int(exponent)}"
