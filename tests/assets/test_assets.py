import time

import pytest

from tests.support.pipelines import assert_rows_hold, compactions, failure, shown


@pytest.mark.slow
def test_every_service_does_its_work_through_its_asset(lake):
    table = lake.table(
        updates=2,
        built={"indexes": ("files", "record_index")},
        cleaning={"retain_commits": 1},
        archival={"keep_min": 2, "keep_max": 3},
        clustering={"enabled": True},
    )
    table.leave_pending([0], heartbeat_age=600)

    def done(stage):
        figures = shown(lake.run(stage))
        assert figures["outcome"] == "done", figures["message"]

    for stage in ("recovery", "compaction_plan", "compaction"):
        done(stage)
    table.insert(range(8, 12))
    done("clustering")
    table.upsert([0])
    for stage in ("cleaning", "metadata_compaction", "archival"):
        done(stage)

    assert_rows_hold(table)
    (check,) = lake.run("verify").get_asset_check_evaluations()
    assert (check.check_name, check.passed, check.partition) == ("verify", True, "orders")

    table.table.storage.delete(table.table.view().current_slices[0].base.path)
    (check,) = lake.run("verify").get_asset_check_evaluations()
    assert (check.passed, check.metadata["outcome"].value) == (False, "failed")


def test_a_backfill_honours_pauses_and_switches(lake):
    tables = [
        lake.table("paused"),
        lake.table("observed", observe_only=True),
        lake.table("planned elsewhere", writer_plans_compaction=True),
    ]
    lake.store.pause("paused", "compaction", "migration", time.time() + 3600)

    paused = lake.run("compaction_plan", "paused")
    assert (shown(paused)["blocker"], "migration" in shown(paused)["message"]) == ("pause", True)
    assert [check.passed for check in paused.get_asset_check_evaluations()] == [False]
    assert "not enabled" in shown(lake.run("compaction_plan", "observed"))["message"]
    assert "writer plans" in shown(lake.run("compaction_plan", "planned elsewhere"))["message"]
    assert list(map(compactions, tables)) == [[], [], []]
    assert lake.due("log_to_base_ratio") == []

    lake.store.resume("paused")
    assert lake.due("log_to_base_ratio") == ["paused"]


def test_a_clean_warns_of_a_consumer_that_it_gains_on(lake):
    lake.table(updates=2, cleaning={"retain_commits": 2})
    lake.store.move_checkpoint("orders", "billing", "0")

    assert "'billing' is 3 commits behind" in shown(lake.run("cleaning"))["message"]


def test_a_partition_key_is_never_taken_for_a_path(lake):
    table = lake.table()

    assert "No such table is listed" in failure(lake.run("compaction_plan", str(table.path)))
    assert compactions(table) == []
