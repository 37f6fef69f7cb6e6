"""Importing what is needed only now."""

import gc
from pkgutil import resolve_name
from typing import Any


def load(name: str) -> Any:
    """A module, or with `module:name` something in it.

    Libraries make many objects as they load, and no garbage, so collecting meanwhile is wasted.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        if collecting:
            gc.enable()
