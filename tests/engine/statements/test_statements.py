import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joinfit.engine.statements.parser import CreateModel, DropModel, parse_script
from joinfit.errors import QueryError, StatementError
from joinfit.sql.select import one_select


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1",
        "(select 1) UNION (SELECT 2)",
        "WITH a AS (SELECT ';') TABLE a",
        "SELECT 'it''s; -- no', E'\\';', 'c:\\', \"a;\"\"b\" FROM t",
        "SELECT $$;$$, $é$ $$; $é$, a$b$ /* ; /* ; */ ; */ FROM t",
        "SELECT date'2020-01-01\\', js->>'', |/ x -- why;\nFROM t",
    ],
)
@pytest.mark.parametrize("ending", ["", ";", " -- done", ";; /* done; */\r\n"])
def test_a_query_keeps_its_text(query, ending):
    assert one_select(f"\ufeff-- first\n{query}{ending}") == query


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT 1; DROP TABLE t", "it has 2 statements"),
        ("SELECT 1) q; COMMIT; SELECT (1", "has no opening one"),
        ("SELECT (1", "parenthesis is never closed"),
        ("SELECT 1,\n'a", r"quote ' is never closed \(line 2"),
        ("SELECT $a$ $b$", r"quote \$a\$ is never closed"),
        ("SELECT 1 /* /* */", "comment"),
        ("SELECT '\0'", "U\\+0000"),
        ("SELECT a,\u00a0b", "holds a no-break space"),
        ("UPDATE t SET x = 1", "begins with UPDATE"),
        (" -- nothing", "empty"),
        (None, "not NoneType"),
    ],
)
def test_anything_but_one_select_is_refused(query, message):
    with pytest.raises(QueryError, match=message):
        one_select(query)


def test_statements_end_where_postgresql_ends_them(server):
    awkward = st.lists(st.sampled_from([*";'\"\\$()\nEé", "--", "/*", "*/", "$$"])).map("".join)
    literals = st.one_of(
        awkward.map(lambda text: "'" + text.replace("'", "''") + "'"),
        awkward.map(lambda text: "e'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
        awkward.map(lambda text: f"$q${text}$q$"),
        awkward.map(lambda text: '1 AS "x' + text.replace('"', '""') + '"'),
        awkward.map(lambda text: "--" + text.replace("\n", "") + "\n1"),
    )

    @settings(max_examples=150, derandomize=True, deadline=None)
    @given(st.lists(literals, min_size=1, max_size=4))
    def check(values):
        script = ";".join(f"SELECT {value}" for value in values)
        whole = [result.fetchall() for result in pg.execute(script.encode()).results()]
        assert [pg.execute(s.text.encode()).fetchall() for s in parse_script(script)] == whole

    with psycopg.connect(server) as pg:
        check()


def test_bodies_with_semicolons_stay_whole(db):
    script = """
        CREATE FUNCTION sign_of(x int) RETURNS int LANGUAGE sql BEGIN ATOMIC
            SELECT 0;
            SELECT CASE WHEN x < 0 THEN -1 ELSE 1 END;
        END;
        BEGIN;
        CREATE TABLE t (x int);
        CREATE RULE r AS ON DELETE TO t DO INSTEAD (SELECT 1; NOTIFY t);
        END;
        SELECT sign_of(-4)"""
    assert len(parse_script(script)) == 6
    assert db.execute(script) == [(-1,)]


def test_model_statements():
    script = """create or replace model Delay options (
        Label = 'it''s', cats = ['a', $$b$$,], more = ARRAY[], l2 = 1e-3, seed = 1_000,
        low = -2, refit = False, none = NULL, start = DATE '2013-12-01', q = $q$SELECT ';'$q$
    ) as (SELECT "x" /* kept */ FROM t);
    EXPLAIN CREATE MODEL IF NOT EXISTS "My ""M"" " OPTIONS () AS TABLE t;
    drop model if exists options"""
    options = {"label": "it's", "cats": ["a", "b"], "more": [], "l2": 0.001, "seed": 1000}
    options |= {"low": -2, "refit": False, "none": None, "start": "2013-12-01", "q": "SELECT ';'"}
    assert parse_script(script) == [
        CreateModel(1, "delay", options, '(SELECT "x" /* kept */ FROM t)', replace=True),
        CreateModel(5, 'My "M" ', {}, "TABLE t", if_not_exists=True, explain=True),
        DropModel(6, "options", if_exists=True),
    ]


@pytest.mark.parametrize(
    ("script", "line", "message"),
    [
        ("CREATE MODEL\nOPTIONS (a = 1) AS TABLE t", 2, "expected the model's name"),
        ("CREATE MODEL s.m OPTIONS () AS TABLE t", 1, "has no schema"),
        ("CREATE MODEL m AS TABLE t", 1, "expected OPTIONS"),
        ("CREATE MODEL m OPTIONS (a = 1\nb = 2) AS TABLE t", 2, "expected a comma"),
        ('CREATE MODEL m OPTIONS (a = "y") AS TABLE t', 1, "single quotes"),
        ("CREATE MODEL m OPTIONS (a = \u2018y\u2019) AS TABLE t", 1, "single quotes"),
        ("CREATE MODEL m OPTIONS (a = 1,\nA = 2) AS TABLE t", 2, "given twice"),
        ("CREATE MODEL m OPTIONS ()\nSELECT 1", 2, "expected AS"),
        ("CREATE MODEL m OPTIONS () AS;", 1, "expected a SELECT"),
        ("CREATE OR REPLACE MODEL IF NOT EXISTS m", 1, "cannot go together"),
        ("DROP MODEL a, b", 1, "expected a semicolon"),
        ("SET x = 1\nCREATE MODEL m OPTIONS () AS TABLE t", 2, "semicolon missing"),
        ("CREATE MODEL a OPTIONS () AS TABLE t\nCREATE MODEL b", 2, "semicolon missing"),
        ("SELECT 1;\n\\copy t FROM 't.csv'", 2, "backslash commands"),
        ("COPY t FROM stdin", 1, "needs psql"),
    ],
)
def test_a_malformed_statement_is_placed(script, line, message):
    with pytest.raises(StatementError, match=message) as caught:
        parse_script(script)
    assert caught.value.line == line
