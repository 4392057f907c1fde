"""Hudi log files: blocks and what they hold."""
