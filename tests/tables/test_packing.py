from itertools import product

import numpy as np

from joinfit.sql.packing import Field, Packing


def test_integers_that_share_a_word_come_back_exactly(pg):
    values = [None, -(2**31), 1 - 2**31, -1, 0, 1, 2**31 - 1]
    expected = list(product(values, values))
    pg.execute("CREATE TABLE t (a int, b int)")
    pg.cursor().executemany("INSERT INTO t VALUES (%s, %s)", expected)
    packing = Packing([Field("a", "int4"), Field("b", "int4")])
    [(_, _, data)] = pg.execute(packing.select("TABLE t"), binary=True)
    columns = (np.where(nulls, None, column) for column, nulls in packing.unpack(data).values())
    assert list(zip(*columns, strict=True)) == expected
