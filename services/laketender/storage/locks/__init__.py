"""The table lock, by the protocols of Hudi's own lock providers."""
