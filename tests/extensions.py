"""The PostgreSQL that the tests fall back on, where none is installed, has few extensions."""

import pytest


def has_extension(pg, name):
    return bool(pg.execute("SELECT FROM pg_available_extensions WHERE name = %s", [name]).rowcount)


def need_extension(pg, name):
    if not has_extension(pg, name):
        pytest.skip(f"this build of PostgreSQL has no {name} extension")
