"""The manual's examples run, its links lead somewhere, and its options are the code's."""

import re
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import joinfit
from joinfit.engine.cli.main import _parser
from joinfit.engine.demo import flights
from joinfit.engine.model_types import GRAPH_TYPES, MODEL_TYPES, TABLE_TYPES
from joinfit.engine.options import COMMON_OPTIONS
from joinfit.engine.sample import dataset

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}

# The model types that each page's tables of options are about.
DESCRIBED = {
    "statements": list(MODEL_TYPES),
    "table-models": list(TABLE_TYPES),
    "linear": ["linear_reg"],
    "polynomial": ["polynomial_reg"],
    "factorization": ["factorization_machine"],
    "pca": ["pca"],
    "naive-bayes": ["naive_bayes"],
    "glm": ["logistic_reg", "svm", "poisson_reg"],
    "trees": ["decision_tree", "random_forest", "boosted_trees", "adaboost"],
    "graph-models": list(GRAPH_TYPES),
}


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def options_of(model_type):
    return {o.name: o for o in MODEL_TYPES[model_type].options}


def option_rows(page):
    """For each row of its tables of options: the names, and the other cells by their headings."""
    for table in re.findall(r"^\| Option \|.*\n(?:\|.*\n)+", PAGES[page].read_text(), re.M):
        (_, *headings), _, *rows = (
            [c.strip() for c in r.split("|")[1:-1]] for r in table.splitlines()
        )
        for names, *cells in rows:
            yield re.findall(r"`(\w+)`", names), dict(zip(headings, cells, strict=True))


def assert_default(cell, option):
    """A cell that is a literal must be the default, unless the code works that out."""
    text = cell.replace(",", "").replace(" million", "e6").strip("`'")
    if option.default in (None, ()):
        return
    if isinstance(option.default, bool | str):
        assert text == str(option.default).lower(), option
    else:
        assert float(text) == option.default, option


@pytest.fixture(scope="module")
def demo_dsn(new_database):
    """A tenth of the demo's flights, which is enough to run anything on."""
    dsn = make_conninfo(new_database(), options="-csearch_path=joinfit_demo")
    with psycopg.connect(dsn) as connection:
        connection.execute("CREATE SCHEMA joinfit_demo")
        flights.load(connection)
        connection.execute("DELETE FROM flights WHERE day % 10 <> 1")
        connection.execute(
            "CREATE INDEX cut ON flights (month); CLUSTER flights USING cut; ANALYZE"
        )
    with joinfit.connect(dsn) as db:
        db.migrate()
    return dsn


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python|sql")])
def test_examples_run_in_order(page, demo_dsn, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in conninfo_to_dict(demo_dsn).items():
        monkeypatch.setenv("PGDATABASE" if name == "dbname" else f"PG{name.upper()}", value)
    with joinfit.connect() as db:
        for model in db.models():
            db.drop(model.name)
        names = {"joinfit": joinfit, "db": db}
        for language, code in blocks(page, "python|sql"):
            if language == "sql":
                db.execute(code)
            else:
                exec(compile(code, PAGES[page], "exec"), names)
        names["db"].close()


@pytest.mark.parametrize("page", DESCRIBED)
def test_each_listed_option_exists_with_that_default(page):
    types = [options_of(model_type) for model_type in DESCRIBED[page]]
    rows = [(name, cells) for names, cells in option_rows(page) for name in names]
    assert rows
    for name, cells in rows:
        if name == "model_type":
            continue
        assert any(name in options for options in types), name
        by_type = [cells.get("Default")] * len(types)
        if page == "trees":
            by_type = [cells[heading] for heading in ("tree", "forest", "boosted", "AdaBoost")]
        for cell, options in zip(by_type, types, strict=True):
            if cell and name in options and name != "eval_fraction":
                assert_default(cell, options[name])


def test_the_options_of_a_sample_are_listed():
    options = {option.name: option for option in dataset.OPTIONS}
    listed = {name: cells for [name], cells in option_rows("sampling")}
    assert listed.keys() == options.keys() - {option.name for option in COMMON_OPTIONS}
    assert_default(listed["batch_size"]["Default"], options["batch_size"])


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_each_option_is_on_one_of_its_types_pages(model_type):
    pages = [page for page, types in DESCRIBED.items() if model_type in types]
    text = "".join(PAGES[page].read_text() for page in pages)
    assert [name for name in options_of(model_type) if not re.search(rf"`{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", PAGES[page].read_text()):
        name, _, anchor = target.partition("#")
        path = PAGES[page].parent / name if name else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_commands_take_the_flags_that_are_shown():
    [commands] = (action.choices for action in _parser()._subparsers._group_actions)
    text = "".join(path.read_text() for path in PAGES.values())
    shown = re.findall(r"(?:`|^)joinfit ([a-z]+)([^`#\n]*)(?:`|  +#|$)", text, re.M)
    shown = [(command, rest) for command, rest in shown if command in commands]
    assert {command for command, _ in shown} == commands.keys()
    for command, rest in shown:
        assert (
            set(re.findall(r"--[a-z-]+", rest)) <= commands[command]._option_string_actions.keys()
        )
