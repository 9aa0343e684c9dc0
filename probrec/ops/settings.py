"""Settings and arguments, checked against their annotations."""

import functools
import math
import numbers
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import jax
import numpy as np

from probrec.ops.frozen import Frozen


class Bound(NamedTuple):
    """A condition on a numeric setting, and how to say it."""

    holds: Callable[[float], bool]
    words: str

    def __repr__(self) -> str:
        return repr(self.words)  # as `help` shows it in a signature


Positive = Annotated[float, Bound(lambda x: x > 0, "a positive number")]
NonNegative = Annotated[float, Bound(lambda x: x >= 0, "a number, 0 or more")]
Count = Annotated[int, Bound(lambda x: x >= 1, "a whole number, 1 or more")]
Whole = Annotated[int, Bound(lambda x: x >= 0, "a whole number, 0 or more")]
Share = Annotated[float, Bound(lambda x: 0 < x < 1, "a fraction between 0 and 1")]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type that `annotation` states, or a `ValueError` that says what is allowed.

    Numbers, booleans, literals and unions of these are checked; other types pass as they are.
    """
    if isinstance(value, jax.core.Tracer):  # It was checked before it was traced.
        return value
    union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.ndim == 0:
        value = value.item()
    allowed = []
    for option in typing.get_args(annotation) if union else (annotation,):
        origin, arguments = typing.get_origin(option), typing.get_args(option)
        kind, bound = arguments if origin is Annotated else (option, None)
        if kind in (int, float):
            number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
            finite = number and not isinstance(value, bool) and math.isfinite(value)
            if finite and (bound is None or bound.holds(value)):
                return kind(value)
            allowed.append(bound.words if bound else f"a finite {kind.__name__}")
        elif origin is Literal or kind in (bool, type(None)):
            choices = arguments or ((True, False) if kind is bool else (None,))
            if any(isinstance(value, type(choice)) and value == choice for choice in choices):
                return value
            allowed.extend(map(repr, choices))
        elif origin is tuple:
            if isinstance(value, list | tuple | np.ndarray):
                return tuple(checked(name, entry, arguments[0]) for entry in value)
            allowed.append("a sequence")
        elif value is not None:
            return value
    raise ValueError(f"{name} must be {' or '.join(allowed) or 'given'}, not {value!r}.")


_annotations: Callable[[Any], dict[str, Any]] = functools.cache(
    functools.partial(typing.get_type_hints, include_extras=True)
)


def _setting(kind: Any, name: str, value: Any) -> Any:
    return checked(f"{kind.__name__}'s {name}", value, _annotations(kind)[name])


_PLAIN = {type(None), bool, int, float, str}
_known_setting: Any = functools.lru_cache(2**12, typed=True)(_setting)
"""For values of the `_PLAIN` types. A request checks the same few again and again."""


class Settings(Frozen):
    """What users construct: each field is checked against its annotation."""

    def __post_init__(self) -> None:
        for name, value in self.fields().items():
            check = _known_setting if type(value) in _PLAIN else _setting
            object.__setattr__(self, name, check(type(self), name, value))

    def __repr__(self) -> str:
        shown = [f"{name}={_brief(v)}" for name, v in self.fields().items() if v is not None]
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    """A setting as it is shown: parts in full, and a long sequence of numbers by its ends."""
    if isinstance(value, tuple):
        shown = [_brief(entry) for entry in value]
        if len(shown) > 6 and not isinstance(value[0], Settings):
            shown[2:-1] = ["..."]
        return f"[{', '.join(shown)}]"
    text = f"{value:.4g}" if isinstance(value, float) else repr(value)
    return text if len(text) < 40 or isinstance(value, Settings | str) else "..."
