"""Making a job's process and connection ready before there is a job.

A new process copies each page that it first writes, and a new backend has yet to read the
catalog. Together they take longer than a small job does.
"""

from collections.abc import Callable

from psycopg.conninfo import make_conninfo

from joinfit.engine.progress import Progress
from joinfit.engine.trainer import ModelTrainer, TrainingRequest
from joinfit.errors import ConnectionFailed, Error
from joinfit.sql.connection import Connection
from joinfit.sql.session import Session
from joinfit.sql.statement import Row

_NAME = "joinfit spare"
# What decides whether a role may connect, and with which settings.
_TERMS = """
SELECT r.rolcanlogin, r.rolsuper, r.rolconnlimit, r.rolvaliduntil < now(),
       d.datallowconn, d.datconnlimit, has_database_privilege(r.oid, d.oid, 'CONNECT'),
       pg_conf_load_time()::text, ARRAY(SELECT s::text FROM pg_catalog.pg_db_role_setting s)
FROM pg_catalog.pg_roles r, pg_catalog.pg_database d
WHERE r.rolname = session_user AND d.datname = current_database()
"""
_ROWS = """
SELECT f.oid::int4 % 2 AS label, f.oid::int4::float8 AS x, a.amname::text AS kind
FROM pg_catalog.pg_opfamily f JOIN pg_catalog.pg_am a ON a.oid::int4 = f.opfmethod::int4
"""
_REHEARSED = (
    {"model_type": "linear_reg", "l2_reg": 1},
    {"model_type": "logistic_reg", "l2_reg": 1},
    {"model_type": "decision_tree"},
)


class JobSession(Session):
    """A session that is never opened afresh: such a connection would lack the job's settings."""

    may_be_pooled = False  # the worker has refused a pooler that shares backends

    def __init__(self, conninfo: str) -> None:
        super().__init__(conninfo)
        self._prepare: Callable[[Connection], None] = lambda connection: None

    def prepare_with(self, prepare: Callable[[Connection], None]) -> None:
        """Call `prepare` on the connection, and on any that replaces it during training."""
        self._prepare = prepare
        with self.connection() as connection:
            prepare(connection)

    def _open(self) -> Connection:
        if self._connection is not None:
            raise ConnectionFailed("the connection to PostgreSQL was lost")
        return super()._open()

    def _prepare_resumed(self, connection: Connection) -> None:
        self._prepare(connection)
        super()._prepare_resumed(connection)


class Spare:
    """Until a job is `waiting`, it trains tiny models on the catalog, and stores none."""

    def __init__(self, conninfo: str, waiting: Callable[[], bool]) -> None:
        self._conninfo = conninfo
        self._session = JobSession(make_conninfo(conninfo, application_name=_NAME))
        self._terms = None if waiting() else self._current_terms()
        trainer = ModelTrainer(self._session, Progress())
        try:
            for options in _REHEARSED:
                if self._terms and not waiting():
                    trainer.train(None, TrainingRequest.check(_ROWS, options), overwrite=False)
        except Error:  # the role may not read the catalog, say, which its job need not
            self._terms = None

    def session(self, application_name: str) -> JobSession:
        """The spare connection if a new one would be no different, and else a new one."""
        conninfo = make_conninfo(self._conninfo, application_name=application_name)
        if self._terms and self._terms == self._current_terms():
            self._session.conninfo = conninfo  # for its further connections
            return self._session
        self._session.close()
        return JobSession(conninfo)

    def _current_terms(self) -> Row | None:
        try:
            with self._session.connection() as connection:
                return connection.execute(_TERMS).fetchone()
        except Error:
            return None
