"""Settings and arguments, checked against their annotations."""

import functools
import inspect
import math
import numbers
import operator
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np

from probrec.ops import display
from probrec.ops.frozen import Frozen


class Bound(NamedTuple):
    """A condition on a setting, and how to say it."""

    holds: Callable[[Any], bool]
    words: str


Positive = Annotated[float, Bound(lambda x: x > 0, "a positive number")]
NonNegative = Annotated[float, Bound(lambda x: x >= 0, "a number, 0 or more")]
Count = Annotated[int, Bound(lambda x: x >= 1, "a whole number, 1 or more")]
Whole = Annotated[int, Bound(lambda x: x >= 0, "a whole number, 0 or more")]
Share = Annotated[float, Bound(lambda x: 0 < x < 1, "a fraction between 0 and 1")]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type that `annotation` states, or a `ValueError` that says what is allowed.

    Numbers, booleans, literals, types with a `Bound` and unions of these are checked; other types
    pass as they are.
    """
    if isinstance(value, jax.core.Tracer):  # It was checked before it was traced.
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.ndim == 0:
        value = value.item()
    allowed = []
    for option in _options(annotation):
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
        elif bound and not bound.holds(value):
            allowed.append(bound.words)
        elif value is not None:
            return value
    raise ValueError(f"{name} must be {' or '.join(allowed) or 'given'}, not {value!r}.")


def _options(annotation: Any) -> tuple[Any, ...]:
    union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if union else (annotation,)


def _unbounded(annotation: Any) -> Any:
    """`Count | None` as `int | None`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return arguments[0]
    if origin is tuple:
        return types.GenericAlias(tuple, tuple(map(_unbounded, arguments)))
    options = _options(annotation)
    return functools.reduce(operator.or_, map(_unbounded, options)) if options[1:] else annotation


@functools.cache
def _annotation(kind: type, name: str) -> Any:
    """A field's annotation as it was declared."""
    owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
    bounded = vars(owner).get("_bounded", {})
    return bounded.get(name) or typing.get_type_hints(owner, include_extras=True)[name]


def _setting(kind: type, name: str, value: object) -> object:
    return checked(f"{kind.__name__}'s {name}", value, _annotation(kind, name))


_PLAIN = {type(None), bool, int, float, str}
_cached_setting: Any = functools.lru_cache(2**12, typed=True)(_setting)
"""`_setting` for values of the `_PLAIN` types, cached since requests check the same few often."""


class Settings(Frozen):
    """The base of what users construct. Each field is checked against its annotation."""

    _bounded: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        # Bounds are kept apart from the annotations, so that `help` and editors show plain types.
        declared = inspect.get_annotations(cls)
        plain = {name: _unbounded(annotation) for name, annotation in declared.items()}
        cls._bounded = {name: kind for name, kind in declared.items() if kind != plain[name]}
        cls.__annotations__ = plain
        super().__init_subclass__()

    def __post_init__(self) -> None:
        for name, value in self.fields().items():
            check = _cached_setting if type(value) in _PLAIN else _setting
            object.__setattr__(self, name, check(type(self), name, value))

    def __repr__(self) -> str:
        shown = [f"{name}={_brief(v)}" for name, v in self.fields().items() if v is not None]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_html_(self) -> str:
        return display.table(self._outline())

    def _outline(self) -> display.Outline:
        rows = {name: _brief(value) for name, value in self.fields().items()}
        return display.Outline(type(self).__name__, rows)


def _brief(value: object) -> str:
    """A setting as it is shown: parts in full, and a long sequence of numbers by its ends."""
    if type(value) is tuple:  # An optimizer is a named tuple, of functions.
        shown = [_brief(entry) for entry in value]
        if len(shown) > 6 and not isinstance(value[0], Settings):
            shown[2:-1] = ["..."]
        return f"[{', '.join(shown)}]"
    text = f"{value:.4g}" if isinstance(value, float) else repr(value)
    return text if len(text) < 40 or isinstance(value, Settings | str) else "..."
