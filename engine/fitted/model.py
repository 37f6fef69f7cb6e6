"""What every trained model offers, whether of tables or of a graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from joinfit.engine import report
from joinfit.engine.record import Record
from joinfit.errors import MissingDependency, NoSuchMethod, OptionError
from joinfit.sql.session import Session

if TYPE_CHECKING:
    from joinfit.engine.scoring.metrics.measuring import Measured


class Model:
    """A trained model: its record, and the session through which it reads the database."""

    record: Record

    def __init__(self, record: Record, session: Session) -> None:
        # A graph model's class has a classmethod `explain`, which shows the plan of a training.
        # On a trained model a user would expect it to explain predictions, so it is hidden.
        vars(self).update(record=record, explain=_refuse_to_explain)
        self._session = session

    def __repr__(self) -> str:
        stored = "not stored" if self.name is None else f"{self.name!r}, version {self.version}"
        return f"<{self.record.model_type} model, {stored}>"

    if not TYPE_CHECKING:  # or every misspelt name would pass mypy

        def __getattr__(self, name):
            if name.startswith("_") or name == "record" or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # to raise its own error
            members = [member for member in dir(type(self)) if member[0].islower()]
            raise NoSuchMethod(
                f"a {self.record.model_type} model has no {name}: it has {', '.join(members)}"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            return super().__setattr__(name, value)
        remedy = "keep the value in a variable of your own"
        if name == "threshold" and name in self.record.options:
            remedy = f"train it with threshold={value!r}, or compare predict_proba() with that"
        elif name in self.record.options:
            remedy = f"train it with {name}={value!r}"
        elif name == "name":
            remedy = "db.store(name, model) stores it under another name"
        raise NoSuchMethod(f"setting {name} has no effect on a trained model: {remedy}")

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> NoReturn:
        raise TypeError("a model holds a connection, so it cannot be pickled: use db.export_model")

    def _repr_html_(self) -> str | None:
        """Return the report for a notebook to show, or None for it to show the plain repr."""
        if not report.is_installed():
            return None
        from joinfit.engine.report.rendering import render

        return render("report.html", self.record, self._class_names)

    def report(self, query: str | None = None) -> str:
        """Return a report on the model as one self-contained HTML page.

        With `query`, its metrics and curves are computed on that query's rows.
        """
        if not report.is_installed():
            raise MissingDependency("a report needs Matplotlib and Jinja: install joinfit[report]")
        from joinfit.engine.report.rendering import render

        measured = None if query is None else self._measured_for_report(query)
        return render("page.html", self.record, self._class_names, measured)

    @property
    def name(self) -> str | None:
        """The name under which the model is stored, or None if it is not."""
        return self.record.name

    @property
    def version(self) -> int | None:
        """The model's version in the registry, or None if it is not stored."""
        return self.record.version

    @property
    def notices(self) -> list[str]:
        """What training noticed about the data and the fit."""
        return self.record.notices

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics from training. The key `on` says which rows they describe."""
        return self.record.metrics

    @property
    def _class_names(self) -> Sequence[str]:
        """The headings of a report's confusion matrix."""
        return ()

    def _measured_for_report(self, query: str) -> "Measured":
        raise OptionError(f"a {self.record.model_type} model is not measured on a query: omit it")


def _refuse_to_explain(*_: object, **__: object) -> NoReturn:
    raise NoSuchMethod(
        "a trained model does not explain rows: a table model's weights() shows what it learned,"
        " report() draws that, and db.explain(query, ...) shows the plan of a training"
    )
