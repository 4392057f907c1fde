"""A column of text as values: of the table's type or, for a new column, of the type that the text shows."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from laketender.ingest.policy import DateOrder, IngestPolicy
from laketender.ingest.sources.piece import Typing
from laketender.ingest.sources.spellings import FLAGS, NULLS, moment, moment_reader, number_reader

_INSTANT = pa.timestamp("us", "UTC")
# A leading zero or plus, or very many digits, make a code, not a quantity.
_GROUPED = r"[1-9]\d{0,2}([.,' \x{a0}\x{202f}\x{2019}]\d{2,3})*[.,' \x{a0}\x{202f}\x{2019}]\d{3}"
_WHOLE = r"(0|[1-9]\d{0,17}|" + _GROUPED + ")?"
# Without a fraction, (1) or 12- is as likely a label as a bookkeeper's negative.
_QUANTITY = rf"^([-\x{{2212}}]?{_WHOLE}([.,]\d+)?([eE][-+]?\d{{1,3}})?|\({_WHOLE}[.,]\d+\)|{_WHOLE}[.,]\d+-)$"
_DAY = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[ -]\pL{3,9}[ -]\d\d(\d\d)?|\pL{3,9} \d\d?, \d{4})"
)


def without_blanks(texts: pa.Array) -> pa.Array:
    """Trimmed, and with each way of writing "no value" made null."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(NULLS)), None, texts)


def is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def parsed(texts: pa.Array, type_: pa.DataType, column: str, policy: IngestPolicy, typing: Typing) -> pa.Array:
    """Null where the text is no such value. `texts` is `without_blanks`."""
    is_plain = not (typing is Typing.LOCAL_TEXT or policy.decimal_mark) or pa.types.is_temporal(type_)
    if is_plain and (values := _cast(texts, type_)) is not None:
        return values
    distinct = texts.dictionary_encode()
    spelled = distinct.dictionary.to_pylist()
    read = _reader(spelled, type_, column, policy, typing)
    return pa.array([_fitted(read(text), type_) for text in spelled], type_).take(distinct.indices)


def inferred(texts: pa.Array, column: str, policy: IngestPolicy, typing: Typing) -> pa.Array:
    """The column stays text unless every value is of one other kind."""
    values = without_blanks(texts)
    for type_ in _likely_types(values.drop_null().unique(), typing):
        typed = parsed(values, type_, column, policy, typing)
        if typed.null_count == values.null_count:
            return typed
    return texts


def _likely_types(texts: pa.Array, typing: Typing) -> list[pa.DataType]:
    def all_are(pattern: str) -> bool:
        return all(pc.all(pc.match_substring_regex(some, pattern)).as_py() for some in (texts[:1], texts))

    if all_are(rf"^{_DAY}$"):
        return [pa.date32()]
    if all_are(rf"^{_DAY}($|[T ,]+\d\d?:\d\d)") and any(moment(texts[0].as_py(), order) for order in DateOrder):
        return [_INSTANT]
    if typing is Typing.JSON:
        return []
    if all_are("(?i)^(true|false)$"):
        return [pa.bool_()]
    if all_are(_QUANTITY):
        return [pa.int64()] if all_are(r"^[^.,eE]*$") else [pa.float64()]
    return []


def _cast(texts: pa.Array, type_: pa.DataType) -> pa.Array | None:
    """Arrow's own parsing is far faster, and is enough for text that a program wrote."""
    for through in (type_, pa.timestamp("us")) if pa.types.is_timestamp(type_) else (type_,):
        with suppress(pa.ArrowException):
            return texts.cast(through).cast(type_)
    return None


def _reader(
    texts: list[str], type_: pa.DataType, column: str, policy: IngestPolicy, typing: Typing
) -> Callable[[str], Any]:
    types = pa.types
    if types.is_boolean(type_):
        return lambda text: FLAGS.get(text.lower())
    if types.is_date(type_) or types.is_timestamp(type_):
        return moment_reader(texts, column, policy.date_order)
    if types.is_nested(type_):
        return _json
    if is_number(type_):
        return number_reader(texts, column, policy.decimal_mark, types.is_integer(type_), typing is Typing.LOCAL_TEXT)
    return lambda text: None if (one := _cast(pa.array([text]), type_)) is None else one[0].as_py()


def _json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        return value if isinstance(value, dict | list) else None
    return None


def _fitted(value: Any, type_: pa.DataType) -> Any:
    """None where the type would lose part of it."""
    if isinstance(value, datetime) and pa.types.is_date(type_):
        return value.date() if value.time() == datetime.min.time() else None
    if isinstance(value, Decimal) and pa.types.is_floating(type_):
        return float(value)
    if isinstance(value, Decimal) and pa.types.is_integer(type_):
        value = int(value) if value == value.to_integral_value() else None
    try:
        pa.scalar(value, type_)
    except (pa.ArrowException, OverflowError, TypeError, KeyError):
        return None
    return None if _loses_part(value, type_) else value


def _loses_part(value: Any, type_: pa.DataType) -> bool:
    """Arrow drops the fields that a struct lacks, and the fraction of a number, without a word."""
    if pa.types.is_struct(type_) and isinstance(value, dict):
        given = ((name, each) for name, each in value.items() if each is not None)
        return any(name not in type_.names or _loses_part(each, type_.field(name).type) for name, each in given)
    if pa.types.is_map(type_) and isinstance(value, dict):
        return any(_loses_part(each, type_.item_type) for each in value.values())
    if pa.types.is_list(type_) and isinstance(value, list):
        return any(_loses_part(each, type_.value_type) for each in value)
    return pa.types.is_integer(type_) and isinstance(value, float) and not value.is_integer()
