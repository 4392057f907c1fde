"""Each case is diagnosed through the command line, and the command that the doctor prints is then run as printed."""

import shlex
import time

import pytest

from laketender.cleaning.policy import CleanPolicy
from laketender.cleaning.service import clean
from laketender.compaction.service import compact, schedule
from laketender.config.loading import find_config
from laketender.doctor.findings import Finding, Severity, chains
from laketender.outcome import Done, Failed
from laketender.query.snapshot import snapshot
from laketender.settings import Run
from laketender.state.store import StateStore
from tests.support.command_line import configure, run
from tests.support.forged_logs import set_properties
from tests.support.history import stored
from tests.support.sketches import Sketch
from tests.support.tables import build, plain
from tests.support.wrecks import age, uncommit

pytestmark = pytest.mark.usefixtures("here")
BY_HAND = Run(by_hand=True, threads=1)
NAME = "it's $orders"


def listed(*settings, lock="none"):
    configure(f'tables:\n  "{NAME}":\n    path: t\n    lock: {lock}\n' + "".join(f"    {one}\n" for one in settings))


def findings():
    return run("doctor", NAME, "--json").json["findings"]


def paths(finding):
    """Each way from the root cause to a last effect, by kind."""
    below = [path for effect in finding["effects"] for path in paths(effect)]
    return [f"{finding['kind']} > {path}" for path in below] or [finding["kind"]]


def only(kind):
    (finding,) = (one for one in findings() if one["kind"] == kind)
    return finding


def mend(finding):
    program, *words = shlex.split(finding["command"])
    assert program == "laketender"
    assert run(*words, "--json").json["outcome"] == "done"


def follow_the_doctor():
    """The commands that it took until nothing was left to say."""
    commands = []
    while found := findings():
        mend(found[0])
        commands.append(shlex.split(found[0]["command"])[1])
        assert len(commands) < 10, commands
    return commands


@pytest.fixture
def t(here):
    built = build(here / "t")
    built.insert(range(4))
    built.upsert([0, 1])
    listed()
    return built


def test_a_healthy_table_has_no_findings_even_while_it_is_written(t):
    t.leave_pending([2])
    assert run("doctor", NAME).out == f"{NAME}: healthy.\n"


def test_a_killed_compactor_is_the_root_of_the_whole_chain(here):
    t = build(here / "t", version=6, indexes=("files",), partitions=())
    t.insert(range(4))
    t.upsert([0])
    plan = compact(t.table, run=BY_HAND).instant
    uncommit(t.path, plan)
    for _ in range(8):
        t.upsert([1])
    listed(
        "compaction: {delta_commits: 2}",
        "cleaning: {retain_commits: 1}",
        "archival: {keep_min: 3, keep_max: 4}",
        "metadata_compaction: {delta_commits: 2}",
    )
    before = stored(t.path)

    (root,) = findings()

    assert stored(t.path) == before
    assert plan in root["evidence"] and root["severity"] == "warning"
    assert {"dead_plan > due > logs_growing", "dead_plan > blocked > metadata_lag"} <= {
        path.removesuffix(" > cleaner_waits") for path in paths(root)
    }
    assert any(path.endswith("blocked > long_timeline") for path in paths(root))
    assert follow_the_doctor()[0] == "recover"
    assert plain(snapshot(t.open()).read_all()) == t.expected() and len(t.table.timeline().commits) <= 5


def test_a_stale_lock_is_shown_with_its_age(t):
    listed(lock="filesystem")
    (t.path / ".hoodie/lock").touch()
    assert findings() == []
    age(t.path / ".hoodie/lock", seconds=7200)
    assert "2 h ago" in only("stale_lock")["evidence"]


def test_a_lock_that_cannot_work_here_is_named(t):
    listed(lock="storage")
    assert "outside S3" in only("unusable_lock")["evidence"]


def test_a_late_plan_is_traced_to_a_pause(t):
    plan = schedule(t.table, run=BY_HAND).instant
    age(*t.path.glob(f".hoodie/timeline/{plan}.*"), seconds=4 * 86_400)
    listed("timezone: UTC")
    late = only("unexecuted_plan")
    assert "4 days ago" in late["evidence"] and late["command"].endswith("--execute-only")
    run("pause", NAME, "compaction", "--reason", "just for today", "--until", "30d")
    assert paths(only("paused")) == ["paused > unexecuted_plan > due"]
    run("resume", NAME)
    run("pause", NAME, "--reason", "all of them", "--until", "1h")
    assert paths(only("paused")) == ["paused > unexecuted_plan > due"]
    assert follow_the_doctor() == ["resume", "compact"]


def test_scheduling_beside_an_old_writer_is_left_to_that_writer(here):
    t = build(here / "t", version=6)
    t.insert(range(4))
    t.upsert([0])
    write = t.leave_pending([1])
    listed("compaction: {delta_commits: 1}", lock="filesystem")
    assert "writer_plans_compaction" in only("unsafe_config")["evidence"]
    assert write in only("running")["evidence"] and paths(only("running")) == ["running > blocked"]


def test_a_writer_that_should_plan_and_does_not_is_named(t):
    listed("compaction: {log_to_base_ratio: 0.0001}", "writer_plans_compaction: true", lock="filesystem")
    assert paths(only("writer_not_planning")) == ["writer_not_planning > logs_growing"]


def test_a_failed_run_and_one_over_its_memory_are_reported(t):
    with StateStore(find_config().state_url) as state:
        state.record_run(NAME, "cleaning", Failed("Cannot list east: SlowDown."), time.time())
        state.record_run(NAME, "compaction", Done("ok", None, {"peak_memory_bytes": 3 << 30}), time.time())
    assert "SlowDown" in only("last_run_failed")["evidence"]
    assert "3.0 GiB" in only("over_memory")["evidence"]


def test_an_unknown_merger_is_the_one_root(t):
    set_properties(t, {"hoodie.record.merge.mode": "CUSTOM", "hoodie.record.merge.strategy.id": "my-merger"})
    listed("compaction: {delta_commits: 1}")
    (root,) = findings()
    assert paths(root) == ["not_served > blocked"] and "my-merger" in root["evidence"]


def test_a_torn_log_is_found_before_compaction_meets_it(t):
    log = next(t.path.glob("east/.*.log.*"))
    log.write_bytes(log.read_bytes()[:-20])
    assert log.name in only("damaged_data")["evidence"]


def test_a_plan_whose_input_is_gone_cannot_run(t):
    schedule(t.table, run=BY_HAND)
    log = next(t.path.glob("east/.*.log.*"))
    log.unlink()
    assert log.name in only("failing")["evidence"]


def test_a_cleaner_that_does_nothing_waits_for_compaction(t):
    for _ in range(3):
        t.upsert([0])
    listed("cleaning: {retain_commits: 1}")
    (root,) = findings()
    assert paths(root) == ["due > logs_growing > cleaner_waits"]
    mend(root)


def test_files_that_archival_outran_are_swept(here):
    sketch = Sketch(here / "t", cow=True)
    sketch.writes(3, "idle/a")
    sketch.writes(5, "busy/b")
    kept = {file: file.read_bytes() for file in sketch.path.glob("idle/*.parquet")}
    clean(sketch.table, CleanPolicy(retain_commits=2), BY_HAND)
    for file, content in kept.items():
        file.write_bytes(content)
    listed("cleaning: {retain_commits: 2}")
    mend(only("missed_files"))
    assert len(sketch.bases("idle/a")) == 1
    listed("cleaning: {retain_commits: 100}")
    assert "retains 100 commits" in only("clashing_retention")["evidence"]


def test_a_big_first_clean_is_previewed(here):
    Sketch(here / "t", cow=True).writes(8, "p/a", "q/b")
    listed("cleaning: {retain_commits: 1, max_files: 4}")
    assert "12 files" in only("due")["evidence"] and "3 plans" in only("due")["evidence"]


def test_a_savepoint_that_holds_archival_is_named_with_what_it_pins(here):
    sketch = Sketch(here / "t", cow=True)
    sketch.write("p/a")
    saved = sketch.savepoint()
    sketch.writes(10, "p/a")
    listed("cleaning: {retain_commits: 1}", "archival: {keep_min: 3, keep_max: 4}")
    assert (
        paths(only("savepoint")) == ["savepoint > blocked > long_timeline"] and saved in only("savepoint")["evidence"]
    )
    assert follow_the_doctor()[0] == "savepoint"
    assert (len(sketch.bases("p/a")), len(sketch.times())) == (2, 3)


def test_an_abandoned_write_is_caught_before_the_writer_fails(here):
    t = build(here / "t", version=6, indexes=("files",), partitions=())
    t.insert(range(2))
    write = t.leave_pending([0], heartbeat_age=None)
    for _ in range(3):
        t.upsert([1])
    age(*t.path.glob(f".hoodie/{write}.*"), t.path / ".hoodie/.temp", seconds=3600)
    listed("metadata_compaction: {delta_commits: 4}", "hoodie.metadata.max.deltacommits.when_pending: 8")
    root = findings()[0]
    assert (paths(root), root["severity"]) == (["silent_instant > blocked > metadata_lag"], "critical")
    assert root["command"].endswith("recover 'it'\"'\"'s $orders' --take-over")
    assert follow_the_doctor()[:2] == ["recover", "compact-metadata"]


def test_a_long_metadata_timeline_names_the_instant_that_limits_it(here):
    t = build(here / "t", indexes=("files",), partitions=())
    first = t.insert([0])
    for _ in range(7):
        t.upsert([0])
    listed("archival: {keep_min: 1, keep_max: 2}")
    assert any(path.endswith("long_timeline > long_metadata_timeline") for one in findings() for path in paths(one))
    assert f"past the data table's deltacommit {first}" in " ".join(run("doctor", NAME).out.split())


def test_an_empty_plan_file_is_repaired(t):
    plan = schedule(t.table, run=BY_HAND).instant
    next(t.path.glob(f".hoodie/timeline/{plan}.*")).write_bytes(b"")
    age(*t.path.glob(f".hoodie/timeline/{plan}.*"), seconds=300)
    (root,) = findings()
    assert root["kind"] == "damaged_instant" and root["effects"]
    mend(root)
    assert findings() == []


def test_a_clustering_plan_that_no_one_executes_is_flagged(here):
    sketch = Sketch(here / "t", cow=True)
    sketch.write("p/a")
    plan = sketch.plan_clustering("p/a", "p/b")
    age(*sketch.path.glob(f".hoodie/timeline/{plan}.*"), seconds=7200)
    listed("timezone: UTC")
    assert "a write to one of them fails" in only("unexecuted_plan")["evidence"]


def test_a_zone_that_the_evidence_contradicts_is_flagged(t):
    age(t.path / ".hoodie/timeline", seconds=5.5 * 3600)
    assert "+5.5 h" in only("unclear_timezone")["evidence"]
    assert run("doctor t --timezone UTC --json").json["healthy"]
    assert run("doctor t --timezone=-03:00 --json").json["findings"][0]["kind"] == "future_instant"


def test_a_writer_with_a_lock_of_its_own_is_unsafe(t):
    listed("writer_properties: {hoodie.write.lock.provider: InProcessLockProvider}", lock="filesystem")
    assert "InProcessLockProvider" in only("unsafe_writer")["evidence"]


def test_the_command_carries_the_options_that_the_doctor_was_given(t, here):
    (here / "laketender.yaml").unlink()
    t.leave_pending([2], heartbeat_age=600)
    assert "add --lock" in run("doctor t").out
    (root,) = run("doctor t --lock none --json").json["findings"]
    assert (root["kind"], root["command"]) == ("dead_write", "laketender recover t --lock=none")
    mend(root)


def test_findings_that_blame_each_other_still_have_a_root():
    one = Finding("one", Severity.WARNING, "", about="a", causes=("b",))
    other = Finding("other", Severity.NORMAL, "", about="b", causes=("a",))
    (chain,) = chains([one, other])
    assert [(depth, finding.kind) for depth, finding in chain.walk()] == [(0, "other"), (1, "one")]
