"""Keep Python's garbage collector from slowing down the import."""

import contextlib
import gc
from collections.abc import Iterator

_FROZEN_BY_PYTHON = 1000
"""Python 3.12 starts with about 400 frozen objects. A program's own `gc.freeze` makes far more."""


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """A block that makes many lasting objects, in which the collector does not run.

    Importing JAX, NumPyro, SciPy and pandas makes about 200,000. Searching them for garbage again
    and again would take a fifth of the import's time. The collector's settings are left as they
    were, and it can still collect every object.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_freeze_count() <= _FROZEN_BY_PYTHON:  # What the program froze must stay frozen.
            # This pair moves all objects to the oldest generation, which is seldom searched.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
