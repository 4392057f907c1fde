"""Alembic's entry point. The caller passes a connection that holds the store's write lock."""

from alembic import context

from laketender.state.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
