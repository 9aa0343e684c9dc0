"""Frozen dataclasses that are pytrees."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax

PyTree = Any
"""Arrays, nested in any of the containers that JAX knows. No type can say more than this."""

_Structure = tuple[tuple[str, ...], tuple[tuple[str, object], ...]]
"""The names of the fields that are leaves, and the names and values of the static ones."""

_fields: Any = functools.cache(dataclasses.fields)


def _is_static(value: object, traced: bool) -> bool:
    """Whether a field's value is a part of the pytree's structure, and not a leaf."""
    if isinstance(value, tuple):
        return not (traced or any(isinstance(entry, Frozen) for entry in value))
    return value is None or isinstance(value, (int, str))


@dataclass_transform(frozen_default=True)
class Frozen:
    """A subclass is a frozen dataclass and a pytree, with no decorator.

    `None`, booleans, integers, strings and tuples of plain values are static. Floats, arrays and
    nested pytrees are leaves, so changing one does not compile anything again. So are the floats of
    the tuples that `_traced` names.
    """

    _traced: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed.

        Args:
            **changes: new values, by name.
        """
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def fields(self) -> dict[str, Any]:
        """The fields by name, in the order they are declared."""
        return {field.name: getattr(self, field.name) for field in _fields(type(self))}

    def _flatten(self) -> tuple[list[PyTree], _Structure]:
        leaves, static = {}, []  # One plain loop, since every call of compiled code runs it.
        for field in _fields(type(self)):
            if _is_static(value := getattr(self, field.name), field.name in self._traced):
                static.append((field.name, value))
            else:
                leaves[field.name] = value
        return list(leaves.values()), (tuple(leaves), tuple(static))

    @classmethod
    def _unflatten(cls, structure: _Structure, leaves: Iterable[PyTree]) -> Self:
        # The constructor is bypassed, since its checks would run on tracers.
        names, static = structure
        self = object.__new__(cls)
        vars(self).update(static, **dict(zip(names, leaves, strict=True)))
        return self
