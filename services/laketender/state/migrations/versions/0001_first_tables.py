"""The schema of the first release."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "laketender_health",
        sa.Column("id", serial, primary_key=True),
        *_required(table_name=sa.Text, at=sa.Double, figures=sa.JSON),
    )
    op.create_index("laketender_health_by_table", "laketender_health", ["table_name", "at"])
    op.create_table(
        "laketender_runs",
        sa.Column("id", serial, primary_key=True),
        *_required(table_name=sa.Text, service=sa.Text, outcome=sa.Text, message=sa.Text),
        *_required(figures=sa.JSON, began=sa.Double, ended=sa.Double),
        *(sa.Column(name, sa.Text) for name in ("instant", "blocker", "run_id")),
    )
    op.create_index("laketender_runs_by_table", "laketender_runs", ["table_name", "service", "id"])
    op.create_index("laketender_runs_by_run", "laketender_runs", ["run_id"])
    op.create_table("laketender_latest_health", *_key(), *_required(at=sa.Double, figures=sa.JSON))
    op.create_table("laketender_latest_runs", *_key("service"), *_required(id=sa.BigInteger))
    op.create_table(
        "laketender_discovered",
        *_key(),
        *_required(path=sa.Text, version=sa.Integer),
        sa.Column("missing_since", sa.Double),
    )
    op.create_table(
        "laketender_queue",
        *_key("service"),
        *_required(since=sa.Double, saved_bytes=sa.BigInteger, cost_bytes=sa.BigInteger, alone=sa.Boolean),
    )
    op.create_table(
        "laketender_spending",
        sa.Column("id", serial, primary_key=True),
        *_required(service=sa.Text, at=sa.Double, bytes=sa.BigInteger),
    )
    op.create_table(
        "laketender_file_groups",
        *_key("instant", "partition_path", "file_id"),
        *_required(result=sa.JSON, at=sa.Double),
    )
    op.create_table("laketender_back_offs", *_key("service"), *_required(attempts=sa.Integer, until=sa.Double))
    op.create_table("laketender_probes", *_key("service"), *_required(mark=sa.Text, at=sa.Double))
    op.create_table("laketender_pauses", *_key("service"), *_required(reason=sa.Text, since=sa.Double, until=sa.Double))
    op.create_table("laketender_pulses", sa.Column("name", sa.Text, primary_key=True), *_required(at=sa.Double))
    op.create_table(
        "laketender_incidents",
        sa.Column("alert", sa.Text, primary_key=True),
        *_key("service"),
        *_required(summary=sa.Text, since=sa.Double, announced=sa.Boolean),
        sa.Column("cleared", sa.Double),
    )
    op.create_table("laketender_checkpoints", *_key("consumer"), *_required(position=sa.Text, at=sa.Double))


def _key(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in ("table_name", *names)]


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]
