import pytest

from laketender.outcome import Done
from laketender.table.instant import Action
from tests.support.service_cases import CASES, made_for


@pytest.mark.parametrize("version", [6, 9])
def test_a_listing_still_reads_what_was_archived_after_it(tmp_path, version):
    built = made_for("archival", tmp_path, version)

    def contents(timeline):
        plans = map(timeline.compaction_plan, timeline.completed(Action.COMPACTION))
        commits = map(timeline.commit_metadata, timeline.commits)
        return list(plans), [
            (one.operation, one.extra, {(s.path, s.bytes_written) for s in one.stats}) for one in commits
        ]

    expected, stale = contents(built.open().timeline()), built.open().timeline()
    assert isinstance(CASES["archival"].service(built.table), Done)
    assert len(built.table.timeline().completed(Action.COMPACTION)) < len(expected[0])
    assert contents(stale) == expected
