"""What all models over a join share: options, and the features and split that those choose."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from joinfit.engine.job import Job
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.read import MAX_LISTED_ROWS
from joinfit.engine.options import Option, suggestion
from joinfit.errors import DataError, OptionError
from joinfit.planner.features.roles import Features, LabelKind, Roles, choose_features
from joinfit.planner.features.values import is_category
from joinfit.planner.holdout.split import DEFAULT_FOLDS, HELD_OUT, Split
from joinfit.planner.physical.placement import EXECUTIONS
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column

TABLE_OPTIONS = (
    Option("label", "text"),
    Option("categorical", "names", ()),
    Option("id_columns", "names", ()),
    Option("l2_reg", "float", at_least=0),
    Option("standardize", "bool", True),
    Option("fit_intercept", "bool", True),
    Option("sample_weight", "text"),
    Option("execution", "text", "auto", choices=EXECUTIONS),
    Option("split_by", "names", ()),
    Option("split_column", "text"),
    Option("eval_from", "value"),
)
# Of models that go over the rows many times.
ITERATIVE_OPTIONS = (Option("max_listed_rows", "int", MAX_LISTED_ROWS, at_least=1),)

EVAL_FRACTION = 0.1
FEWEST_ROWS_TO_HOLD_OUT = 500


class Parted(Protocol):
    """The labelled rows of a join, or sums over them."""

    @property
    def features(self) -> Features: ...

    @property
    def counts(self) -> Mapping[int, float]: ...

    @property
    def unlabelled(self) -> float: ...


def choice(
    job: Job, target: LabelKind | None, folds: bool = False, clusters: bool = False
) -> FeatureChooser:
    """The features and the split that a job's options ask for.

    With no `target`, the label is a class if its type is a category's. With `clusters`, the plan
    says whether the label's row is repeated even where the split has no need to know.
    """
    return partial(_choose, job, target, folds, clusters)


def _choose(
    job: Job,
    target: LabelKind | None,
    folds: bool,
    clusters: bool,
    columns: Sequence[Column],
    catalog: Catalog,
) -> tuple[Features, Split]:
    options, names = job.options, [column.name for column in columns]
    features = features_of(job.query, options, columns, catalog, target)
    for notice in features.key_notices():
        job.notice(notice)
    by = tuple(named("split_by", given, names) for given in options["split_by"])
    fraction = EVAL_FRACTION if options["eval_fraction"] is None else options["eval_fraction"]
    split = Split(fraction, DEFAULT_FOLDS if folds else 0, options["seed"], by, clusters=clusters)
    for feature in features.categories:
        if (feature.column,) == split.by:
            job.notice(
                f'no held-out row has a known level of "{feature.column}", as the rows are split by'
                " it: should it be in id_columns?"
            )
    if (options["split_column"] is None) != (options["eval_from"] is None):
        raise OptionError("options split_column and eval_from go together")
    if options["split_column"] is None:
        return features, split
    if split.by or options["eval_fraction"] is not None:
        raise OptionError(
            "eval_from chooses the held-out rows: leave out split_by and eval_fraction"
        )
    column = named("split_column", options["split_column"], names)
    if any(feature.column == column for feature in (*features.numbers[1:], *features.categories)):
        job.notice(
            f'the split_column "{column}" is also a feature, whose held-out values are all past'
            " those trained on: list it in id_columns, unless the model is to follow its trend"
        )
    return features, replace(split, fraction=0, column=column, held_from=str(options["eval_from"]))


def features_of(
    query: str,
    options: Mapping[str, Any],
    columns: Sequence[Column],
    catalog: Catalog,
    target: LabelKind | None,
) -> Features:
    names = [column.name for column in columns]
    categorical, id_columns, group_by = (
        tuple(named(option, given, names) for given in options.get(option, ()))
        for option in ("categorical", "id_columns", "group_by")
    )
    label = weight = None
    if target != "none":
        if options["label"] is None and "label" not in names:
            raise OptionError(f"option label is required: {suggestion('', names)}")
        label = named("label", options["label"] or "label", names)
    if target is None:
        classes = label in categorical or is_category(columns[names.index(str(label))])
        target = "class" if classes else "number"
    if options.get("sample_weight") is not None:
        weight = named("sample_weight", options["sample_weight"], names)
    reads_row_keys = "id_columns" not in options  # a sample chooses its ids as it is encoded
    roles = Roles(label, target, categorical, id_columns, group_by, weight, reads_row_keys)
    return choose_features(query, columns, roles, catalog)


def ignore(job: Job, *names: str) -> None:
    """Say so if these are given. Every type takes them, so that a job can change its type."""
    defaults = {option.name: option.default for option in TABLE_OPTIONS}
    for name in names:
        if job.options[name] != defaults.get(name):
            job.notice(f"option {name} has no effect on this type of model")


def named(option: str, given: str, names: Sequence[str]) -> str:
    """As in SQL, a name that is not found as it is written is folded to lower case."""
    name = given if given in names else given.lower()
    if name not in names:
        raise OptionError(
            f"option {option}: the query has no column {given!r}: {suggestion(given, names)}"
        )
    return name


def training_folds(job: Job, rows: Parted) -> tuple[list[int], list[int]]:
    """The parts to train on, and those to hold out."""
    folds, options = list(rows.counts), job.options
    if not folds:
        label = rows.features.numbers[0].column
        raise DataError(
            f'there is nothing to train on: "{label}" is NULL in all {rows.unlabelled:,.0f} rows'
            if rows.unlabelled
            else "there is nothing to train on: the query returns no rows"
            + " with a weight above 0" * (rows.features.weight is not None)
        )
    by_order = options["split_column"] is not None
    asked = by_order or bool(options["eval_fraction"])
    if not asked and (
        options["eval_fraction"] == 0 or sum(rows.counts.values()) < FEWEST_ROWS_TO_HOLD_OUT
    ):
        return folds, []
    if HELD_OUT in folds and len(folds) > 1:
        return [fold for fold in folds if fold != HELD_OUT], [HELD_OUT]
    side = "every" if HELD_OUT in folds else "no"
    if by_order:
        raise DataError(
            f'{side} labelled row has "{options["split_column"]}" at or after eval_from'
            f" ({options['eval_from']}): choose a value within its range"
        )
    few = "split_by has too few groups" if options["split_by"] else "there are too few to split"
    job.notice(f"nothing is held out, as the split put {side} row there: {few}")
    return folds, []


def is_ordered(job: Job) -> bool:
    """Say whether the plan cut the rows in some order: that of `split_column`, or of a window."""
    return bool(job.facts["ordered_split"])


def is_random(job: Job) -> bool:
    """Say whether the held-out rows are like the others, and not later rows or chosen groups."""
    return not (is_ordered(job) or job.options["split_by"])


def measured_on(held_out: Collection[int]) -> str:
    """What a record's metrics say that they are of."""
    return "held-out rows" if held_out else "training rows"


def counted(
    job: Job, rows: Parted, trained: Collection[int], held_out: Collection[int]
) -> dict[str, int]:
    """Return a record's counts of rows, and give a notice for those that were left out.

    The training and held-out rows add up to `rows`. If the final model was `trained` on the
    held-out rows too, `refitted_rows` says so.
    """
    if rows.unlabelled:
        job.notice(f"{rows.unlabelled:,.0f} rows have a NULL label, and are left out")
    training = [fold for fold in trained if fold not in held_out]
    folds = {"rows": rows.counts, "training_rows": training, "held_out_rows": held_out}
    if len(training) < len(trained):
        folds["refitted_rows"] = trained
    counts = {name: round(sum(rows.counts[fold] for fold in own)) for name, own in folds.items()}
    return counts | {"null_label_rows": round(rows.unlabelled)}


def sampled(job: Job, blocks: JoinRows) -> dict[str, int]:
    """The count to add, with a notice, if a model was fitted to the chunks of a sampled join."""
    if not blocks.sampled:
        return {}
    rows = sum(chunk.rows.size for chunk in blocks.chunks)
    job.notice(
        f"the join has {blocks.rows(blocks.counts):,.0f} rows, which is over max_listed_rows:"
        f" the model is fitted to a uniform sample of {rows:,}"
    )
    return {"sampled_rows": rows}
