"""Frozen dataclasses that are pytrees, and settings that check themselves."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, Self, dataclass_transform

import jax
import numpy as np

_STATIC = (type(None), bool, int, str, tuple)


@dataclass_transform(frozen_default=True)
class Frozen:
    """A subclass is a frozen dataclass and a pytree, with no decorator.

    `None`, booleans, integers, strings and tuples are static. Floats, arrays and nested
    pytrees are leaves, so changing one does not compile anything again.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def fields(self) -> dict[str, Any]:
        """The fields by name, in the order they are declared."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}  # type: ignore[arg-type]

    def _flatten(self) -> tuple[list[Any], Any]:
        fields = self.fields()
        static = tuple((name, v) for name, v in fields.items() if isinstance(v, _STATIC))
        leaves = {name: v for name, v in fields.items() if not isinstance(v, _STATIC)}
        return list(leaves.values()), (tuple(leaves), static)

    @classmethod
    def _unflatten(cls, structure: Any, leaves: Any) -> Self:
        # Not through the constructor: its checks would run on tracers.
        names, static = structure
        self = object.__new__(cls)
        vars(self).update(static, **dict(zip(names, leaves, strict=True)))
        return self


class Bound(NamedTuple):
    """A condition on a numeric setting, and how to say it."""

    holds: Callable[[float], bool]
    words: str


Positive = Annotated[float, Bound(lambda x: x > 0, "a positive number")]
NonNegative = Annotated[float, Bound(lambda x: x >= 0, "a number, 0 or more")]
Count = Annotated[int, Bound(lambda x: x >= 1, "a whole number, 1 or more")]
Whole = Annotated[int, Bound(lambda x: x >= 0, "a whole number, 0 or more")]
Share = Annotated[float, Bound(lambda x: 0 < x < 1, "a number between 0 and 1, such as 0.9")]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type that `annotation` states, or a `ValueError` that says what is allowed.

    Numbers, booleans, literals and unions of these are checked; other types pass as they are.
    """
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


class Settings(Frozen):
    """What users construct: each field is checked against its annotation."""

    def __post_init__(self) -> None:
        annotations = _annotations(type(self))
        for name, value in self.fields().items():
            label = f"{type(self).__name__}'s {name}"
            object.__setattr__(self, name, checked(label, value, annotations[name]))

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            text = f"{value:.4g}" if isinstance(value, float) else repr(value)
            return text if len(text) < 40 or isinstance(value, Settings) else "..."

        shown = [f"{name}={brief(v)}" for name, v in self.fields().items() if v is not None]
        return f"{type(self).__name__}({', '.join(shown)})"
