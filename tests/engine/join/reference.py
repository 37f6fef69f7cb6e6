"""The right answers, from the join as PostgreSQL materialises it and from dense NumPy."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from psycopg.sql import Identifier

from joinfit.engine.job import Job
from joinfit.engine.join.covariance.read import read_moments
from joinfit.engine.trainer import TrainingRequest
from joinfit.engine.training.data_options import feature_chooser

INTEGERS, NUMERIC, FLOATS = {20, 21, 23}, 1700, {700, 701}
TIMES = {1082, 1083, 1114, 1184, 1186}
EXACT = {"l2_reg": 0.1, "eval_fraction": 0}


@dataclass
class Join:
    """A query's labelled rows. The label is the first number, and NULL is NaN or None."""

    numbers: dict[str, np.ndarray]
    categories: dict[str, np.ndarray]
    unlabelled: int = 0

    @classmethod
    def of(cls, pg, query, label="y", categorical=(), id_columns=()):
        described = pg.execute(f"SELECT * FROM (\n{query}\n) q LIMIT 0".encode()).description
        types = {column.name: column.type_code for column in described}
        numbers, categories = {}, {}
        for name in sorted(
            (n for n in types if n not in id_columns), key=lambda name: name != label
        ):
            column, oid = Identifier(name).as_string(), types[name]
            if name in categorical or oid not in {*INTEGERS, NUMERIC, *FLOATS, *TIMES}:
                categories[name] = f"{'trim_scale' * (oid == NUMERIC)}({column})::text"
            else:
                numbers[name] = f"extract(epoch FROM {column})" if oid in TIMES else column
        listed = ", ".join(
            [*(f"{each}::float8" for each in numbers.values()), *categories.values()]
        )
        select = f"WITH q AS MATERIALIZED (\n{query}\n) SELECT {listed} FROM q"
        rows = pg.execute(select.encode()).fetchall()
        labelled = [row for row in rows if row[0] is not None]
        columns = iter(np.array(labelled, object).reshape(-1, len(numbers) + len(categories)).T)
        return cls(
            {name: next(columns).astype(float) for name in numbers},
            {name: next(columns) for name in categories},
            len(rows) - len(labelled),
        )

    @property
    def label(self):
        return next(iter(self.numbers.values()))

    def where(self, kept):
        return Join(
            {name: values[kept] for name, values in self.numbers.items()},
            {name: values[kept] for name, values in self.categories.items()},
        )

    def sigma(self, moments):
        """The sum of h hᵀ, in the coordinates that `moments` lays out."""
        h = [np.ones(len(self.label))]
        for feature, shift in zip(moments.features.numbers, moments.shifts, strict=True):
            values = self.numbers[feature.column]
            h += [np.nan_to_num(values - shift), np.isnan(values)]
        for feature, levels in zip(moments.features.categories, moments.levels, strict=True):
            h += [self.categories[feature.column] == level for level in levels]
        h = np.array(h, float)
        return h @ h.T

    def design(self, training=None):
        """The names and values of the features, with the means and levels of `training`."""
        training = training or self
        columns = {}
        for name, values in list(self.numbers.items())[1:]:
            known = training.numbers[name][~np.isnan(training.numbers[name])]
            columns[name, None] = np.nan_to_num(values, nan=known.mean() if len(known) else 0)
        for name, values in self.categories.items():
            levels = dict.fromkeys(training.categories[name])
            columns |= {(name, level): values == level for level in levels}
        matrix = np.array(list(columns.values()), float).reshape(len(columns), len(self.label))
        return list(columns), matrix.T

    def ridge(self, l2_reg, standardize=True, fit_intercept=True):
        """The weights by (feature, category). The SVD gives those of least norm if l2_reg is 0."""
        names, x = self.design()
        y = self.label
        scales = np.ones(len(names))
        if standardize:
            numeric = slice(len(self.numbers) - 1)
            scales[numeric] = np.where(np.ptp(x[:, numeric], axis=0), x[:, numeric].std(axis=0), 1)
        x_mean, y_mean = x.mean(axis=0) * fit_intercept, y.mean() * fit_intercept
        u, s, vt = np.linalg.svd((x - x_mean) / scales, full_matrices=False)
        kept = s > 1e-10 * s.max(initial=0)
        gains = s[kept] / (s[kept] ** 2 + l2_reg * len(y))
        weights = vt[kept].T @ (gains * (u[:, kept].T @ (y - y_mean))) / scales
        intercept = {("(intercept)", None): y_mean - x_mean @ weights}
        return intercept | dict(zip(names, weights, strict=True))

    def predict(self, weights, training=None):
        names, x = self.design(training)
        return weights["(intercept)", None] + x @ [weights[name] for name in names]


def moments_of(session, query, **options):
    """joinfit's moments of a query whose label is y, and the text of its plan."""
    training = TrainingRequest.check(query, {"model_type": "linear_reg", "label": "y"} | options)
    job = Job(session, training.query, training.options, load_record=None)
    choose = feature_chooser(job, "number", cut_into_folds=job.options["l2_reg"] is None)
    moments = read_moments(job, choose)
    return moments, moments.plan


def dense(moments, parts=None):
    """Σ over some parts, with the levels that dependencies determine written out."""
    size = 1 + 2 * len(moments.shifts) + moments.offsets[-1]
    sums = (moments.folds[part] for part in (moments.folds if parts is None else parts))
    return sum((s.with_levels(moments.expansion).toarray() for s in sums), np.zeros((size, size)))


def level_spans(moments):
    """Where each category's levels lie in `dense`."""
    return [slice(*ends) for ends in pairwise(1 + 2 * len(moments.shifts) + moments.offsets)]


def assert_same_sums(found, expected, whole=None):
    """To 1e-9 of the largest that each entry of the `whole` could be."""
    whole = expected if whole is None else whole
    scale = np.sqrt(whole.diagonal() + max(whole[0, 0], 1))
    worst = np.abs(found - expected) / np.outer(scale, scale)
    i, j = np.unravel_index(worst.argmax(), worst.shape)
    assert worst[i, j] <= 1e-9, (
        f"Σ[{i}, {j}] is {found[i, j]}, not {expected[i, j]};"
        f" the rows are {found[0, 0]:g}, and should be {expected[0, 0]:g}"
    )


def assert_moments(moments, join):
    found = dict(zip((f.column for f in moments.features.categories), moments.levels, strict=True))
    found = {name: sorted(levels, key=repr) for name, levels in found.items()}
    expected = {name: sorted(set(values), key=repr) for name, values in join.categories.items()}
    assert found == expected, f"the levels are {found}, not {expected}"
    assert {feature.column for feature in moments.features.numbers} == set(join.numbers)
    assert_same_sums(dense(moments), join.sigma(moments))
    assert moments.unlabelled == join.unlabelled, "the counts of NULL labels differ"


def assert_exact(pg, session, query, **options):
    """Both placements give the sums of the query's rows, unaided by the last resort."""
    join = Join.of(pg, query, **options)
    for execution in ("client", "database"):
        moments, plan = moments_of(session, query, execution=execution, **EXACT | options)
        assert_moments(moments, join)
        assert "SQL failed" not in plan, plan
    return plan


def train(db, query, name=None, **options):
    """A linear model of y, with a fixed penalty and nothing held out unless the options say so."""
    return db.train(name, query, **{"model_type": "linear_reg", "label": "y"} | EXACT | options)


def weights_of(model):
    weights = {(row.feature, row.category): row.weight for row in model.weights()}
    assert len(weights) == len(model.weights())
    return weights


def assert_weights(model, expected, tolerance=1e-8):
    found = weights_of(model)
    assert found.keys() == expected.keys(), found.keys() ^ expected.keys()
    np.testing.assert_allclose(
        [found[name] for name in expected], list(expected.values()), tolerance, tolerance
    )


def section(plan, title):
    """The lines under a heading of a plan, as one."""
    lines = plan.split(f"\n{title}\n")[1].split("\n\n")[0] if f"\n{title}\n" in plan else ""
    return "\n".join(line.strip() for line in lines.splitlines())
