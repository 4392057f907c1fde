"""Arrow's values as JSON can hold them, and as text."""

import base64
import json
import math
from collections.abc import Iterable, Iterator
from datetime import date, time
from decimal import Decimal
from typing import Any

import pyarrow as pa


def plain_records(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    return (plain_value(row) for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))


def plain_value(value: Any) -> Any:
    """As JSON can hold it. A decimal becomes text, so that it keeps every digit."""
    match value:
        case dict():
            return {str(key): plain_value(item) for key, item in value.items()}
        case list():
            return [plain_value(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | str() | int() | float():
            return value
        case Decimal():
            return f"{value:f}"
    return str(value)


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
