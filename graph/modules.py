"""The Torch modules of `category_embedding` and `node_classifier`.

`node_embedding` needs none of its own, as its module is a plain `Table`.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from joinfit.graph import _kernels
from joinfit.graph.batch import Bags, Batch
from joinfit.graph.labels import is_exclusive
from joinfit.graph.ops import gather, pair_loss
from joinfit.graph.table import Table


class CategorySums(nn.Module):
    """Gives each vertex the sum of its categories' vectors.

    `memberships` has shape (vertices, categories), and `table` has a row for each category.
    """

    def __init__(self, memberships: "csr_array[np.bool_]", table: Table) -> None:
        super().__init__()
        self.table = table
        offsets, members = memberships.indptr.astype(np.int64), memberships.indices.astype(np.int32)
        self._bags = offsets, members, memberships.shape[1]

    def prepare(self, vertices: Tensor) -> tuple[Tensor, Bags, Bags]:
        """Look up the categories of `vertices`, on a sampling thread.

        Return the distinct categories, each vertex's positions among them, and the inverse, which
        lists each category's vertices for the gradient.
        """
        rows, offsets, places, holders = _kernels.select_bags(*self._bags, vertices.numpy())
        inverse = _kernels.group(places, len(rows), holders)
        return torch.from_numpy(rows), Bags.of(offsets, places), Bags.of(*inverse)

    def forward(self, rows: Tensor, bags: Bags, inverse: Bags) -> Tensor:
        """Return the vertices' vectors, of shape (n, dim), from the results of `prepare`."""
        return gather(self.table(rows), bags, inverse)


class LabelLoss(nn.Module):
    """The loss of an embedding that is trained together with a classifier.

        (1 − q) × pair_loss + q × (cross-entropy + penalty / 2 × ‖weight‖²)

    The cross-entropy is of a logistic regression on the vectors. A labelled vertex counts in it
    once for each of the batch's subgraphs that holds the vertex.
    """

    def __init__(self, labels: "csr_array[np.bool_]", dim: int, q: float, penalty: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(dim, labels.shape[1]))
        self.bias = nn.Parameter(torch.zeros(labels.shape[1]))
        self._labels, self._labelled = labels, np.diff(labels.indptr) > 0
        self._exclusive = is_exclusive(labels)
        self._q, self._penalty = q, penalty

    def prepare(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the positions of the batch's labelled vertices, and their labels as 0s and 1s."""
        vertices = batch.vertices.numpy()
        rows = np.flatnonzero(self._labelled[vertices] & (batch.draws.numpy() > 0))
        return torch.from_numpy(rows), torch.from_numpy(self._labels[vertices[rows]].toarray())

    def forward(self, vectors: Tensor, batch: Batch, rows: Tensor, targets: Tensor) -> Tensor:
        """Return the batch's summed loss. `rows` and `targets` are the results of `prepare`."""
        logits = torch.addmm(self.bias, vectors.index_select(0, rows), self.weight)
        if self._exclusive:
            losses = functional.cross_entropy(logits, targets.float(), reduction="none")
        else:
            losses = (functional.softplus(logits) - targets * logits).sum(1)
        head = losses @ batch.draws[rows].float() + self._penalty / 2 * self.weight.square().sum()
        return (1 - self._q) * pair_loss(vectors, batch) + self._q * head
