"""Dagster definitions for a fleet of Hudi tables: sensors, schedules, executors and the demo."""
