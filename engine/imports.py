"""Import a module at the moment that it is needed, and as quickly as possible."""

import gc
from pkgutil import resolve_name
from typing import Any


def load(name: str) -> Any:
    """Import and return a module, or for `"module:name"` an object in it.

    Garbage collection is paused meanwhile, since libraries make many objects and no garbage as they
    load.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        if collecting:
            gc.enable()
