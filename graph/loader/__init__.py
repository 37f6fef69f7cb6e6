"""Read graphs from PostgreSQL. The rest of `joinfit.graph` needs no database."""
