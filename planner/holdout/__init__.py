"""Decide which rows are held out, so that no label is both trained on and tested on.

`split` assigns each row to a fold by a hash of a key, or by an order. The rest finds that key. From
the SQL, `label_row` finds the row that a join repeats, and `windows` finds a label that comes from
a moving window. From a sample of the data, `check` finds copies that the SQL does not show, with
the statistical tests in `copies`, `combinations` and `identical_rows`.

*Copies* are rows that repeat one observation of the label, as an order's lines repeat its total.
"""
