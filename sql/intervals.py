"""Reading intervals into Python with the length that PostgreSQL gives them."""

import re
from datetime import timedelta

from psycopg.abc import Buffer
from psycopg.types.datetime import IntervalLoader

YEAR_EXCESS = timedelta(hours=6)  # psycopg takes a year as 365 days, and PostgreSQL as 365.25
_YEARS = re.compile(rb"([-+]?\d+) year")


class EpochIntervalLoader(IntervalLoader):
    """Gives the timedelta whose seconds are `extract(epoch FROM value)`, as models see it."""

    def load(self, data: Buffer) -> timedelta:
        years = _YEARS.match(data)
        return super().load(data) + YEAR_EXCESS * (int(years[1]) if years else 0)
