"""Read a join without materialising it.

The planner turns a query into join trees, one for each branch of a UNION ALL. `scan.py` reads each
relation of a tree once, and hands what it reads to a *sink*. There are three sinks, each in its own
package, whose `read.py` has the entry points:

- `covariance` sums the products of pairs of features, for linear models and PCA.
- `monomials` sums products of any degree, and by group, for polynomial and grouped models.
- `rows` keeps the rows in normalised form, for models that make many passes over them.

These terms are used throughout:

- A *number* is a numeric feature, and its *column* is its index in `Features.numbers`. Column 0 is
  the label.
- A number's *shift* is a typical value that is subtracted before summing, to keep precision.
- A *category* is a categorical feature, a *level* is one of its values, and a *code* is the
  integer that stands for a level.
- A *group* column is coded as a category is, but is no feature. It is a `group_by` column, or a
  label that is a class. `Features.coded` lists the categories, and then the group columns.
- A *node* is one relation of a join tree. A *dimension* is a node with one row for each key.
- A row's *split mask* is an integer that says which fold it is in, and whether it has a label.
- A *message* summarises a subtree for its parent. It has an *entry* for each join key and split
  mask (see `messages.py`).
- A *node scan* is the SQL that reads one node. It returns the node's rows, or else *views*, which
  are GROUP BY aggregates of them. The results arrive in *blocks* of rows.
- A *feature block* is a matrix of some of those rows' features (see `feature_blocks.py`).
"""
