from tests.tables.conftest import dsn, helped, page_ranges, session, shared_dsn, shop

__all__ = ["dsn", "helped", "page_ranges", "session", "shared_dsn", "shop"]
