"""The typed views of a query's clauses, joins and names. These tests need no server."""

from types import SimpleNamespace

import pytest

from joinfit.planner.parse.clauses import cut_select, cut_set_operation, cut_union_all, cut_with
from joinfit.planner.parse.conditions import as_comparison, conjuncts
from joinfit.planner.parse.expressions import as_call, subqueries
from joinfit.planner.parse.joins import cut_joins
from joinfit.planner.parse.names import Names
from joinfit.planner.parse.ordering import read_tail
from joinfit.planner.parse.references import (
    ColumnReference,
    Star,
    TableReference,
    read_select_item,
    replace_references,
)
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.sql.catalog import Function
from tests.planner.parse.test_expressions import sql, written

RANDOM = Function(volatile=True, stable=False, built_in=True, aggregate=False, returns_set=False)


def parsed(query):
    return Names(query, SimpleNamespace(tables={}, functions={"random": RANDOM}))


def test_a_select_is_cut_only_at_its_own_keywords():
    select = cut_select(
        sql(
            "SELECT DISTINCT ON (k) a IS DISTINCT FROM b, (SELECT 1 FROM u) AS from, t.where"
            " FROM t, ROWS FROM (f()) WHERE x GROUP BY k"
        )
    )
    assert written(select.items) == ["a IS DISTINCT FROM b", "(SELECT 1 FROM u) AS from", "t.where"]
    assert written(select.from_items) == ["t", "ROWS FROM (f())"]
    assert written([select.distinct_on, select.where, select.tail]) == ["k", "x", "GROUP BY k"]
    assert written(cut_select(sql("TABLE t")).items) == ["*"]
    assert cut_select(sql("VALUES (1)")) is None


def test_a_tail():
    tail = read_tail(
        sql(
            "GROUP BY a, (b, c) HAVING mode() WITHIN GROUP (ORDER BY x) > 0 WINDOW w AS ()"
            " ORDER BY a DESC, 2 OFFSET 1 LIMIT 2"
        )
    )
    assert written(tail.group_by) == ["a", "(b, c)"]
    assert tail.having.sql == "HAVING mode() WITHIN GROUP (ORDER BY x) > 0"
    assert written(tail.order_by) == [["a DESC", "a", "DESC"], ["2", "2", ""]]
    assert written([tail.windows, tail.limit]) == ["WINDOW w AS ()", "OFFSET 1 LIMIT 2"]
    limited = read_tail(sql("LIMIT 1"))
    assert (limited.group_by, limited.order_by, limited.limit.sql) == ([], [], "LIMIT 1")


def test_with_clauses():
    query = "WITH RECURSIVE a (x, y) AS (TABLE t), b AS MATERIALIZED (TABLE a) TABLE b"
    clause, body = cut_with(SqlText.located(query))
    found = [
        (t.name, t.columns, t.body.sql, t.materialized, query[t.offset]) for t in clause.tables
    ]
    assert found == [("a", ["x", "y"], "TABLE t", False, "a"), ("b", [], "TABLE a", True, "b")]
    assert clause.recursive
    assert body.sql == "TABLE b"


def test_set_operations():
    assert written(cut_union_all(sql("TABLE a UNION ALL TABLE b"))) == ["TABLE a", "TABLE b"]
    assert len(cut_union_all(sql("TABLE a UNION ALL TABLE b LIMIT 1"))) == 1
    assert len(cut_union_all(sql("TABLE a UNION ALL TABLE b UNION TABLE c"))) == 1
    operation = cut_set_operation(sql("TABLE a EXCEPT ALL TABLE b INTERSECT TABLE c ORDER BY 1"))
    assert operation.kind == "EXCEPT"
    assert written([operation.left, operation.right]) == ["TABLE a", "TABLE b INTERSECT TABLE c"]


def test_joins_nest_as_postgresql_nests_them():
    tree = cut_joins(sql("a LEFT JOIN b JOIN c USING (k, l) ON left(a.s, 1) = b.s NATURAL JOIN d"))
    assert (tree.kind, tree.natural, tree.right.name) == ("INNER", True, "d")
    outer = tree.left
    assert (outer.kind, outer.left.name, outer.on.sql) == ("LEFT", "a", "left(a.s, 1) = b.s")
    assert (outer.right.kind, outer.right.using) == ("INNER", ["k", "l"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('ONLY s."T"', ['ONLY s."T"', "T", [], ""]),
        ("t AS u (a) TABLESAMPLE SYSTEM (1)", ["t", "u", ["a"], "TABLESAMPLE SYSTEM (1)"]),
        ("s.f(1) WITH ORDINALITY", ["s.f(1) WITH ORDINALITY", "f", [], ""]),
        ("f(j) r (a int, b text)", ["f(j)", "r", ["a", "b"], ""]),
        ("(SELECT 1)", ["(SELECT 1)", "unnamed_subquery", [], ""]),
    ],
)
def test_from_items(text, expected):
    item = cut_joins(sql(text))
    assert written([item.body, item.name, item.columns, item.sample]) == expected


@pytest.mark.parametrize("text", ["(a CROSS JOIN b) j", "a JOIN b USING (k) AS j"])
def test_joins_with_aliases_are_not_taken_apart(text):
    with pytest.raises(Unsupported, match="alias of its own"):
        cut_joins(sql(text))


def test_an_aggregate_reads_alike_in_a_lateral_item_and_a_correlated_subquery():
    inner = "SELECT sum(o.x) FILTER (WHERE o.paid) FROM o WHERE o.k = l.k AND o.day < l.day"
    item = cut_joins(sql(f"LATERAL ({inner}) s"))
    assert not item.is_derived_table
    for subquery in (item.subquery, *subqueries(sql(f"1 + coalesce(({inner}), 0)"))):
        select = cut_select(subquery.query)
        call = as_call(select.items[0])
        assert written([call.name, call.arguments, call.filter]) == ["sum", ["o.x"], "o.paid"]
        links = [as_comparison(condition) for condition in conjuncts(select.where)]
        assert written(links) == [["o.k", "=", "l.k"], ["o.day", "<", "l.day"]]


def test_select_items():
    names = parsed('SELECT *, s.t.*, (c).*, t.a, a + 1, a + 1 b, a AS "C" FROM t')
    items = [read_select_item(item, names) for item in cut_select(names.text).items]
    assert items[:3] == [Star(None), Star("t"), Star(None, is_composite=True)]
    assert written(items[3:]) == [["t.a", "a"], ["a + 1", ""], ["a + 1", "b"], ["a", "C"]]


def test_references_know_their_tables_and_subqueries():
    query = "WITH w AS (SELECT 1 AS n) SELECT T.a FROM s.t WHERE EXISTS (SELECT FROM w WHERE n = b)"
    names, columns, tables = parsed(query), {}, {}

    def replace(reference):
        if isinstance(reference, TableReference):
            tables[reference.table.name] = reference.table.common_table
        if isinstance(reference, ColumnReference):
            columns[reference.alias, reference.name] = [s.columns for s in reference.inner_scopes]
            return sql("0")
        return None

    select = cut_select(cut_with(names.text)[1])
    texts = [*select.items, *select.from_items, select.where]
    replaced = [replace_references(text, names, replace) for text in texts]
    assert written(replaced) == ["0", "s.t", "EXISTS (SELECT FROM w WHERE 0 = 0)"]
    assert columns == {("t", "a"): [], (None, "n"): [{"n"}], (None, "b"): [{"n"}]}
    assert tables == {"s.t": None, "w": query.index("w")}


@pytest.mark.parametrize(
    ("query", "stability"),
    [
        ("SELECT a IS DISTINCT FROM b AS limit, random FROM t", Stability.PORTABLE),
        ("SELECT a > 'today' FROM t", Stability.SESSION),
        ("SELECT DISTINCT a FROM t", Stability.EXPENSIVE),
        ("SELECT DISTINCT ON (a) a FROM t", Stability.UNREPEATABLE),
        ("SELECT random() FROM t", Stability.VOLATILE),
    ],
)
def test_stability(query, stability):
    assert parsed(query).text.stability == stability
