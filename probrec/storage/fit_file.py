"""A fit as one file, in the format that docs/saving.md sets out. Every version stays readable."""

import dataclasses
import os
import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd

from probrec.core import Context
from probrec.data import Interactions, from_arrays, to_arrays
from probrec.ops import npz
from probrec.ops.backend import refuse_forked
from probrec.ops.frozen import Frozen
from probrec.ops.settings import Count, Settings, checked
from probrec.serving.fitted import Fitted
from probrec.storage import integrity, rounding
from probrec.storage.migration import VERSION, upgrade
from probrec.storage.rounding import Rounded

FORMAT = "probrec fit"
_LIBRARIES = ("probrec", "jax", "jaxlib", "numpyro", "optax", "numpy", "scipy", "pandas")
_WHAT = "a saved probrec fit"
_ROUNDED = "Its draws were rounded for saving. save(exact=True) keeps every bit."

Arrays = dict[str, np.ndarray]


class _Unfamiliar(ValueError):
    """A file that may be sound, but needs a newer probrec or a user's class."""


def write(fit: Fitted, path: str | os.PathLike[str], exact: bool) -> None:
    """See `Fit.save`."""
    fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(Fitted)}
    if not checked("exact", exact, bool) and (sites := rounding.rounded_sites(fit)):
        fields |= {"params": fit.params | sites, "details": _noted(fit.details, _ROUNDED)}
    if (compress := not exact and rounding.is_huge(fit)) and fit.choice is not None:
        context = fit.choice.context.replace(extras=rounding.shortened(fit.choice.context.extras))
        fields["choice"] = dataclasses.replace(fit.choice, context=context)
    arrays: Arrays = {}
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "libraries": _libraries(),
        "fit": {name: _encode(value, name, arrays) for name, value in _storable(fields).items()},
    }
    header["shapes"] = {name: a.shape for name, a in arrays.items()}
    npz.write(path, header, arrays, compress)


def read(path: str | os.PathLike[str], classes: type | Iterable[type] = ()) -> dict[str, Any]:
    """The fields of the `Fitted` in a file. Nothing that the file names is imported or run."""
    supplied = list(classes) if isinstance(classes, Iterable) else [classes]
    registry = _registry(supplied)
    refuse_forked()
    header, arrays = npz.read(path, _WHAT)
    if header.get("format") != FORMAT:
        hint = " It is a checkpoint: give it to fit(checkpoint=)." if "checkpoint" in header else ""
        raise ValueError(f"{path} is not {_WHAT}.{hint}")
    try:
        version = checked("version", header["version"], Count)
        if version > VERSION:
            raise _Unfamiliar(
                f"{path} has format version {version}, which is newer than this probrec can read "
                f"({VERSION}). Upgrade probrec."
            )
        for name, shape in header["shapes"].items() if version > 1 else ():
            if arrays[name].shape != tuple(shape):
                raise ValueError(f"{name} has shape {arrays[name].shape}, and was saved as {shape}")
        upgrade(version, header["fit"], arrays)
        _check_names(Fitted, header["fit"])
        fit = Fitted(**_decode({"dict": header["fit"]}, arrays, registry))
        rounding.restore_derived(fit)
        integrity.check(fit, built_in=all(map(_is_own, _classes(fit.model))))
    except _Unfamiliar:
        raise
    except Exception as error:  # A wrong value can upset pandas, JAX or a prior in any way.
        cause = str(error) if type(error) is ValueError else repr(error)
        own = " Or supply your classes as they were then." if supplied else ""
        raise ValueError(
            f"{path} is damaged or incomplete ({cause:.200}). Save it again.{own}"
        ) from error
    return fit.__getstate__()


def _classes(value: Any) -> Iterator[type]:
    """The class of a model, and those of the models that it holds."""
    if isinstance(value, Settings):
        yield type(value)
        value = list(value.fields().values())
    for part in value if isinstance(value, list | tuple) else ():
        yield from _classes(part)


def _libraries() -> dict[str, str | None]:
    """Versions; null for a library that is used from its source folder without being installed."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES}
    versions = {name: library.version if library else None for name, library in found.items()}
    return {"python": platform.python_version(), **versions}


def _storable(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with a note in place of the solver's optimizer, which is code."""
    solver = fields["solver"]
    custom = [n for n, v in solver.fields().items() if isinstance(v, optax.GradientTransformation)]
    if not custom:
        return fields
    note = f"It was fitted with a custom {custom[0]}, which a saved file does not hold."
    details = _noted(fields["details"], note)
    return fields | {"solver": solver.replace(**dict.fromkeys(custom)), "details": details}


def _noted(details: dict[str, Any], note: str) -> dict[str, Any]:
    return details | {"notes": list(dict.fromkeys([*details.get("notes", []), note]))}


def _encode(value: Any, place: str, arrays: Arrays) -> Any:
    """`value` as JSON. Its arrays are added to `arrays`, under names that begin with `place`."""

    def each(parts: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {key: _encode(part, f"{place}/{key}", arrays) for key, part in parts}

    match value:
        case np.ndarray() | np.generic() | jax.Array() if value.dtype != object:
            arrays[place] = np.asarray(value)
            return {"array": place}
        case None | bool() | int() | float() | str():
            return value
        case list() | np.ndarray():
            return list(each(enumerate(value)).values())
        case tuple() if type(value) is tuple:
            return {"tuple": _encode(list(value), place, arrays)}
        case dict() if all(isinstance(key, str) for key in value):
            return {"dict": each(value.items())}
        case Settings() | Context():
            return {"class": _name(type(value)), "fields": each(value.fields().items())}
        case Rounded():
            return {"rounded": each(value._asdict().items())}
        case Fitted():
            return {"fit": each(value.__getstate__().items())}
        case pd.DataFrame():
            columns = {name: column.to_numpy() for name, column in value.items()}
            parts = {"name": value.index.name, "index": value.index.to_numpy(), "columns": columns}
            return {"table": each(parts.items())}
        case Interactions():
            header, own = to_arrays(value)
            return {"interactions": header, "arrays": each(own.items())}
    raise ValueError(
        f"Cannot save {place}, which is a {type(value).__name__}. Settings may be numbers, text, "
        "arrays, other models, and tuples, lists or dictionaries of these. Put code in a method."
    )


def _decode(value: Any, arrays: Arrays, registry: dict[str, type]) -> Any:
    """The inverse of `_encode`. It uses the arrays up, so that none can be multiplied."""

    def each(parts: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(part, arrays, registry) for key, part in parts.items()}

    match value:
        case list():
            return [_decode(part, arrays, registry) for part in value]
        case {"array": name}:
            return arrays.pop(name)
        case {"tuple": parts}:
            return tuple(_decode(parts, arrays, registry))
        case {"dict": parts}:
            return each(parts)
        case {"class": name, "fields": fields}:
            return _build(name, each(fields), registry)
        case {"rounded": parts}:
            return Rounded(**each(parts)).restored()
        case {"fit": fields}:
            return Fitted(**each(fields))
        case {"table": parts}:
            table = each(parts)
            if any(len(column) != len(table["index"]) for column in table["columns"].values()):
                raise ValueError("a table's columns differ in length")
            return pd.DataFrame(table["columns"], pd.Index(table["index"], name=table["name"]))
        case {"interactions": header, "arrays": own}:
            return from_arrays(header, each(own))
        case dict():
            raise TypeError(f"unknown kind of value {list(value)}")
    return value


def _build(name: str, fields: dict[str, Any], registry: dict[str, type]) -> Any:
    """An instance of a registered class. A setting that the file lacks takes its default."""
    if name in registry:
        _check_names(registry[name], fields)
        return registry[name](**fields)
    if name.startswith("probrec."):
        raise _Unfamiliar(f"The file uses {name}, which is newer than this probrec. Upgrade it.")
    raise _Unfamiliar(
        f"The file uses your own class {name}, and a file holds no code. Define or import the "
        f"class, then call load(path, classes=[{name}])."
    )


def _check_names(kind: type, fields: dict[str, Any]) -> None:
    if strays := fields.keys() - {field.name for field in dataclasses.fields(kind)}:
        remedy = "Upgrade probrec." if _is_own(kind) else "Supply the class as it was then."
        raise _Unfamiliar(
            f"The file was saved with a newer or different {kind.__name__}, which has "
            f"{', '.join(sorted(strays))}. {remedy}"
        )


def _registry(supplied: list[type]) -> dict[str, type]:
    """The classes that a file may name: probrec's own, and those supplied."""
    for kind in supplied:
        if not (isinstance(kind, type) and issubclass(kind, Settings)):
            raise ValueError(f"classes must be model or solver classes, not {kind!r}.")
    own = filter(_is_own, _descendants(Settings))
    return {_name(kind): kind for kind in (Context, *own, *supplied)}


def _descendants(root: type[Frozen]) -> Iterator[type]:
    for child in root.__subclasses__():
        yield child
        yield from _descendants(child)


def _is_own(kind: type) -> bool:
    return kind.__module__.startswith("probrec.")


def _name(kind: type) -> str:
    """Prefixed for probrec's classes, so that none is ever taken for a user's of the same name."""
    if kind.__module__.startswith("probrec.models.sources."):  # One has a baseline's name.
        return f"probrec.sources.{kind.__name__}"
    return f"probrec.{kind.__name__}" if _is_own(kind) else kind.__name__
