"""The typed views of expressions and conditions. These tests need no server."""

import operator
from fractions import Fraction
from random import Random

import pytest

from joinfit.planner.parse.conditions import as_comparison, as_negation, conjuncts, equality
from joinfit.planner.parse.expressions import (
    as_arithmetic,
    as_call,
    as_cast,
    as_name,
    as_string,
    as_subquery,
    calls,
    cut_argument,
    search_calls,
    subqueries,
)
from joinfit.planner.parse.rewriting import (
    fill,
    hide_strings,
    replace_calls,
    replace_first,
    replace_nested,
    signature,
)
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.parse.windows import read_window

sql = SqlText.of


def written(view):
    """A view or a list, with each text in it as a string."""
    if isinstance(view, SqlText):
        return view.sql
    return [written(part) for part in view] if isinstance(view, tuple | list) else view


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a * b - c", ["a * b", "-", "c"]),
        ("a - b - c", ["a - b", "-", "c"]),
        ("a + b / c", ["a", "+", "b / c"]),
        ("a*-b", ["a", "*", "-b"]),
        ("-a", ["", "-", "a"]),
        ("f(a + b) * CASE WHEN c THEN 1 + 2 END", ["f(a + b)", "*", "CASE WHEN c THEN 1 + 2 END"]),
        ("(a + b)", None),
        ("a + b ^ 2", None),
        ("a - b IS NULL", None),
        ("a * b OPERATOR(pg_catalog.+) c", None),
        ("'a + b'", None),
    ],
)
def test_arithmetic(text, expected):
    assert written(as_arithmetic(sql(text))) == expected


def test_arithmetic_has_the_precedence_that_python_has():
    apply = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
    random = Random(0)
    values = {name: Fraction(random.getrandbits(32) + 1) for name in "abcdefgh"}

    def expression(names):
        if len(names) == 1:
            return random.choice(["", "", "- "]) + names
        cut = random.randrange(1, len(names))
        text = f"{expression(names[:cut])} {random.choice('+-*/')} {expression(names[cut:])}"
        return random.choice(["{}", "{}", "({})"]).format(text)

    def evaluate(text):
        binary = as_arithmetic(text.unwrapped())
        if binary is None:
            return values[as_name(text.unwrapped())]
        left = evaluate(binary.left) if binary.left else 0
        return apply[binary.operator](left, evaluate(binary.right))

    for _ in range(300):
        text = expression("abcdefgh"[: random.randint(2, 8)])
        assert evaluate(sql(text)) == eval(text, {}, values), text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(a + b)::FLOAT8", ["(a + b)", "float8"]),
        ("a::int::numeric(10, 2)", ["a::int", "numeric(10, 2)"]),
        ("CAST(a + b AS double precision)", ["a + b", "double precision"]),
        ("a + b::float8", None),
        ("-a::float8", None),
        ("a AND b::bool", None),
        ('a::text COLLATE "C"', None),
        ("CAST(a AS int) + CAST(b AS int)", None),
    ],
)
def test_casts(text, expected):
    assert written(as_cast(sql(text))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("o.day + 7 <= l.cutoff", ["o.day + 7", "<=", "l.cutoff"]),
        ("a!=b", ["a", "<>", "b"]),
        ("a<-1", ["a", "<", "-1"]),
        ("a = b is not distinct from c", ["a = b", "IS NOT DISTINCT FROM", "c"]),
        ("(a OR b) IS NOT TRUE", ["(a OR b)", "IS NOT", "TRUE"]),
        ("a IS NULL = b", None),
        ("NOT a = b", None),
        ("a = b OR c", None),
        ("a = ANY (b)", None),
        ("a <-> b", None),
    ],
)
def test_comparisons(text, expected):
    assert written(as_comparison(sql(text))) == expected


def test_conjuncts_keep_between_and_or_whole():
    found = conjuncts(sql("(a AND (b BETWEEN 1 AND 2 AND (c OR d AND e)))"))
    assert written(found) == ["a", "b BETWEEN 1 AND 2", "c OR d AND e"]


def test_only_plain_equalities_are_join_keys():
    assert written(equality(sql("(a + 1) = b"))) == ["a + 1", "b"]
    for text in ("(a, b) = (c, d)", "ROW(a) = b", 'a = (b COLLATE "C")', "a >= b", "a = b IS TRUE"):
        assert equality(sql(text)) is None


def test_negation():
    assert as_negation(sql("NOT a = b")) == sql("a = b")
    assert as_negation(sql("NOT a AND b")) is None


def test_an_aggregate_has_all_its_clauses():
    call = as_call(sql('S."Agg"(DISTINCT a, f(b, c) ORDER BY d DESC) FILTER (WHERE e > 0) OVER w'))
    assert (call.schema, call.name, call.distinct) == ("s", "Agg", True)
    assert written(call.arguments) == ["a", "f(b, c)"]
    assert written([call.order, call.filter, call.over]) == ["d DESC", "e > 0", "w"]
    assert as_call(sql("mode() WITHIN GROUP (ORDER BY x)")).order == sql("x")
    assert written(as_call(sql("count(*)")).arguments) == ["*"]
    assert written(as_call(sql("EXTRACT(DOW FROM day)")).arguments) == ["'dow'", "day"]


@pytest.mark.parametrize("text", ["f(a) + 1", "1 + f(a)", "NOT (a)", "EXISTS (SELECT)", "(a)", "f"])
def test_what_is_not_one_call(text):
    assert as_call(sql(text)) is None


def test_calls_leave_out_subqueries_and_types():
    text = "ln(sum(x) FILTER (WHERE g(y) IN (1)))::numeric(9) + (SELECT max(z) FROM t)"
    assert [call.name for call in calls(sql(text))] == ["sum", "g", "ln"]


def test_subqueries():
    text = "coalesce((SELECT (SELECT 1)), 0) > 1 OR EXISTS (TABLE t) OR a IN (1) OR a IN (TABLE u)"
    expected = [["SELECT (SELECT 1)", None], ["TABLE t", "EXISTS"], ["TABLE u", "IN"]]
    assert written(list(subqueries(sql(text)))) == expected
    assert written(as_subquery(sql("LATERAL ((SELECT 1))"))) == ["SELECT 1", "LATERAL"]
    assert as_subquery(sql("(SELECT 1) + (SELECT 2)")) is None


def test_constants_and_names():
    assert [as_string(sql(text)) for text in ("'it''s'", "$a$'$a$", "x")] == ["it's", "'", None]
    assert [as_name(sql(text)) for text in ("ÄB", '"a""B"', "a.b")] == ["Äb", 'a"B', None]
    assert as_name(sql("x" * 70)) == "x" * 63


def test_searching_for_calls_survives_bad_sql():
    query = "SELECT 'f(0)' end FROM (SELECT * FROM s.f(1, b => 2)) q, F(c := 3), f(["
    [(first, end), (second, _)] = search_calls(query, "f")
    assert (first.schema, query[end - 1 : end + 2]) == ("s", "2))")
    arguments = [cut_argument(argument) for argument in first.arguments + second.arguments]
    assert written(arguments) == [[None, "1"], ["b", "2"], ["c", "3"]]


@pytest.mark.parametrize(
    ("over", "partition", "order", "frame"),
    [
        ("()", [], [], ["RANGE", "UNBOUNDED PRECEDING", "CURRENT ROW"]),
        ("v", ["a", "b"], ["t"], ["RANGE", "UNBOUNDED PRECEDING", "CURRENT ROW"]),
        ("(v ROWS 6 PRECEDING)", ["a", "b"], ["t"], ["ROWS", "6 PRECEDING", "CURRENT ROW"]),
        (
            "(ORDER BY t, u GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING EXCLUDE TIES)",
            [],
            ["t", "u"],
            ["GROUPS", "1 FOLLOWING", "2 FOLLOWING"],
        ),
    ],
)
def test_windows(over, partition, order, frame):
    named = sql("WINDOW w AS (PARTITION BY a, b), v AS (w ORDER BY t DESC NULLS LAST)")
    window = read_window(sql(over), named)
    assert written(window.partition) == partition
    assert [key.expression.sql for key in window.order] == order
    assert written(window.frame) == frame


@pytest.mark.parametrize(
    ("frame", "whole", "one"),
    [
        ("ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING", True, False),
        ("ROWS current row", False, True),
        ("RANGE CURRENT ROW", False, False),
    ],
)
def test_frames_that_do_not_move(frame, whole, one):
    found = read_window(sql(f"(ORDER BY t {frame})"), SqlText()).frame
    assert (found.is_whole_partition, found.is_one_row) == (whole, one)


def test_a_text_keeps_its_meaning_but_not_its_comments():
    text = sql("js->>'' /* a /* b */ */ || |/ x -- c\n || 'a'\n'b'")
    assert text.sql == "js->>'' || |/ x || 'a'\n'b'"


def test_composing_keeps_columns_and_stability():
    x, y = SqlText.reference("a.x", ("a", "x")), SqlText.reference("b.y", ("b", "y"))
    text = sql(x, "*", sql(y.marked(Stability.SESSION), "+", x).wrapped())
    assert text.sql == "a.x * (b.y + a.x)"
    assert (text.aliases, text.column, text.stability) == ({"a", "b"}, None, Stability.SESSION)
    assert text.references == [x, y, x]
    assert as_arithmetic(text).left.stability == Stability.PORTABLE
    assert sql("((", x, "))").column == ("a", "x")
    assert not text.unbound().aliases


def test_a_subquery_keeps_its_parentheses():
    assert sql("((a))").unwrapped() == sql("a")
    assert sql("(a) + (b)").unwrapped() == sql("(a) + (b)")
    assert sql("(SELECT 1)").unwrapped() == sql("(SELECT 1)")
    assert sql("(SELECT 1)").unwrapped(query=True) == sql("SELECT 1")


def test_rewriting():
    def value(use):
        return sql("n" if use.is_tested else "a + b")

    assert fill(sql("x * 'x' + (x IS NULL)"), {"x"}, value).sql == "(a + b) * 'x' + (n IS NULL)"
    assert replace_nested(sql("f( a) + b[ c]"), lambda _: sql("0")).sql == "f( 0) + b[ 0]"
    renamed = replace_calls(sql("f(f(1)) + g(2)"), lambda c: sql("h") if c.name == "f" else None)
    assert renamed.sql == "h + g(2)"
    assert replace_first(sql("a + b + b"), sql("b"), sql("c")).sql == "a + c + b"
    assert hide_strings(sql("a || $$secret$$")).sql == "a || '...'"


def test_signatures_ignore_spaces_and_equivalent_aliases():
    a, b = (SqlText.reference(f"{alias}.x", (alias, "x")) for alias in "ab")
    one, other = sql(a, "+ 1"), sql("(", b, "+1)")
    assert signature(one, {"a": 0, "b": 0}) == signature(other, {"a": 0, "b": 0})
    assert signature(one, {"a": 0, "b": 1}) != signature(other, {"a": 0, "b": 1})
