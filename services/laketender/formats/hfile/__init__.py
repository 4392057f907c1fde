"""HFile, the sorted key-value format of the metadata table's base files and log blocks."""
