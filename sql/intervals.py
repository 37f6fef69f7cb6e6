"""Read intervals into Python with the length that PostgreSQL gives them."""

import re
from datetime import timedelta

from psycopg.abc import Buffer
from psycopg.types.datetime import IntervalLoader

YEAR_EXCESS = timedelta(hours=6)  # psycopg takes a year as 365 days, and PostgreSQL as 365.25
_YEARS = re.compile(rb"([-+]?\d+) year")


class EpochIntervalLoader(IntervalLoader):
    """Loads an interval as the timedelta of `extract(epoch FROM value)`, which models use."""

    def load(self, data: Buffer) -> timedelta:
        """Parse an interval, counting each year as 365.25 days."""
        years = _YEARS.match(data)
        return super().load(data) + YEAR_EXCESS * (int(years[1]) if years else 0)
