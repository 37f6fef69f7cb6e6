"""A query's rows as a flat design matrix, and objectives that are worked out from it."""

import numpy as np
from scipy import sparse, special


class Flat:
    """The first column is the label. Text is categorical, and a column `w` is the rows' weight."""

    def __init__(self, pg, query, categorical=(), standardize=True, centre=True):
        cursor = pg.execute(query, binary=True)
        self.label, *names = (column.name for column in cursor.description)
        y, *values = zip(*(row for row in cursor.fetchall() if row[0] is not None), strict=True)
        columns = dict(zip(names, values, strict=True))
        self.y = np.array(y)
        self.w = np.array(columns.pop("w", np.ones(len(y))), float)
        self.keys, self.centres, self.scales, blocks = [], [], [], []
        texts = {c.name for c in cursor.description if c.type_code in (25, 1043)} | {*categorical}
        for name in (name for name in columns if name not in texts):
            x = np.array(columns[name], float)
            known = ~np.isnan(x)
            mean = np.average(x[known], weights=self.w[known])
            x[~known] = mean
            spread = np.sqrt(np.average((x - mean) ** 2, weights=self.w))
            self.keys.append((name, None))
            self.centres.append(mean * centre)
            self.scales.append(spread if standardize else 1)
            blocks.append(sparse.csr_array((x[:, None] - self.centres[-1]) / self.scales[-1]))
        for name in (name for name in columns if name in texts):
            places = {}
            codes = [places.setdefault(value, len(places)) for value in columns[name]]
            self.keys += [(name, None if level is None else str(level)) for level in places]
            self.centres += [0] * len(places)
            self.scales += [1] * len(places)
            blocks.append(sparse.csr_array((np.ones(len(y)), codes, np.arange(len(y) + 1))))
        self.x = sparse.hstack(blocks, format="csr")
        self.x.indices, self.x.indptr = self.x.indices.astype("i4"), self.x.indptr.astype("i4")

    def weights_of(self, model):
        """A model's intercepts, and its weights for these columns."""
        runs = {}
        for feature, category, weight, *output in model.weights():
            runs.setdefault(tuple(output), {})[feature, category] = weight
        own = np.array([[run[key] for run in runs.values()] for key in self.keys])
        intercepts = np.array([run["(intercept)", None] for run in runs.values()])
        return intercepts + self.centres @ own, own * np.c_[self.scales]

    def objective(self, loss, l2_reg, intercepts, weights):
        scores = self.x @ weights.reshape(len(self.keys), -1) + intercepts
        mean = np.average(loss(scores, self.y), weights=self.w)
        return mean + l2_reg / 2 * np.sum(weights**2)


def signs(scores, y):
    classes = np.unique(y)
    return np.where(y[:, None] == classes[len(classes) - scores.shape[1] :], 1, -1)


def logistic(scores, y):
    if scores.shape[1] == 1:
        return np.logaddexp(0, -scores * signs(scores, y))[:, 0]
    return special.logsumexp(scores, axis=1) - scores[signs(scores, y) > 0]


def exponential(scores, y):
    if scores.shape[1] == 1:
        return np.exp(-scores * signs(scores, y))[:, 0]
    return np.exp(scores.mean(axis=1) - scores[signs(scores, y) > 0])


def hinge(scores, y):
    return np.maximum(1 - scores * signs(scores, y), 0).sum(axis=1)


def poisson(scores, y):
    return special.kl_div(y.astype(float), np.exp(scores[:, 0]))
