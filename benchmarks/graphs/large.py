"""A generated graph of Wikipedia's size: 1.8M vertices and 28M edges."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.graphs.measure import train

_RUNS = {
    "load": {"start": "random", "dim": 1, "steps": 0},
    "categories": {
        "model_type": "category_embedding",
        "categories": "SELECT vertex, category FROM link_categories",
        "preset": "paper",
    },
    "default": {},
}


def large(dsn, arguments):
    for name in arguments.only or _RUNS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # for its own peak memory
            yield pool.submit(_run, dsn, name).result()


def _run(dsn, name):
    model, seconds = train(dsn, "SELECT src, dst FROM links", **_RUNS[name])
    counts, settings = model.record.counts, model.record.parameters["settings"]
    stages = ", ".join(f"{stage} {took:.1f}" for stage, took in model.record.timings.items())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return (
        f"{name}: {counts['vertices']:,} vertices, {counts['edges']:,} edges,"
        f" {settings['steps'] * settings['batch_size']:,} walks in {seconds:.1f} s ({stages});"
        f" peak {peak:.2f} GB"
    )
