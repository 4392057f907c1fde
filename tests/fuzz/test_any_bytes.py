"""Any bytes give a result or one of our errors. The examples are the same on every run."""

import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fuzz import bounds
from tests.fuzz.seeds import seeds
from tests.fuzz.targets import TARGETS, accepts
from tests.support.random_avro import mutated

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
FINDINGS = sorted(Path(__file__).with_name("findings").iterdir())
EXTREMES = [b"", b"\0", b"\x7f\xff\xff\xff", b"\xff" * 4, b"\x80\0\0\0", b"\xfe" + b"\xff" * 8 + b"\1"]
EDITS = st.tuples(
    st.integers(0, 4095), st.sampled_from([0, 1, 4, 9]), st.sampled_from(EXTREMES) | st.binary(max_size=4)
)


def agreed(target, data):
    """First with every access checked, and then as machine code."""
    with bounds.checked_kernels():
        accepted = accepts(target, data)
    assert accepts(target, data) == accepted
    return accepted


@pytest.mark.parametrize("target", TARGETS)
def test_valid_files_are_accepted(target):
    assert all(agreed(target, seed) for seed in seeds(target))


@pytest.mark.parametrize("target", TARGETS)
def test_edited_files_and_arbitrary_bytes(target):
    @settings(SEEDED, max_examples=40)
    @given(st.sampled_from(seeds(target)), st.lists(EDITS, min_size=1, max_size=3), st.binary(max_size=64))
    def check(seed, edits, noise):
        data = bytearray(seed)
        for at, dropped, added in edits:
            at %= len(data) + 1
            data[at : at + dropped] = added
        agreed(target, bytes(data))
        agreed(target, noise)

    check()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_mutated_and_truncated_files(target, count):
    rng, outcomes = random.Random(count), set()
    for _ in range(count):
        seed = rng.choice(seeds(target))
        outcomes |= {accepts(target, mutated(rng, seed)), accepts(target, seed[: rng.randrange(len(seed))])}
    assert outcomes == {True, False}


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda path: path.name)
def test_what_the_fuzzer_found(finding):
    agreed(finding.name.partition("-")[0], finding.read_bytes())


def test_the_checked_kernels_notice_a_stray_read():
    data = np.zeros(8, np.uint8)
    with pytest.raises(bounds.StrayAccessError):
        bounds.run("cell_starts", data[:7], 8, np.zeros(1, np.int64), 1)
