"""Today's SQL functions, views, triggers and policies, in a file for each subject.

The files are applied after the revisions in migrations/, and again whenever they change, so every
statement in them must be safe to run twice. A function that users call has a COMMENT. The name of
any other starts with an underscore.
"""

import hashlib
from functools import cache
from importlib.resources import files

# A view, a policy or a function in plain SQL must come after whatever it uses.
FILES = (
    "before",
    "roles",
    "names",
    "sharing",
    "versions",
    "jobs",
    "leases",
    "retraining",
    "policies",
    "arrays",
    "weights",
    "features",
    "polynomials",
    "forests",
    "scoring",
    "vertices",
    "embeddings",
    "indexes",
    "search",
    "labels",
    "after",
)


@cache
def definitions() -> str:
    """Return the text of all the files, as one script."""
    folder = files(__name__)
    return "\n".join((folder / f"{name}.sql").read_text(encoding="utf-8") for name in FILES)


@cache
def digest() -> str:
    """Return a short hash that changes whenever one of the files does."""
    return hashlib.sha256(definitions().encode()).hexdigest()[:16]
