import pytest

from tests.support.awkward import FOLDER, NAME, REGIONS, awkward
from tests.support.pipelines import assert_rows_hold, shown
from tests.support.tables import build


@pytest.mark.slow
def test_every_asset(lake):
    table = build(lake.folder / FOLDER, partitions=REGIONS, indexes=("files", "record_index"))
    settings = {"cleaning": {"retain_commits": 1}, "archival": {"keep_min": 2, "keep_max": 3}}
    lake.configure(NAME, path=str(table.path), clustering={"enabled": True}, **settings)

    def done(*stages):
        for stage in stages:
            figures = shown(lake.run(stage, NAME))
            assert figures["outcome"] == "done", figures["message"]

    table.write(awkward([0, 1], 1), "bulk-insert")
    table.write(awkward([0, 1], 2))
    table.leave_pending([0], heartbeat_age=600)
    done("recovery", "compaction_plan", "compaction")
    table.write(awkward([2, 3], 3), "bulk-insert")
    done("clustering")
    table.write(awkward([0], 4))
    done("cleaning", "metadata_compaction", "archival")
    assert_rows_hold(table)
    (check,) = lake.run("verify", NAME).get_asset_check_evaluations()
    assert (check.passed, check.partition) == (True, NAME)
