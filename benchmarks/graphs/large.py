"""A generated graph of Wikipedia's size: 1.8M vertices and 28M edges."""

from benchmarks.graphs.measure import train_apart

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
        counts, settings, took = train_apart(dsn, "SELECT src, dst FROM links", **_RUNS[name])
        yield (
            f"{name}: {counts['vertices']:,} vertices, {counts['edges']:,} edges,"
            f" {settings['steps'] * settings['batch_size']:,} walks in {took}"
        )
