"""Graph models, trained by relational empirical risk minimisation (Veitch et al., 2019).

A model has three parts. A sampler draws random subgraphs, a Torch module gives each of their
vertices a vector, and a loss scores the vectors against the subgraphs' edges and non-edges.
Stochastic gradient descent then minimises the expected loss.

- `loader` reads a query into an `adjacency.Graph` or a `two_step.TwoStepGraph`.
- `samplers` draw a `batch.Batch` of subgraphs from either.
- `table` and `modules` hold the built-in models, which are made of the operations in `ops`.
- `trainer` takes the steps, and `fitting` sets it up from a job's options.
- `links` and `labels` predict edges and classes from the trained vectors.
"""
