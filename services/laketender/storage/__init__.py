"""Files and locks, on any store that fsspec reaches."""
