"""Sizes rounded up, so that nearby shapes share compiled code."""

_COARSE = 2**11
"""Padding this much costs less than one compilation, however often the code runs."""


def power_of_two(size: float) -> int:
    """The least one that is no smaller."""
    return 1 << max(-int(-size // 1) - 1, 0).bit_length()


def power_of_four(size: float) -> int:
    """The least one that is no smaller. For small jobs, which come in every size."""
    return power_of_two(size**0.5) ** 2


def bucket(size: float, coarse: int = _COARSE) -> int:
    """A power of two up to `coarse`, then a multiple of it or, if large, up to 1/16 more."""
    top = power_of_two(size)
    step = max(min(top, coarse), top // 32)
    return -int(-size // step) * step
