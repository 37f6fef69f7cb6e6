"""Spreading a table over other servers with postgres_fdw, and watching what they are asked."""

import re
from contextlib import contextmanager
from typing import ClassVar

from psycopg.conninfo import conninfo_to_dict


class Cluster:
    SETTINGS: ClassVar = {"fsync": "off", "log_statement": "all"}

    def __init__(self, pg, servers, shards):
        self.pg, self.servers, self.shards = pg, servers, shards
        self.everywhere("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        pg.execute("GRANT USAGE ON SCHEMA public TO public")
        pg.execute("CREATE EXTENSION postgres_fdw SCHEMA pg_catalog")
        for i, server in enumerate(servers):
            where = "host '{host}', port '{port}'".format(**conninfo_to_dict(server.dsn))
            pg.execute(f"""
                CREATE SERVER shard{i} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS ({where}, dbname 'postgres', async_capable '{i == 0}', batch_size '1000');
                CREATE USER MAPPING FOR public SERVER shard{i}
                OPTIONS (user 'postgres', password_required 'false')
            """)

    def everywhere(self, sql):
        for connection in (self.pg, *self.shards):
            connection.execute(sql)

    def spread(self, table, by="HASH (id)", bounds=None, places=(0, 1)):
        """Partition a table over the shards with these numbers. None is the coordinator."""
        bounds = bounds or [
            f"WITH (MODULUS {len(places)}, REMAINDER {i})" for i in range(len(places))
        ]
        with self._replaced(table) as columns:
            self.pg.execute(f"CREATE TABLE {table} ({columns}) PARTITION BY {by}")
            for i, (place, bound) in enumerate(zip(places, bounds, strict=True)):
                partition = f"TABLE {table}_{i} PARTITION OF {table} FOR VALUES {bound}"
                if place is None:
                    self.pg.execute(f"CREATE {partition}")
                else:
                    self.shards[place].execute(f"CREATE TABLE {table}_{i} ({columns})")
                    self.pg.execute(f"CREATE FOREIGN {partition} SERVER shard{place}")

    def move(self, table, place=0):
        """Make a table a plain foreign table."""
        with self._replaced(table) as columns:
            self.shards[place].execute(f"CREATE TABLE {table} ({columns})")
            self.pg.execute(f"CREATE FOREIGN TABLE {table} ({columns}) SERVER shard{place}")

    @contextmanager
    def watched(self):
        """Gives a list, which afterwards holds each query that a shard ran meanwhile."""
        logs = [server.folder / "run" / "log" for server in self.servers]
        starts, queries = [log.stat().st_size for log in logs], []
        yield queries
        for log, start in zip(logs, starts, strict=True):
            text = log.read_bytes()[start:].decode()
            queries += re.findall(r"DECLARE c\d+ CURSOR FOR\s+(.*)", text)

    @contextmanager
    def _replaced(self, table):
        [(columns,)] = self.pg.execute(f"""
            SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
                                        'COLLATE ' || nullif(attcollation, 0)::regcollation),
                              ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0
        """)
        views = self.pg.execute("""
            SELECT format('CREATE OR REPLACE VIEW %s WITH (security_barrier = %s) AS %s',
                          relname, (reloptions IS NOT NULL)::text, pg_get_viewdef(oid))
            FROM pg_class WHERE relkind = 'v' AND relnamespace = 'public'::regnamespace
        """).fetchall()
        self.pg.execute(f"ALTER TABLE {table} RENAME TO {table}_whole")
        yield columns
        self.pg.execute(f"INSERT INTO {table} TABLE {table}_whole")
        for (view,) in views:
            self.pg.execute(view.encode())
