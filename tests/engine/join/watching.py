"""Watching a server, and acting at a chosen moment of a run."""

import time

from joinfit.engine.progress import Progress


class At(Progress):
    """Calls `action` as a stage begins, the first `times` times."""

    def __init__(self, stage, action, times=1):
        self._stage, self._action, self.left = stage, action, times

    def stage(self, name, total=None):
        if name == self._stage and self.left:
            self.left -= 1
            self._action()


def wait_for(pg, condition):
    deadline = time.monotonic() + 20
    while not pg.execute(f"SELECT {condition}").fetchone()[0]:
        assert time.monotonic() < deadline, f"it never came true that {condition}"
        time.sleep(0.01)


def backends(condition):
    """SQL for the number of joinfit's connections to this database that meet a condition."""
    return (
        "(SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        f" AND application_name LIKE 'joinfit%' AND {condition})"
    )
