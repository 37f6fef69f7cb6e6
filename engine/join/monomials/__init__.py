"""The monomial sink, which sums products of any degree over a join, and can do so by group.

A model of degree d needs the sums of all monomials up to degree 2d. Categories are never expanded
into one-hot columns. Instead, the monomials that contain a set of categories are the monomials in
the numbers, grouped by those categories. The entry points are in `read.py` and `grouped.py`, and
the method is stated in `elimination.py`.

In this package a *variable* is a feature of the space NUMBERS, named by its position there, and a
*subset* is a sorted tuple of categories.
"""
