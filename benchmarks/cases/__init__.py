"""The cases of `benchmarks.against_hudi`. Each takes a `Bench` and gives `Comparison`s."""
