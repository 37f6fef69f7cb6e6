"""Tables 1 and 2 of Veitch, Austern, Zhou, Blei and Orbanz (AISTATS 2019), beside ours."""

import numpy as np

from benchmarks.graphs.measure import SPLITS, embed_and_score, train

GRAPHS = ("blogcatalog3", "ppi")
TABLE_1 = {
    "1+B": ("skipgram_walk", "unigram", (0.18, 0.16)),
    "2+A": ("induced_walk", "induced", (0.08, 0.08)),
    "2+B": ("induced_walk", "unigram", (0.18, 0.16)),
    "3+A": ("p_sampling", "induced", (0.17, 0.14)),
    "3+B": ("p_sampling", "unigram", (0.22, 0.16)),
    "4+B": ("uniform_edge", "unigram", (0.21, 0.15)),
}
TEST_VERTICES = ("uniform", "p_sampling", "walk")
TABLE_2 = {  # 3+B
    "blogcatalog3": (0.30, 0.34, 0.35),
    "ppi": (0.30, 0.37, 0.39),
}
CLASSIFIERS = {
    "default": ({}, SPLITS),
    "simultaneous": ({"label_weight": 0.001}, SPLITS),
    "paper": ({"preset": "paper", "sampler": "p_sampling", "batch_size": 16}, 1),
}


def table1(dsn, arguments):
    for table in arguments.graphs or GRAPHS:
        for cell in arguments.only or TABLE_1:
            sampler, negatives, published = TABLE_1[cell]
            options = {"preset": "paper", "sampler": sampler, "negatives": negatives}
            score, seconds = embed_and_score(dsn, table, **options)
            wanted = published[GRAPHS.index(table)]
            yield f"{table:13} {cell} published {wanted:.2f}, ours {score:.3f} in {seconds:.1f} s"
            if score < wanted - 0.02:  # is it the optimum that differs, or the time to reach it?
                score, seconds = embed_and_score(dsn, table, steps=200_000, **options)
                yield f"{table:13} {cell} with four times the steps {score:.3f} in {seconds:.1f} s"


def table2(dsn, arguments):
    yield "Ours is on hidden vertices only, with k labels each. The paper's scorer, as we read it,"
    yield "counts training vertices too and predicts k + 1 labels."
    for table in arguments.graphs or GRAPHS:
        for name in arguments.only or CLASSIFIERS:
            options, seeds = CLASSIFIERS[name]
            for how, published in zip(TEST_VERTICES, TABLE_2[table], strict=True):
                runs = [_classify(dsn, table, how, seed, options) for seed in range(seeds)]
                top_k, own, seconds = np.mean(runs, axis=0)
                yield (
                    f"{table:13} {name:13} {how:11} published {published:.2f}, ours {top_k:.3f}"
                    f" ({own:.3f} when k is not told) in {seconds:.1f} s"
                )


def _classify(dsn, table, how, seed, options):
    model, seconds = train(
        dsn,
        f"SELECT src, dst FROM {table}",
        model_type="node_classifier",
        labels=f"SELECT vertex, label FROM {table}_labels",
        eval_fraction=0.5,
        eval_sampler=how,
        refit=False,
        seed=seed,
        **options,
    )
    return model.metrics["macro_f1_top_k"], model.metrics["macro_f1"], seconds
