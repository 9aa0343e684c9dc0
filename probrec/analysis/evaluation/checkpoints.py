"""The file from which `cross_validate` resumes, and how it recognises the same experiment."""

import contextlib
import dataclasses
import dis
import functools
import inspect
import itertools
import logging
import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import pandas as pd
from scipy import sparse

from probrec.data import Interactions, to_arrays
from probrec.ops import npz
from probrec.ops.digest import fingerprint
from probrec.ops.frozen import Frozen

Rows = list[dict[str, Any]]
"""The results of one fit: a row, or a row for each group."""

_SETTINGS = int, float, str, tuple, list, dict, Frozen
"""The types of those attributes of a class or a module that are taken for settings."""

_PLAIN = Frozen, Interactions, Mapping, tuple, type, ModuleType, Enum, os.PathLike, logging.Logger
"""The types that are compared whole, and not attribute by attribute."""


class Checkpoint:
    """The finished rows of each model, with fingerprints of all that they depend on.

    A function's settings are its code, its arguments and the variables that it reads. Some of those
    may be state, such as a cache or a counter. State is recognised by its changing while the
    function runs, and is not compared.
    """

    def __init__(
        self, path: str | os.PathLike[str], experiment: object, models: Mapping[Hashable, object]
    ) -> None:
        self.path, self.models, self.experiment = path, models, _digest(experiment)
        self.records: dict[str, dict[str, Any]] = {}
        if Path(path).expanduser().exists():
            header, _ = npz.read(path, "a checkpoint of cross_validate")
            if "models" not in header:
                raise self._mismatch("it was written by `fit`, or by an earlier release")
            if header.get("experiment") != self.experiment:
                raise self._mismatch("its folds or options differ")
            self.records = header["models"]
        for name, model in models.items():
            if not (record := self.records.get(repr(name))) or not record["rows"]:
                settings = dict(_settings(model))
                self.records[repr(name)] = {"settings": settings, "state": [], "rows": {}}
            elif _changed(record["settings"], model) - set(record["state"]):
                raise self._mismatch(f"the model {name!r} differs")
        self._write()  # A file that cannot be written is refused before any work is done.

    def rows(self, name: Hashable, run: str, compute: Callable[[], Rows]) -> Rows:
        """The stored rows of one run of a model. If there are none, they are computed and saved."""
        record, model = self.records[repr(name)], self.models[name]
        if run not in record["rows"]:
            before = dict(_settings(model))
            try:
                record["rows"][run] = compute()
            finally:  # An interrupted call may have changed its state too.
                record["state"] = sorted(_changed(before, model).union(record["state"]))
                self._write()
        return record["rows"][run]

    def _write(self) -> None:
        npz.write(self.path, {"experiment": self.experiment, "models": self.records}, {})

    def _mismatch(self, cause: str) -> ValueError:
        return ValueError(
            f"{Path(self.path).name} is of another experiment: {cause}. Name another file, or "
            "delete that one."
        )


def _changed(old: Mapping[str, str], model: object) -> set[str]:
    return {path for path, _ in old.items() ^ set(_settings(model))}


def _settings(
    value: object, path: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, str]]:
    """A (path, fingerprint) pair for each setting. `above` identifies the objects on the path."""
    if id(value) in above:
        return
    above = (*above, id(value))
    if (attributes := _attributes(value)) is None:
        yield path, _digest_of_plain(value, above)
        return
    for name, each in attributes.items():
        yield from _settings(each, f"{path}.{name}", above)


def _digest(value: object, above: tuple[int, ...] = ()) -> str:
    return fingerprint(sorted(_settings(value, "", above)))


def _attributes(value: object) -> Mapping[str, object] | None:
    """What decides the behaviour of a function or an object, by name; None for a plain value."""
    if isinstance(value, functools.partial):
        return {"(function)": value.func, "(arguments)": value.args, **value.keywords}
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, FunctionType):
        return _variables(value)
    if isinstance(value, _PLAIN) or hasattr(value, "__array__") or sparse.issparse(value):
        return None
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    if dataclasses.is_dataclass(value):  # Its other attributes are caches.
        names = [field.name for field in dataclasses.fields(value)]
    # A class may hold settings too. Its methods count only if the object is what gets called.
    kinds = (*_SETTINGS, *[FunctionType] * callable(value))
    members = inspect.getmembers_static(type(value), lambda member: isinstance(member, kinds))
    found = {name: each for name, each in members if name[0] != "_" or name == "__call__"}
    found |= {name: getattr(value, name, None) for name in names}
    return found | {"(class)": type(value)} if found else None


def _variables(function: FunctionType) -> dict[str, object]:
    """A function's code and defaults, what it closes over, and the globals that it names.

    An imported function is known by its name, so that a whole library is not read.
    """
    code = function.__code__
    found = {"(code)": code, "(defaults)": (function.__defaults__, function.__kwdefaults__)}
    for name in _names(code, "LOAD_GLOBAL") & function.__globals__.keys():
        value = function.__globals__[name]
        is_imported = isinstance(value, FunctionType) and value.__module__ != function.__module__
        found[name] = value.__qualname__ if is_imported else value
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable may have no value yet.
            found[name] = cell.cell_contents
    # A module, a class or a function may hold settings too, as in `config.K`.
    holders = {n: v for n, v in found.items() if isinstance(v, ModuleType | type | FunctionType)}
    for (name, holder), attribute in itertools.product(holders.items(), _names(code, "LOAD_ATTR")):
        if isinstance(value := inspect.getattr_static(holder, attribute, None), _SETTINGS):
            found[f"{name}.{attribute}"] = value
    return found


def _names(code: CodeType, operation: str) -> set[str]:
    """Those that the code, or any within it, loads by one operation."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname == operation}
    inner = (_names(each, operation) for each in code.co_consts if isinstance(each, CodeType))
    return names.union(*inner)


def _digest_of_plain(value: object, above: tuple[int, ...]) -> str:
    if isinstance(value, Interactions):
        return fingerprint(to_arrays(value))
    if isinstance(value, CodeType):  # Without its line numbers, which other edits move.
        return _digest((value.co_code, value.co_names, value.co_consts), above)
    if isinstance(value, Mapping | set | frozenset):
        members = value.items() if isinstance(value, Mapping) else value
        return fingerprint(sorted(_digest(each, above) for each in members))
    if isinstance(value, tuple | list):
        return fingerprint([_digest(each, above) for each in value])
    if isinstance(value, pd.Series | pd.DataFrame):
        return fingerprint(value, value.axes, repr(value.index.names))
    if isinstance(value, sparse.sparray | sparse.spmatrix):
        return fingerprint(value.shape, sparse.find(value))
    if isinstance(value, Frozen) or (hasattr(value, "__array__") and not isinstance(value, type)):
        return fingerprint(value)
    if isinstance(value, ModuleType):
        return value.__name__
    return fingerprint(re.sub(" at 0x[0-9a-fA-F]+", "", repr(value)))
