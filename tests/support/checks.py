"""Asset checks as Dagster has stored them."""


def stored_checks(instance, key):
    """Newest first."""
    records = instance.event_log_storage.get_asset_check_execution_history(key, limit=1000)
    return [one.event.dagster_event.event_specific_data for one in records if one.status.value != "PLANNED"]


def checks_reported(lake, sensor, key):
    """By one tick, which must request no run."""
    before = len(stored_checks(lake.instance, key))
    assert lake.daemon.tick(sensor) == []
    checks = stored_checks(lake.instance, key)
    return checks[: len(checks) - before]
