"""A Griffe extension that documents each public name as a running program finds it.

Reading the source is not enough: many functions are exported lazily, wrapped for tracing, or made by a factory.
"""

import importlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path

import griffe

PAGES = Path(__file__).parents[1] / "api"


class Exports(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for page in sorted(PAGES.glob("*.md")):
            path = page.read_text().removeprefix(":::").strip()
            if path.split(".")[0] == pkg.name:
                _add_exports(pkg.modules_collection[path])


def _add_exports(documented: griffe.Module) -> None:
    module = importlib.import_module(documented.path)
    documented.exports = list(module.__all__)
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value):
            documented.set_member(name, _function(name, value))
        elif not callable(value) and not inspect.ismodule(value):
            documented.set_member(name, griffe.Attribute(name, annotation=type(value).__name__))


def _function(name: str, function: Callable[..., object]) -> griffe.Function:
    signature, text = inspect.signature(function), inspect.getdoc(function)
    parameters = griffe.Parameters(*map(_parameter, signature.parameters.values()))
    returns = _annotation(signature.return_annotation)
    return griffe.Function(name, parameters=parameters, returns=returns, docstring=text and griffe.Docstring(text))


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    return griffe.Parameter(
        parameter.name,
        annotation=_annotation(parameter.annotation),
        kind=griffe.ParameterKind(parameter.kind.description),
        default=None if parameter.default is parameter.empty else repr(parameter.default),
    )


def _annotation(annotation: object) -> str | None:
    """Without the modules that define its types, most of which are private."""
    if annotation is inspect.Signature.empty:
        return None
    return re.sub(
        r"\b(?:\w+\.)+", "", annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    )
