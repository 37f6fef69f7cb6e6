"""Warm up a job's process and connection before there is a job.

A forked process copies each memory page that it first writes, and a new PostgreSQL backend has yet
to read the catalog. Together those take longer than a small job does.
"""

from collections.abc import Callable

from psycopg.conninfo import make_conninfo

from joinfit.engine.progress import Progress
from joinfit.engine.trainer import ModelTrainer, TrainingRequest
from joinfit.errors import ConnectionFailed, Error
from joinfit.sql.connection import Connection
from joinfit.sql.session import Session
from joinfit.sql.statement import Row

_APPLICATION_NAME = "joinfit spare"
# What decides whether a role may connect, and with which settings.
_LOGIN_STATE = """
SELECT r.rolcanlogin, r.rolsuper, r.rolconnlimit, r.rolvaliduntil < now(),
       d.datallowconn, d.datconnlimit, has_database_privilege(r.oid, d.oid, 'CONNECT'),
       pg_conf_load_time()::text, ARRAY(SELECT s::text FROM pg_catalog.pg_db_role_setting s)
FROM pg_catalog.pg_roles r, pg_catalog.pg_database d
WHERE r.rolname = session_user AND d.datname = current_database()
"""
_WARM_UP_QUERY = """
SELECT f.oid::int4 % 2 AS label, f.oid::int4::float8 AS x, a.amname::text AS kind
FROM pg_catalog.pg_opfamily f JOIN pg_catalog.pg_am a ON a.oid::int4 = f.opfmethod::int4
"""
_WARM_UP_MODELS = (
    {"model_type": "linear_reg", "l2_reg": 1},
    {"model_type": "logistic_reg", "l2_reg": 1},
    {"model_type": "decision_tree"},
)


class JobSession(Session):
    """A session that never reconnects silently, as a new connection lacks the job's settings."""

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
    """A connection opened ahead of a job.

    Until the job comes, it trains tiny models on the catalog to warm the process up, and stores
    none.
    """

    def __init__(self, conninfo: str, job_has_come: Callable[[], bool]) -> None:
        self._conninfo = conninfo
        self._session = JobSession(make_conninfo(conninfo, application_name=_APPLICATION_NAME))
        self._login_state = None if job_has_come() else self._read_login_state()
        trainer = ModelTrainer(self._session, Progress())
        try:
            for options in _WARM_UP_MODELS:
                if self._login_state and not job_has_come():
                    trainer.train(
                        None, TrainingRequest.check(_WARM_UP_QUERY, options), overwrite=False
                    )
        except Error:  # the role may not read the catalog, say, which its job need not
            self._login_state = None

    def session(self, application_name: str) -> JobSession:
        """Return the spare connection if a new one would be no different, and else a new one."""
        conninfo = make_conninfo(self._conninfo, application_name=application_name)
        if self._login_state and self._login_state == self._read_login_state():
            self._session.conninfo = conninfo  # for its further connections
            return self._session
        self._session.close()
        return JobSession(conninfo)

    def _read_login_state(self) -> Row | None:
        try:
            with self._session.connection() as connection:
                return connection.execute(_LOGIN_STATE).fetchone()
        except Error:
            return None
