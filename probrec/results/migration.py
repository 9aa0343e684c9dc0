"""Files of earlier format versions, rewritten as the present one before anything is built.

A step works on what docs/saving.md sets out: the header's `fit`, and the arrays by name. So it
needs no class that has since changed or gone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Step = Callable[[dict[str, Any], dict[str, np.ndarray]], None]
"""Changes a file's `fit` and its arrays in place."""

_STEPS: dict[int, list[Step]] = {1: []}
"""For each earlier version, the steps that turn it into the next, in order."""

VERSION = len(_STEPS) + 1


def upgrade(version: int, fit: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Bring the contents of a file of `version` up to `VERSION`, in place."""
    for earlier in range(version, VERSION):
        for step in _STEPS[earlier]:
            step(fit, arrays)
