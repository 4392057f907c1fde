"""Reading a table as streams of Arrow batches: snapshot, read-optimized, time travel, incremental, CDC and by key."""
