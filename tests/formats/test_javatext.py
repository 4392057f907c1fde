import random
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from laketender.errors import UsageError
from laketender.formats.javatext import java_hash, java_text


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (
            pa.array([1e10, 1e7, 9999999.0, 0.001, 1.5e-4, None]),
            ["1.0E10", "1.0E7", "9999999.0", "0.001", "1.5E-4", None],
        ),
        (pa.array([0.0, -0.0, float("nan"), float("-inf"), 5e-324]), ["0.0", "-0.0", "NaN", "-Infinity", "4.9E-324"]),
        (pa.array([0.1, 1.1e10], pa.float32()), ["0.1", "1.1E10"]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.chunked_array([[-1], [2]]), ["-1", "2"]),
        (pa.array([Decimal("1.50"), Decimal("-0.05")]), ["1.50", "-0.05"]),
        (pa.array([Decimal("1E-8"), Decimal("0E-8"), Decimal("1.2E-7")]), ["1E-8", "0E-8", "1.2E-7"]),
        (pa.array([date(2024, 2, 29)]), ["2024-02-29"]),
        (pa.array([1_500_000], pa.timestamp("us", "UTC")), ["1500000"]),
        (pa.array(["b", None, "b"]).dictionary_encode(), ["b", None, "b"]),
    ],
)
def test_values_print_as_in_java(values, texts):
    assert java_text(values).to_pylist() == texts


def test_bytes_have_no_text():
    with pytest.raises(UsageError, match="binary"):
        java_text(pa.array([b"a"]))


def test_hashes_are_javas():
    def reference(text):
        units, code = text.encode("utf-16-be"), 0
        for at in range(0, len(units), 2):
            code = (31 * code + int.from_bytes(units[at : at + 2]) + 2**31) % 2**32 - 2**31
        return code

    assert java_hash(pa.array(["", "hello", "polygenelubricants", None])).tolist() == [0, 99162322, -(2**31), 0]
    rng = random.Random(0)
    texts = ["".join(rng.choices("az\0é߿語\uffff😀\U0010ffff", k=rng.randrange(30))) for _ in range(300)]
    assert java_hash(pa.array(texts)[5:]).tolist() == [reference(text) for text in texts[5:]]
