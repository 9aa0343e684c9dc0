"""Sizes rounded up, so that nearby shapes share compiled code."""

import math

_COARSE = 2**11
"""Padding this much costs less than one compilation, however often the code runs."""


def power_of_two(size: float) -> int:
    """The smallest power of two that is at least `size`."""
    return 1 << max(math.ceil(size) - 1, 0).bit_length()


def power_of_four(size: float) -> int:
    """The smallest power of four that is at least `size`. It suits small jobs of any size."""
    return power_of_two(size**0.5) ** 2


def bucket(size: float, coarse: int = _COARSE) -> int:
    """`size` rounded up: to a power of two until `coarse`, then by at most `coarse` or 1/16."""
    top = power_of_two(size)
    step = max(min(top, coarse), top // 32)
    return math.ceil(size / step) * step
