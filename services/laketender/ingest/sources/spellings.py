"""Numbers, dates and flags as people spell them. A spelling is settled for a whole column, and never guessed."""

import re
import warnings
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from dateutil import parser as dates

from laketender.errors import UsageError
from laketender.ingest.policy import DateOrder, DecimalMark

NULLS = ("", "null", "none", "na", "n/a", "#n/a", "\\n", "-")
"""In lower case. In a column of text, only the first."""
FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)

_GROUPING_SPACE = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_BOOKKEEPERS_MINUS = re.compile(r"\((.+)\)|(.+)-")
_WITH_POINT = r"[-+]?(?=[.]?\d)(?:[1-9]\d?\d?(?:[,]\d\d\d?)*[,]\d\d\d|\d*)(?:[.]\d*)?(?:[eE][-+]?\d\d?\d?)?"
_NUMBERS = {
    DecimalMark.POINT: re.compile(_WITH_POINT),
    DecimalMark.COMMA: re.compile(_WITH_POINT.translate(str.maketrans(".,", ",."))),
}
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(?:\d{4}|\d{2})(?!\d)")
_UNLIKE_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001


def number_reader(
    texts: Sequence[str], column: str, stated: DecimalMark | None, whole: bool, local: bool
) -> Callable[[str], Decimal | None]:
    """`whole` says that the column holds integers, and `local` that the file may well use the decimal comma."""
    mark = stated or _decimal_mark(texts, column, whole, local)
    return lambda text: _number(text, mark)


def _number(text: str, mark: DecimalMark) -> Decimal | None:
    text = _GROUPING_SPACE.sub("", text.replace("\u2212", "-"))
    if negative := _BOOKKEEPERS_MINUS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if not _NUMBERS[mark].fullmatch(text):
        return None
    return Decimal(text.replace(",", "") if mark is DecimalMark.POINT else text.replace(".", "").replace(",", "."))


def _decimal_mark(texts: Sequence[str], column: str, whole: bool, local: bool) -> DecimalMark:
    readings = [(text, _number(text, DecimalMark.POINT), _number(text, DecimalMark.COMMA)) for text in texts]
    points = sum(point is not None and comma is None for _, point, comma in readings)
    commas = sum(comma is not None and point is None for _, point, comma in readings)
    if points or commas:
        return DecimalMark.POINT if points >= commas else DecimalMark.COMMA
    for text in (text for text, point, comma in readings if point != comma and (local or "," in text)):
        if whole:
            return DecimalMark.POINT if "," in text else DecimalMark.COMMA
        raise UsageError(
            f"In the column {column}, {text} may be a fraction or a number of thousands. "
            "Say which with `decimal_mark` or --decimal-mark: point or comma."
        )
    return DecimalMark.POINT


def moment_reader(texts: Sequence[str], column: str, stated: DateOrder | None) -> Callable[[str], datetime | None]:
    order = stated or _date_order(texts, column)
    return lambda text: moment(text, order)


def moment(text: str, order: DateOrder) -> datetime | None:
    """In UTC, where the text names no zone. None unless it gives the year, the month and the day."""
    day_first, numbers = False, _DAY_AND_MONTH.match(text)
    if numbers:
        day_first = order is DateOrder.DAY_FIRST
        if int(numbers[3 if day_first else 1]) > 12:
            return None
    elif text.isdigit() and len(text) != len("20240131"):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", dates.UnknownTimezoneWarning)
            one, other = (dates.parse(text, default=default, dayfirst=day_first) for default in _UNLIKE_DEFAULTS)
        return None if one != other else one.astimezone(UTC) if one.tzinfo else one.replace(tzinfo=UTC)
    except (ValueError, ArithmeticError, dates.UnknownTimezoneWarning):
        return None


def _date_order(texts: Sequence[str], column: str) -> DateOrder:
    found = [(match[0], int(match[1]), match[2], int(match[3])) for match in map(_DAY_AND_MONTH.match, texts) if match]
    days = any(first > 12 >= second or between == "." for _, first, between, second in found)
    months = any(second > 12 >= first for _, first, _, second in found)
    unclear = [text for text, first, _, second in found if first != second and max(first, second) <= 12]
    if days == months and unclear:
        raise UsageError(
            f"In the column {column}, {unclear[0]} may have the day or the month first. "
            "Say which with `date_order` or --date-order: day-first or month-first."
        )
    return DateOrder.DAY_FIRST if days else DateOrder.MONTH_FIRST
