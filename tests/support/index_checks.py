"""Real Hudi's judgement of a table's indexes."""

from tests.support.hudi import THROUGH_INDEXES, WITHOUT_INDEXES, collect, comparable

# For `indexed_tables.trips`: the record index, the secondary index, and statistics of every type.
TRIP_FILTERS = (
    "id in ('k002', 'k004', 'k007', 'k021', 'k030')",
    "city = 'c$51'",
    "n > 100 and price > 25 and amount > 95 and day > date'2024-04-01' and at > timestamp'2024-01-04 00:00:00'",
    "n < 8 and paid",
)


def assert_indexes_hold(hudi, path, filters=None):
    """Hudi reads the same rows through the indexes as without them, and finds the file listing true.

    Nothing may be pending. Each filter costs a query; by default they are `TRIP_FILTERS`.
    Returns how many rows each filter selects.
    """
    location = str(path)
    # 1.0.2 does not escape the value that it looks up, so it finds no city of `trips`, whoever wrote the index.
    filters = filters or [where for where in TRIP_FILTERS if "$" not in where or hudi.release != "1.0.2"]

    def queries(spark):
        def load(options):
            return spark.read.format("hudi").options(**options).load(location)

        plain = load(WITHOUT_INDEXES)
        # As columns, the filters cannot be pushed down, and one scan answers them all.
        truth = collect(plain.selectExpr("*", *(f"({where}) as _holds_{n}" for n, where in enumerate(filters))))
        return truth, [collect(load(THROUGH_INDEXES).where(where)) for where in ("true", *filters)]

    truth, (everything, *answers) = hudi.run(queries)
    rows = truth.select([name for name in truth.column_names if not name.startswith("_holds_")])
    assert comparable(everything) == comparable(rows)
    for number, (where, answer) in enumerate(zip(filters, answers, strict=True)):
        assert comparable(answer) == comparable(rows.filter(truth[f"_holds_{number}"]) if len(rows) else rows), where
    assert_files_listed(hudi, path)
    return [len(answer) for answer in answers]


def assert_files_listed(hudi, path):
    """Hudi's own comparison of the `files` index with storage, which reports mismatches as rows."""
    report = hudi.sql(f"call validate_metadata_table_files(table => '{hudi.attach(path)}')")
    assert report.to_pylist() == []
