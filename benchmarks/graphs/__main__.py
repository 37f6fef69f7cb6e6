"""Measure the graph models. JOINFIT_DATA names the folder that holds the public graphs."""

import argparse
import sys
from contextlib import nullcontext

from benchmarks.graphs import datasets, joins, large, paper, peers, quality, ranks, searches
from joinfit.sql.embedded import temporary_server

BENCHMARKS = {
    "peers": peers.peers,
    "table1": paper.table1,
    "table2": paper.table2,
    "untuned": quality.untuned,
    "recommend": quality.recommend,
    "categories": quality.categories,
    "warm": quality.warm,
    "large": large.large,
    "joins": joins.joins,
    "ranks": ranks.ranks,
    "searches": searches.searches,
}
GENERATED = ("joins", "ranks", "searches")  # these make their own tables


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.graphs", description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--graphs", nargs="+", help="only these graphs")
    parser.add_argument("--only", nargs="+", help="only these rows, such as gensim or 3+B")
    parser.add_argument("--dsn", help="a scratch database that keeps the tables between runs")
    parser.add_argument("--peers-python", default=sys.executable, help="the peers' interpreter")
    arguments = parser.parse_args()
    with nullcontext(arguments.dsn) if arguments.dsn else temporary_server() as dsn:
        if arguments.benchmark == "large":
            datasets.ensure_large(dsn)
        elif arguments.benchmark not in GENERATED:
            datasets.ensure_small(dsn)
        for line in BENCHMARKS[arguments.benchmark](dsn, arguments):
            print(line, flush=True)


if __name__ == "__main__":
    main()
