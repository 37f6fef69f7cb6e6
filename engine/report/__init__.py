"""A model as one HTML page, with no script and nothing to fetch."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from joinfit.errors import MissingDependency

if TYPE_CHECKING:
    from joinfit.engine.models.base import Model


def page(model: "Model", query: str | None = None) -> str:
    """A whole document. With `query`, a table model's metrics and curves are of those rows."""
    if not _installed():
        raise MissingDependency("a report needs Matplotlib and Jinja: install joinfit[report]")
    from joinfit.engine.report.rendering import render

    return render("page.html", model, query)


def for_notebook(model: "Model") -> str | None:
    """The page's content, whose style touches nothing around it. None leaves the plain repr."""
    if not _installed():
        return None
    from joinfit.engine.report.rendering import render

    return render("report.html", model, None)


def _installed() -> bool:
    return all(map(find_spec, ("jinja2", "matplotlib")))
