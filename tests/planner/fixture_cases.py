"""Plans the queries in `fixtures/` from recorded answers. Each case has three files there:

    NAME.sql       a comment on what it shows, any options, and the query
    NAME.answers   all that the planner asks about it, with the answers of a real server
    NAME.plan      the plan and the SQL that are expected, as `explain` shows them

To add a case, write its .sql file. To record all the answers and plans again, run this from the
root of the repository, and read the difference that git shows:

    python -m tests.planner.fixture_cases

That starts a temporary server, and fills it from `fixture_schema.sql`.
"""

import json
import re
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import psycopg

import joinfit
from joinfit.planner.bind.definitions import describe_query
from joinfit.planner.emit.explain import explain_tree, explain_union
from joinfit.planner.emit.projection import Projection
from joinfit.planner.features.choose import Roles, choose_features
from joinfit.planner.holdout.split import DEFAULT_FOLDS, Split
from joinfit.planner.physical import placement, scans
from joinfit.planner.physical.views import ChildStats, ViewBlock
from joinfit.planner.plan import plan
from joinfit.planner.task import FallbackLevel, PlanRequest
from joinfit.sql import describe
from joinfit.sql.catalog import Catalog
from joinfit.sql.embedded import temporary_server
from joinfit.sql.session import Session
from joinfit.sql.snapshot import read_snapshot
from tests.planner.recorded_server import RecordedServer, read_answers, write_answers

FIXTURES = Path(__file__).parent / "fixtures"
CASES = sorted(path.stem for path in FIXTURES.glob("*.sql"))

# The label is always `y`. These are a model's options, but for `fallback`.
DEFAULT_OPTIONS = {
    "execution": "database",
    "eval_fraction": 0,
    "split_column": None,
    "eval_from": None,
    "sample_weight": None,
    "fallback": "NONE",
}
MEMORY_LIMIT = 1 << 30
CONNECTIONS = 2
# A process learns these from the first server that it meets, and they are the same on all.
BUILT_IN_TYPES = {
    20: ("int8", "bigint", "N"),
    23: ("int4", "integer", "N"),
    25: ("text", "text", "S"),
    701: ("float8", "double precision", "N"),
    1082: ("date", "date", "D"),
    1700: ("numeric", "numeric", "N"),
}


def read_case(name):
    """Return a case's query and options."""
    text = (FIXTURES / f"{name}.sql").read_text()
    given = re.search(r"^-- options: (.*)", text, re.MULTILINE)
    query = re.sub(r"^--.*\n", "", text, flags=re.MULTILINE).strip()
    return query, DEFAULT_OPTIONS | (json.loads(given[1]) if given else {})


def replaying(name):
    """Return a server that knows a case's recorded answers, and nothing else."""
    return RecordedServer(read_answers((FIXTURES / f"{name}.answers").read_text()))


def explain_case(name, server, messages=None):
    """Run the whole planner on a case, as the engine does for a linear model."""
    query, options = read_case(name)
    with patch.dict(describe._built_in, BUILT_IN_TYPES, clear=True):
        columns = describe_query(query, server)
        roles = Roles("y", "number", weight=options["sample_weight"])
        features = choose_features(query, columns, roles, server)
        request = PlanRequest(
            query,
            columns,
            features,
            _split(options),
            MEMORY_LIMIT,
            options["execution"],
            products=True,
            grouping=True,
            sums=True,
            fallback=FallbackLevel[options["fallback"]],
            failure="division by zero",
        )
        texts = [
            explain_tree(tree, features, _scans(tree, options["execution"], server, messages), [])
            for tree in plan(request, server)
        ]
    return explain_union(texts) + "\n"


def _split(options):
    if options["split_column"]:
        column, held_from = options["split_column"], options["eval_from"]
        return Split(folds=DEFAULT_FOLDS, column=column, held_from=held_from)
    return Split(options["eval_fraction"], DEFAULT_FOLDS if options["eval_fraction"] else 0)


def _scans(tree, execution, server, messages):
    shifts = {c: centre for p in tree.profiles.values() for c, centre in p.centres.items()}
    shifts |= {column: 0.0 for product in tree.products for column in product.presence}
    shifts |= {node.weight: 0.0 for node in tree.root.walk() if node.weight is not None}
    root, *others = (Projection(node, tree.profiles[node]) for node in tree.root.walk())
    # To multiply out a sum of products, the engine holds the root as it does any other node.
    held = [root, *others] if tree.products else others
    chosen = {p.node: [placement.below_root(p, shifts, execution, CONNECTIONS)] for p in held}
    if tree.products:
        return chosen

    children, blocks = [], []
    for node in tree.root.children if execution != "client" else ():
        shape = server.answer("message", node.name, lambda _, node=node: messages[node.name])
        box = shape["box"] and tuple(range(*extent) for extent in shape["box"])
        stats = {key: value for key, value in shape.items() if key != "blocks"}
        children.append(ChildStats(**stats | {"box": box}))
        blocks += [ViewBlock(child=children[-1], **block) for block in shape["blocks"]]
    chosen[tree.root] = placement.for_root(root, children, blocks, shifts, execution, CONNECTIONS)
    return chosen


def _message_shapes(name, dsn):
    """Have the engine read a case's smaller tables, and note the messages that it plans for."""
    query, options = read_case(name)
    options = {key: value for key, value in options.items() if value and key != "fallback"}
    if "eval_fraction" not in options and "split_column" not in options:
        options |= {"eval_fraction": 0, "l2_reg": 0.1}
    with (
        joinfit.connect(dsn) as db,
        patch.object(scans, "view_problem", wraps=scans.view_problem) as spy,
    ):
        db.explain(query, model_type="linear_reg", label="y", **options)
    shapes = {}
    for (_, children, blocks, _), _ in spy.call_args_list:
        for child in children:
            facts = {field: getattr(child, field) for field in ChildStats.__dataclass_fields__}
            below = [block for block in blocks if block.child is child]
            facts["blocks"] = [
                {"name": b.name, "width": b.width, "levels": b.levels} for b in below
            ]
            shapes[child.name] = facts
    return shapes


def _record(name, dsn):
    messages = _message_shapes(name, dsn)

    def record_in(snapshot):
        server = RecordedServer({}, Catalog(snapshot))
        (FIXTURES / f"{name}.plan").write_text(explain_case(name, server, messages))
        (FIXTURES / f"{name}.answers").write_text(write_answers(server.answers))

    with closing(Session(dsn)) as session:
        read_snapshot(session, record_in, max_connections=1)


if __name__ == "__main__":
    with temporary_server({}) as server_dsn:
        with psycopg.connect(server_dsn, autocommit=True) as connection:
            connection.execute((FIXTURES.parent / "fixture_schema.sql").read_text())
        for case in CASES:
            _record(case, server_dsn)
