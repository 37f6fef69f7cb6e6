"""TPC-H's order tables at scale factor 1, from tpchgen-cli."""

import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.datasets.writing import copy_csv

_SCHEMA = {
    "lineitem": (
        """l_orderkey bigint, l_partkey integer, l_suppkey integer, l_linenumber integer,
        l_quantity numeric(15, 2), l_extendedprice numeric(15, 2), l_discount numeric(15, 2),
        l_tax numeric(15, 2), l_returnflag char(1), l_linestatus char(1), l_shipdate date,
        l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text,
        l_comment text""",
        "l_orderkey, l_linenumber",
    ),
    "orders": (
        """o_orderkey bigint, o_custkey integer, o_orderstatus char(1),
        o_totalprice numeric(15, 2), o_orderdate date, o_orderpriority text, o_clerk text,
        o_shippriority integer, o_comment text""",
        "o_orderkey",
    ),
    "customer": (
        """c_custkey integer, c_name text, c_address text, c_nationkey integer, c_phone text,
        c_acctbal numeric(15, 2), c_mktsegment text, c_comment text""",
        "c_custkey",
    ),
    "nation": (
        "n_nationkey integer, n_name text, n_regionkey integer, n_comment text",
        "n_nationkey",
    ),
    "part": (
        """p_partkey integer, p_name text, p_mfgr text, p_brand text, p_type text, p_size integer,
        p_container text, p_retailprice numeric(15, 2), p_comment text""",
        "p_partkey",
    ),
    "supplier": (
        """s_suppkey integer, s_name text, s_address text, s_nationkey integer, s_phone text,
        s_acctbal numeric(15, 2), s_comment text""",
        "s_suppkey",
    ),
}

TABLES = tuple(_SCHEMA)
QUERY = """SELECT l_extendedprice, l_quantity, l_discount, l_tax, l_shipmode, o_totalprice,
  o_orderpriority, c_acctbal, c_mktsegment, n_name, p_size, p_retailprice, p_brand, s_acctbal
FROM lineitem JOIN orders ON o_orderkey = l_orderkey JOIN customer ON c_custkey = o_custkey
JOIN nation ON n_nationkey = c_nationkey JOIN part ON p_partkey = l_partkey
JOIN supplier ON s_suppkey = l_suppkey"""


def load(connection: psycopg.Connection[Any]) -> None:
    program = Path(sysconfig.get_path("scripts")) / "tpchgen-cli"
    for table, (columns, key) in _SCHEMA.items():
        command = [program, "csv", "--scale-factor=1", f"--tables={table}", "--stdout", "--quiet"]
        text = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        connection.execute(f"CREATE TABLE {table} ({columns})")
        copy_csv(connection, table, text)
        connection.execute(f"ALTER TABLE {table} ADD PRIMARY KEY ({key})")
