"""A stand-in for the server that replays recorded answers, or that records those of a real one.

A file of answers has a paragraph for each question: its kind, its text, and the answer as JSON.

    -- estimate_rows
    SELECT FROM sales s
    => 1200.0
"""

import json
from dataclasses import asdict, is_dataclass
from textwrap import fill

import numpy as np

from joinfit.sql.catalog import Function, TableInfo
from joinfit.sql.describe import Column
from joinfit.sql.shards import Member


def read_answers(text):
    answers = {}
    for paragraph in text.split("\n\n"):
        kind, rest = paragraph.removeprefix("-- ").split("\n", 1)
        question, answer = rest.rsplit("\n=> ", 1)
        answers[kind, _one_line(question)] = json.loads(_one_line(answer))
    return answers


def write_answers(answers):
    paragraphs = [
        f"-- {kind}\n{_wrap(question)}\n{_wrap('=> ' + json.dumps(answer))}"
        for (kind, question), answer in answers.items()
    ]
    return "\n\n".join(paragraphs) + "\n"


class RecordedServer:
    """Implements `ServerProbes`. Given a real `Catalog`, it asks that whatever it cannot answer."""

    loose_collations = False
    citus = False

    def __init__(self, answers, catalog=None):
        self.answers = answers
        self.asked = set()
        self.tables, self.functions = {}, {}
        self._catalog = catalog

    def answer(self, kind, question, ask):
        key = (kind, _one_line(question))
        if key not in self.answers:
            assert self._catalog is not None, f"no answer is recorded for {kind}: {question}"
            self.answers[key] = json.loads(json.dumps(ask(self._catalog), default=_encode))
        self.asked.add(key)
        return self.answers[key]

    def look_up(self, tables, functions):
        for name in sorted(tables):
            if facts := self.answer("table", name, lambda c, name=name: _look_up_table(c, name)):
                self.tables[name] = _table(facts)
        for name in sorted(functions):
            if facts := self.answer("function", name, lambda c, n=name: _look_up_function(c, n)):
                self.functions[name] = Function(**facts)

    def describe(self, query, check=True):
        def ask(catalog):
            return [list(asdict(column).values()) for column in catalog.describe(query, check)]

        return [Column(*facts) for facts in self.answer("describe", query, ask)]

    def describe_and_look_up(self, query, tables, functions):
        columns = self.describe(query)
        self.look_up(tables, functions)
        return columns

    def compare_bytewise(self, texts, from_clause):
        return [True] * len(texts)  # as there are no loose collations

    def estimate_rows(self, queries):
        return self._answer_each("estimate_rows", queries, lambda c, q: c.estimate_rows([q])[0])

    def plans(self, queries):
        return self._answer_each("plan", queries, lambda c, q: _outline(c.plans([q])[0]))

    def scanned(self, query):
        return {tuple(name) for name in self.answer("scanned", query, lambda c: c.scanned(query))}

    def members(self, table):
        found = self.answer("members", table.name, lambda catalog: catalog.members(table))
        return [Member(**facts) for facts in found]

    def count_rows(self, members):
        names = ", ".join(member.sql for member in members)
        return self.answer("count_rows", names, lambda catalog: catalog.count_rows(members))

    def results(self, queries):
        found = self._answer_each("results", queries, lambda c, q: c.results([q])[0])
        return [[tuple(map(_decode, row)) for row in rows] for rows in found]

    def _answer_each(self, kind, queries, ask):
        return [self.answer(kind, query, lambda c, q=query: ask(c, q)) for query in queries]


def _look_up_table(catalog, name):
    catalog.look_up([name], [])
    return catalog.tables.get(name)


def _look_up_function(catalog, name):
    catalog.look_up([], [name])
    return catalog.functions.get(name)


def _table(facts):
    restored = {name: frozenset(facts[name]) for name in ("not_null", "foreign_keys")}
    restored |= {name: tuple(facts[name]) for name in ("primary_key", "partitions", "stored_calls")}
    restored["unique_keys"] = tuple(map(frozenset, facts["unique_keys"]))
    return TableInfo(**facts | restored)


def _outline(plan):
    """Keep only the steps and filters of a plan, as the rest is long and differs by version."""
    kept = {key: plan[key] for key in ("Node Type", "Filter") if key in plan}
    return kept | {"Plans": [_outline(step) for step in plan.get("Plans", ())]}


def _encode(value):
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, bytes):  # a packed sample
        return {"float8s": np.frombuffer(value, ">f8").tolist()}
    if isinstance(value, range):
        return [value.start, value.stop]
    return sorted(value)


def _decode(value):
    return np.array(value["float8s"], ">f8").tobytes() if isinstance(value, dict) else value


def _one_line(text):
    return " ".join(text.split())


def _wrap(text):
    return fill(text, 100, subsequent_indent="   ", break_long_words=False, break_on_hyphens=False)
