"""A role trains on just what it can see, in partitioned and foreign tables too."""

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import joinfit
from joinfit.errors import QueryError
from tests.engine.join.reference import Join, assert_weights, section, train
from tests.engine.join.shop import STAR
from tests.extensions import need_extension

pytestmark = pytest.mark.usefixtures("shop", "helped")
PRICED = "SELECT y, qty, price FROM sales JOIN items USING (item)"
PARTITIONED = """
ALTER TABLE sales RENAME TO plain;
CREATE TABLE sales (LIKE plain) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF sales FOR VALUES FROM (MINVALUE) TO ('2024-01-05');
CREATE TABLE late PARTITION OF sales DEFAULT PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF late FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF late FOR VALUES WITH (MODULUS 2, REMAINDER 1) WITH (fillfactor = 30);
INSERT INTO sales TABLE plain;
"""


@pytest.fixture(params=["logged in", "SET ROLE", "SET SESSION AUTHORIZATION"])
def check_as_role(request, pg, dsn, role):
    """Asserts that the role's models are of the rows that its own SELECT returns."""
    logged_in = request.param == "logged in"
    with joinfit.connect(make_conninfo(dsn, user=role) if logged_in else dsn) as db:
        if not logged_in:
            db.execute(f"{request.param} {role}")

        def check(query, setup="SELECT"):
            db.execute(setup)
            models = [train(db, query, execution=each) for each in ("database", "client")]
            with pg.transaction(force_rollback=True):
                pg.execute(f"SET ROLE {role}; {setup}")
                for model in models:
                    assert_weights(model, Join.of(pg, query).ridge(0.1))
            assert train(db, query, eval_fraction=0.3).record.counts["held_out_rows"]
            assert "fail" not in models[0].record.plan
            return section(models[0].record.plan, "Work that joinfit cannot speed up")

        yield check


def test_select_is_the_only_privilege_needed(pg, role, check_as_role):
    pg.execute(f"""
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role};
        REVOKE TEMP ON DATABASE {pg.info.dbname} FROM public;
    """)
    assert check_as_role(STAR) == "none"


def test_select_on_some_columns_is_enough(pg, role, check_as_role):
    pg.execute(f"GRANT SELECT (y, qty, item) ON sales TO {role}")
    pg.execute(f"GRANT SELECT (item, price) ON items TO {role}")
    assert check_as_role(PRICED) == "none"
    with pytest.raises(QueryError, match="permission denied"):
        check_as_role("SELECT y, kind FROM sales JOIN items USING (item)")


def test_row_level_security_with_a_custom_setting(pg, role, check_as_role):
    pg.execute(f"""
        GRANT SELECT ON sales, items TO {role};
        ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON sales
            USING (store % 2 = coalesce(nullif(current_setting('app.tenant', true), ''), '0')::int);
        CREATE POLICY stocked ON items USING (stock > 0 AND current_user LIKE 'reader%');
    """)
    assert check_as_role(PRICED, "SET app.tenant = 1") == "none"


def test_the_role_is_the_same_on_every_connection(pg, role, check_as_role):
    pg.execute(f"GRANT SELECT ON sales TO {role}")
    check_as_role("SELECT y, qty, current_user::text AS who FROM sales")


@pytest.mark.parametrize("invoker", [False, True])
def test_a_view_reads_with_its_owners_rights(pg, role, check_as_role, invoker):
    pg.execute(f"""
        CREATE VIEW priced WITH (security_invoker = {invoker}) AS {PRICED};
        CREATE VIEW outermost AS TABLE priced;
        GRANT SELECT ON priced, outermost TO {role};
    """)
    if invoker:
        with pytest.raises(QueryError, match="permission denied"):
            check_as_role("SELECT * FROM priced")
    else:
        check_as_role("SELECT * FROM priced")
    pg.execute(f"""
        GRANT SELECT ON sales, items TO {role};
        ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON sales USING (qty > 4);
    """)
    check_as_role("SELECT * FROM priced")
    check_as_role("SELECT * FROM outermost")


def test_a_view_is_not_opened_for_a_role_that_may_not_read_it(pg, role, check_as_role):
    pg.execute(f"CREATE VIEW priced AS {PRICED}; GRANT SELECT ON sales, items TO {role}")
    with pytest.raises(QueryError, match="permission denied"):
        check_as_role("SELECT * FROM priced")


def test_a_view_may_read_a_schema_that_the_role_cannot(pg, role, check_as_role):
    pg.execute(f"""
        CREATE VIEW priced AS {PRICED};
        GRANT SELECT ON priced, sales, items TO {role};
        CREATE SCHEMA {role}_hidden;
        ALTER TABLE items SET SCHEMA {role}_hidden;
    """)
    check_as_role("SELECT * FROM priced")


def test_partitions_are_read_through_their_parent(pg, role, check_as_role):
    pg.execute(f"{PARTITIONED} GRANT SELECT ON sales, items TO {role}")
    assert check_as_role(PRICED) == "none"


def test_pruned_partitions_are_not_read(pg, dsn, db):
    pg.execute(PARTITIONED)
    query = f"{PRICED} WHERE day < '2024-01-04'"
    expected = Join.of(pg, query).ridge(0.1)
    with pg.transaction():
        pg.execute("LOCK late")
        for execution in ("database", "client"):
            assert_weights(train(db, query, execution=execution, timeout=3), expected)


def test_a_foreign_table(pg, dsn, exact):
    need_extension(pg, "postgres_fdw")
    here = "host '{host}', port '{port}', dbname '{dbname}'".format(**conninfo_to_dict(dsn))
    pg.execute(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({here});
        CREATE USER MAPPING FOR current_user SERVER here OPTIONS (user 'postgres');
        CREATE FOREIGN TABLE far (y float8 NOT NULL, qty int NOT NULL, item int)
        SERVER here OPTIONS (table_name 'sales');
    """)
    exact(PRICED.replace("sales", "far"))
