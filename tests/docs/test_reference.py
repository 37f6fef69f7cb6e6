"""The manual's links lead somewhere, and its reference pages agree with the code."""

import inspect
import re

import pytest

import joinfit
from joinfit import errors
from joinfit.engine.cli.main import _parser
from joinfit.engine.model_types import MODEL_TYPES
from joinfit.engine.options import COMMON_OPTIONS
from joinfit.engine.sample import dataset
from tests.docs.pages import PAGES, ROOT, names_in, table_rows


def reference(name):
    return PAGES[f"docs/reference/{name}.md"].read_text()


def documented_options():
    """Yield the names and cells of each row of options, and the model types that it is about.

    A section of the page names its types in a paragraph that starts with "For". The one with no
    such paragraph is about every model.
    """
    for section in re.split(r"^#+ ", reference("options"), flags=re.M):
        heading = re.search(r"^For (.*?)\n\n", section, re.M | re.S)
        types = re.findall(r"`([\w.]+)`", heading[1]) if heading else list(MODEL_TYPES)
        for row in table_rows(section, "Option"):
            yield names_in(row["Option"]), row, types


def declared_options(model_type):
    if model_type == "db.sample":
        return {option.name: option for option in dataset.OPTIONS}
    return {option.name: option for option in MODEL_TYPES[model_type].options}


def shows_default(cell, option):
    """Return whether a cell gives the option's default, unless that is worked out in training."""
    if option.default in (None, ()):
        return True
    if cell == "By model type":
        return True
    text = cell.replace(",", "").replace(" million", "e6").strip("`'")
    if isinstance(option.default, bool | str):
        return text == str(option.default).lower()
    return float(text) == option.default


def test_each_documented_option_exists_with_that_default():
    for names, row, types in documented_options():
        for name in names:
            options = {each: declared_options(each).get(name) for each in types}
            assert any(options.values()), name
            for model_type, option in options.items():
                cell = row["Default"] if "Default" in row else row[f"`{model_type}`"]
                assert option is None or shows_default(cell, option), (model_type, name)


@pytest.mark.parametrize("model_type", [*MODEL_TYPES, "db.sample"])
def test_each_option_is_documented_for_its_type(model_type):
    documented = {
        name for names, _, types in documented_options() if model_type in types for name in names
    }
    if model_type == "db.sample":
        documented |= {option.name for option in COMMON_OPTIONS}
    assert declared_options(model_type).keys() - documented == set()


def test_each_method_of_a_database_and_each_error_is_documented():
    text = reference("python")
    methods = [name for name in vars(joinfit.Database) if not name.startswith("_")]
    assert [name for name in methods if f"`{name}(" not in text] == []
    listed = {name for row in table_rows(text, "Class") for name in names_in(row["Class"])}
    classes = dict(inspect.getmembers(errors, inspect.isclass))
    assert listed == {name for name in classes if errors.Error in classes[name].__mro__[1:]}


def shown_flags(text):
    """Yield each command that a text shows, with the flags that it is shown with."""
    for command, rest in re.findall(r"(?:`|^)joinfit ([a-z]+)([^`#\n]*)(?:`|  +#|$)", text, re.M):
        yield command, set(re.findall(r"--[a-z-]+", rest))


def test_commands_take_the_flags_that_are_shown_and_no_others():
    [commands] = (action.choices for action in _parser()._subparsers._group_actions)
    in_reference = list(shown_flags(reference("command-line")))
    anywhere = list(shown_flags("".join(path.read_text() for path in PAGES.values())))
    for name, parser in commands.items():
        flags = {flag for flag in parser._option_string_actions if flag.startswith("--")}
        documented = [shown for command, shown in in_reference if command == name]
        assert documented, name
        assert {"--help", "--dsn"}.union(*documented) == flags, name
        assert all(shown <= flags for command, shown in anywhere if command == name), name


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", PAGES[page].read_text()):
        name, _, anchor = target.partition("#")
        path = PAGES[page].parent / name if name else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES)
def test_the_source_files_that_are_named_exist(page):
    folders = "benchmarks|engine|graph|migrations|package|planner|sql|tests"
    for name in re.findall(rf"[` ]((?:{folders})/[\w./]*\w)", PAGES[page].read_text()):
        assert (ROOT / name).exists(), name
