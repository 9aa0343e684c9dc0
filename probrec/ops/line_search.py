"""Minimise an expensive function of one positive number in a few calls."""

from collections.abc import Callable

import numpy as np


def line_search(loss: Callable[[float], float], start: float, factor: float, calls: int) -> float:
    """Step from `start` by `factor` until the loss turns, then take the parabola's vertex.

    Steps lengthen after the second in one direction, so a far minimum is still reached. A near one
    takes three calls, which is what SciPy's minimizers need for a bracket alone.
    """
    seen = {step: loss(start * factor**step) for step in (0.0, 1.0)}
    while True:
        steps = sorted(seen)
        best = min(steps, key=lambda step: (seen[step], abs(step)))
        at = steps.index(best)
        if 0 < at < len(steps) - 1:
            break
        if len(seen) >= calls:
            return start * factor**best
        step = best + (1 if at else -1) * max(len(seen) - 2, 1)
        seen[step] = loss(start * factor**step)
    around = steps[at - 1 : at + 2]
    curve, slope, _ = np.polyfit(around, [seen[step] for step in around], 2)
    vertex = np.clip(-slope / (2 * curve), around[0], around[2]) if curve > 1e-12 else best
    return float(start * factor**vertex)
