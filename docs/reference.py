"""Write docs/reference.md from the docstrings: `python docs/reference.py`."""

import dataclasses
import functools
import inspect
from pathlib import Path

import probrec as pr

SECTIONS = {
    "Data": ("probrec.data",),
    "Models": ("probrec.models",),
    "Solvers": ("probrec.solvers",),
    "Fitting": ("probrec.fitting", "probrec.results"),
    "Analysis": ("probrec.analysis", "probrec.testing"),
}
PARTS = (pr.likelihoods.Likelihood, pr.priors.Prior, pr.terms.Term)
WITH_MEMBERS = (pr.Interactions, pr.Fit, pr.Model, *PARTS)


def call(name, function):
    """The signature without annotations, whose spelling differs between versions of Python."""
    signature = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty) for n, p in signature.parameters.items() if n != "self"
    ]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"


def entry(name, value, level=3):
    is_property = isinstance(value, property | functools.cached_property)
    settings = dataclasses.is_dataclass(value) and value not in WITH_MEMBERS
    text = inspect.cleandoc(value.__doc__)
    if not (is_property or inspect.ismodule(value)) and (settings or not inspect.isclass(value)):
        text = f"{call(name.rpartition('.')[2], value)}\n\n{text}"
    yield f"{'#' * level} `{name}`\n\n```text\n{text}\n```\n"
    for member, part in members(value):
        yield from entry(f"{name}.{member}", part, level + 1)


def members(value):
    if hasattr(value, "__all__"):
        own = {name: getattr(value, name) for name in value.__all__}
    elif inspect.ismodule(value):
        own = {
            n: v for n, v in vars(value).items() if getattr(v, "__module__", "") == value.__name__
        }
    elif value in WITH_MEMBERS:
        kinds = (property, functools.cached_property, classmethod, type(members))
        bases = (
            [value] if value in PARTS else value.__mro__
        )  # Model lists the hooks that they share.
        names = [n for c in bases for n, v in vars(c).items() if isinstance(v, kinds)]
        own = {name: getattr(value, name) for name in names}
    else:
        return []
    return [(name, part) for name, part in own.items() if name[0] != "_" and part.__doc__]


def reference():
    parts = ["# API reference\n\nGenerated from the docstrings by `python docs/reference.py`.\n"]
    for title, packages in SECTIONS.items():
        parts.append(f"## {title}\n")
        for name in sorted(pr.__all__, key=str.lower):
            value = getattr(pr, name)
            if getattr(value, "__module__", value.__name__).startswith(packages):
                parts.extend(entry(name, value))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference())
