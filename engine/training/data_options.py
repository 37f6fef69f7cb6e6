"""The options that say how a table model's query is read, and the features and split they give.

These options concern the data and not the fit, so no estimator declares them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from joinfit.engine.job import Job
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.rows.read import MAX_LISTED_ROWS
from joinfit.engine.options import Option, suggestion
from joinfit.engine.training.thresholds import EVAL_FRACTION
from joinfit.errors import OptionError
from joinfit.planner.features.choose import Roles, choose_features
from joinfit.planner.features.roles import Features, LabelKind
from joinfit.planner.features.values import is_category
from joinfit.planner.holdout.split import DEFAULT_FOLDS, MAX_FOLDS, Split
from joinfit.planner.physical.placement import EXECUTIONS
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column

DATA_OPTIONS = (
    Option("categorical", "names", ()),
    Option("id_columns", "names", ()),
    Option("sample_weight", "text"),
    Option("execution", "text", "auto", choices=EXECUTIONS),
    Option("split_by", "names", ()),
    Option("split_column", "text"),
    Option("eval_from", "value"),
    Option("folds", "int", DEFAULT_FOLDS, at_least=2, at_most=MAX_FOLDS),
)
LABEL_OPTION = Option("label", "text")  # for the models that have a label
ROWS_OPTION = Option("max_listed_rows", "int", MAX_LISTED_ROWS, at_least=1)  # if they read rows


def feature_chooser(
    job: Job, label: LabelKind | None, cut_into_folds: bool = False, clusters: bool = False
) -> FeatureChooser:
    """Return the function that the planner calls, once it knows the columns, to apply the options.

    With no `label` kind, the label is a class if its type is a category's. With `clusters`, the
    plan says whether the label's row is repeated even where the split has no need to know.
    """

    def choose(columns: Sequence[Column], catalog: Catalog) -> tuple[Features, Split]:
        features = features_from_options(job.query, job.options, columns, catalog, label)
        for notice in features.key_notices():
            job.notice(notice)
        split = _split_from_options(job, features, [column.name for column in columns])
        folds = job.options["folds"] if cut_into_folds else 0
        return features, replace(split, folds=folds, clusters=clusters)

    return choose


def features_from_options(
    query: str,
    options: Mapping[str, Any],
    columns: Sequence[Column],
    catalog: Catalog,
    target: LabelKind | None,
) -> Features:
    """Give each of a query's columns its role: label, number, category, group, weight or id."""
    names = [column.name for column in columns]

    def listed(option: str) -> tuple[str, ...]:
        return tuple(find_column(option, given, names) for given in options.get(option, ()))

    categorical, id_columns, group_by = map(listed, ("categorical", "id_columns", "group_by"))
    label = weight = None
    if target != "none":
        if options["label"] is None and "label" not in names:
            raise OptionError(f"option label is required: {suggestion('', names)}")
        label = find_column("label", options["label"] or "label", names)
        if target is None:
            is_class = label in categorical or is_category(columns[names.index(label)])
            target = "class" if is_class else "number"
    if options.get("sample_weight") is not None:
        weight = find_column("sample_weight", options["sample_weight"], names)
    reads_row_keys = "id_columns" not in options  # a sample chooses its ids as it is encoded
    roles = Roles(label, target, categorical, id_columns, group_by, weight, reads_row_keys)
    return choose_features(query, columns, roles, catalog)


def find_column(option: str, given: str, names: Sequence[str]) -> str:
    """Return the column that an option names. As in SQL, a name may be folded to lower case."""
    name = given if given in names else given.lower()
    if name not in names:
        raise OptionError(
            f"option {option}: the query has no column {given!r}: {suggestion(given, names)}"
        )
    return name


def _split_from_options(job: Job, features: Features, names: Sequence[str]) -> Split:
    """Return how to hold rows out: at random, by the groups of `split_by`, or by an order."""
    options = job.options
    by = tuple(find_column("split_by", given, names) for given in options["split_by"])
    for feature in features.categories:
        if by == (feature.column,):
            job.notice(
                f'no held-out row has a known level of "{feature.column}", as the rows are split by'
                " it: should it be in id_columns?"
            )
    if (options["split_column"] is None) != (options["eval_from"] is None):
        raise OptionError(
            "give both split_column and eval_from: the rows whose split_column is eval_from or"
            " later are held out"
        )
    if options["split_column"] is None:
        fraction = EVAL_FRACTION if options["eval_fraction"] is None else options["eval_fraction"]
        return Split(fraction, seed=options["seed"], by=by)

    if by or options["eval_fraction"] is not None:
        raise OptionError(
            "eval_from chooses the held-out rows: leave out split_by and eval_fraction"
        )
    column = find_column("split_column", options["split_column"], names)
    if any(feature.column == column for feature in (*features.numbers[1:], *features.categories)):
        job.notice(
            f'the split_column "{column}" is also a feature, whose held-out values are all past'
            " those trained on: list it in id_columns, unless the model is to follow its trend"
        )
    return Split(0, seed=options["seed"], column=column, held_from=str(options["eval_from"]))
