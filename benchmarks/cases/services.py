"""Compaction and clustering on a local disk: each side's cost, the size of its files, and Spark's time to read them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow.parquet as pq

from benchmarks import flagship
from benchmarks.bench import MB, Comparison, Figure, added_bytes, cost_figures, require_equal
from benchmarks.measure import in_hudi, in_laketender, median

RUN_COMPACTION = (
    "call run_compaction(op => 'run', table => '{table}', options => 'hoodie.compact.inline.max.delta.commits=1')"
)
SPLICE_ROUNDS, READS = 20, 8


@dataclass(frozen=True)
class Service:
    title: str
    recipe: Callable
    procedure: str
    command: tuple[str, ...]
    cpu_target: float
    wall_target: float | None = None
    repeats: int = 1
    """Of our side, whose median counts: a run of a few seconds is noisier than Hudi's minutes."""

    def __call__(self, bench):
        original = bench.tables.get(self.recipe)
        ours, outcome, our_table = self.by_us(bench, original)
        theirs, their_table = self.by_hudi(bench, original)
        figures = cost_figures(theirs, ours, self.cpu_target, self.wall_target)
        note = ", ".join(f"{name} {value}" for name, value in outcome["figures"].items())
        yield Comparison(self.title, [*figures, *judged(bench, original, their_table, our_table)], note=note)

    def by_us(self, bench, original):
        def once():
            bench.settle()
            return *in_laketender(*self.command, (path := bench.twin(original)), "--lock", "none"), path

        bench.warm_up(f"our {self.command[0]}", once)
        costs, outcomes, paths = zip(*(once() for _ in range(self.repeats)), strict=True)
        return median(costs), outcomes[-1], paths[-1]

    def by_hudi(self, bench, original):
        bench.warm_up(self.command[0], lambda: bench.sql(bench.twin(original), self.procedure))
        bench.kept[self.title], _ = bench.sql(path := bench.twin(original), self.procedure)
        return bench.kept[self.title], path


def base_rows(bench, path):
    """Hudi's cost of hashing every column of the base files, and that hash."""
    rows = flagship.read(bench.spark, path, "read_optimized")
    return in_hudi(bench.spark, lambda: flagship.fingerprint(rows, "_hoodie_commit_time"))


def judged(bench, original, their_table, our_table):
    """Figures about the files that each side wrote, once Hudi has found the same rows in both.

    Reads of the same files differ by up to a third, so the sides take turns at going first, and each one's best counts.
    """
    theirs, ours = [], []
    for turn in range(READS):
        for reads, path in [(theirs, their_table), (ours, our_table)][:: -1 if turn % 2 else 1]:
            reads.append(base_rows(bench, path))
    require_equal("The count and hash of the rows", ours[0][1], theirs[0][1])
    sizes = (added_bytes(path, original, "[!.]*/*.parquet") / MB for path in (their_table, our_table))
    times = (min(cost.cpu_seconds for cost, _ in side) for side in (theirs, ours))
    return [Figure("New base files, MB", *sizes, 1 / 1.1), Figure("Spark's read of them, CPU s", *times, 1)]


def _compaction(title, recipe, *targets, **more):
    return Service(f"Compaction, {title}", recipe, RUN_COMPACTION, ("compact",), *targets, **more)


PARTIAL = _compaction("partial logs", flagship.partial, 30, 20, repeats=3)
WHOLE_ROWS = _compaction("whole-row logs", flagship.whole_rows, 12)
DELETES = _compaction("0.1% scattered deletes", flagship.with_deletes, 6)
ALL_CHANGED = _compaction("every column changed", flagship.all_changed, 6)
PACK = Service(
    "Clustering, packing small files", flagship.small_files, "call run_clustering(table => '{table}')", ("cluster",), 20
)
SORT = Service(
    "Clustering, sorted",
    flagship.partial,
    "call run_clustering(table => '{table}', order => 'customer_id')",
    ("cluster", "--sort-by", "customer_id"),
    6,
)


def splice_rounds(bench):
    """We merge and splice again and again. Hudi compacts a twin in the last round, which rewrites every byte."""
    path, batch = bench.twin(bench.tables.get(flagship.loaded)), bench.scratch / "changes.parquet"
    for number in range(1, SPLICE_ROUNDS + 1):
        pq.write_table(flagship.changes(bench.tables.rows, number), batch := batch.with_stem(f"changes-{number}"))
        in_laketender("ingest", path, batch, "--operation", "merge", "--lock", "none")
        if number == SPLICE_ROUNDS:
            before = shutil.copytree(path, bench.scratch / "before")
        figures = in_laketender("compact", path, "--lock", "none")[1]["figures"]
        require_equal("The spliced file groups and all", figures["spliced_file_groups"], figures["file_groups"])
        if number % 5 == 4:
            in_laketender("clean", path, "--retain-commits", "1", "--lock", "none")
    bench.sql(their_table := bench.twin(before), RUN_COMPACTION)
    yield Comparison(f"After {SPLICE_ROUNDS} rounds of splicing", judged(bench, before, their_table, path))
