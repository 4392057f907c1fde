"""Laketender against Hudi on Spark. Run `python -m benchmarks --help`."""
