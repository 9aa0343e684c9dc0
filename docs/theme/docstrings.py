"""Tells mkdocstrings what it cannot read from the source."""

import inspect
import re

import griffe

from probrec.ops.settings import Settings


class Constructors(griffe.Extension):
    """A base class makes each subclass of `Settings` a dataclass, so ask the class itself."""

    def on_class(self, *, cls, **_):
        kind = griffe.dynamic_import(cls.path)
        if issubclass(kind, Settings) and not inspect.isabstract(kind):
            parameters = map(_parameter, inspect.signature(kind).parameters.values())
            made = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
            cls.set_member("__init__", made)


def _parameter(parameter):
    return griffe.Parameter(
        parameter.name,
        annotation=re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(parameter.annotation)),
        kind=griffe.ParameterKind.positional_or_keyword,
        default=None if parameter.default is parameter.empty else repr(parameter.default),
    )
