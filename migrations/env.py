"""Alembic only writes the SQL. joinfit runs it, on the user's connection and under a lock."""

from alembic import context

context.configure(
    dialect_name="postgresql",
    dialect_opts={"paramstyle": "named"},
    version_table_schema="joinfit",
    literal_binds=True,
    transactional_ddl=False,  # no BEGIN or COMMIT: the caller holds the transaction
)
context.run_migrations()
