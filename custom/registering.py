"""Puts users' definitions into the innermost registry."""

import importlib.util
import numbers
import re
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TypeAlias

from twinvm.base.errors import ArgumentError, Error, LoadError
from twinvm.base.source import Source, Span
from twinvm.custom.composites import Composite
from twinvm.custom.definitions import Definition
from twinvm.custom.externals import ExternalFunction
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.operator import REQUIRED, Operator
from twinvm.ir.ops.alternatives import Alternative, Condition
from twinvm.ir.ops.catalogue import find_operator, reserved_operators
from twinvm.ir.ops.registry import add_alternative, add_function, add_gradient, add_operator
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.prelude import prelude_namespace
from twinvm.ir.text.read_expressions import KEYWORDS, REFERENCES

DefinitionLike: TypeAlias = Definition | Callable[..., object]
"""A kernel, an external function, or a composite: a plain function on builder expressions."""

_OPERATOR_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_MAY_BE_HIDDEN = re.compile(
    r"eye|linspace|print|random\..*|fixed_point_multiply|nn\.(cross_entropy.*|nll_loss)"
    r"|qnn\.(?!(de|re)?quantize$|rescale$).*|image\.(?!resize).*|vision\..*|dyn\.(image|nn\.up).*"
)
"""Built-in names that users also give their own operators. No syntax is built on these."""


def register_op(name: str, definition: DefinitionLike, *, replace: bool = False) -> None:
    """Make a kernel, a composite or an external function an operator, for text and the builder."""
    if not isinstance(name, str) or not _OPERATOR_NAME.fullmatch(name):
        raise ArgumentError(f"an operator has a name such as `nn.my_op`, found {name!r}")
    taken = (*KEYWORDS, *REFERENCES, *prelude_namespace().constructors)
    if name in taken or starts_number(name):
        raise ArgumentError(f"`{name}` means something else in program text", help="add a prefix")
    if name in reserved_operators() and not _MAY_BE_HIDDEN.fullmatch(name):
        advice = "give it another implementation with `tw.register_implementation`"
        raise ArgumentError(f"`{name}` is a built-in operator", help=advice)
    add_operator(_as_operator(name, as_definition(definition)), replace)


def _as_operator(name: str, defined: Definition) -> Operator:
    if isinstance(defined, ExternalFunction) and not defined._has_type:
        raise ArgumentError(
            f"'{defined.__name__}' cannot be an operator, as its outputs have no declared types",
            help="give `tw.external` their types, or a function that finds them from the inputs'",
        )
    return defined._as_operator(name)


def register_func(name: str, function: Definition, *, replace: bool = False) -> None:
    """Let programs call an external function or a kernel by name, with `call_dps_packed`."""
    if not isinstance(name, str):
        raise ArgumentError(f"a function's name is a string, found {name!r}")
    if not isinstance(function, Definition):
        raise ArgumentError(
            f"'{name}' must be an external function or a kernel, found {function!r}",
            help="declare a function on arrays with `tw.external`; one that builds expressions "
            "is a composite, for `tw.register_op`",
        )
    _require_attributes(function, (), "`call_dps_packed`")
    add_function(name, function, replace)


def register_implementation(
    operator: str,
    definition: DefinitionLike,
    *,
    name: str | None = None,
    target: str = "host",
    priority: int = 10,
    condition: Condition | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
    replace: bool = False,
) -> None:
    """Give the VM another way to compute an operator. Its own definition has priority 10.

    `condition(types, attributes)` tells whether it suits a call. It promises the operator's bits,
    unless `rtol` or `atol` says how far it may stray.
    """
    if not isinstance(operator, str):
        raise ArgumentError('the operator comes first, by its name, such as "nn.relu"')
    own, defined = find_operator(operator), as_definition(definition)
    if not isinstance(target, str) or not isinstance(priority, int):
        raise ArgumentError(
            f"a target is a name and a priority an integer, found {target!r} and {priority!r}"
        )
    if not (condition is None or callable(condition)):
        raise ArgumentError(f"`condition` must be a function, found {condition!r}")
    if not all(isinstance(each, numbers.Real) and float(each) >= 0 for each in (rtol, atol)):
        raise ArgumentError(f"`rtol` and `atol` must be at least 0, found {rtol!r} and {atol!r}")
    _require_attributes(defined, tuple(own.attributes), f"`{operator}`")
    name = name or defined.__name__
    entry = Alternative(own, defined, name, target, priority, condition, float(rtol), float(atol))
    add_alternative(entry, replace)


def register_gradient(operator: str, definition: DefinitionLike, *, replace: bool = False) -> None:
    """Give a custom operator its derivative, as the operator `NAME.gradient`.

    `definition(dy, y, *args)` gives the gradient by each float argument. With several results, it
    takes the gradient by each float one and then each result. It may take the attributes too.
    """
    if not isinstance(operator, str):
        raise ArgumentError('the operator comes first, by its name, such as "my.blur"')
    own, defined = find_operator(operator), as_definition(definition)
    if own is reserved_operators().get(operator):
        advice = "register a composite that calls it, and give that the gradient"
        raise ArgumentError(f"`{operator}` is a built-in operator", help=advice)
    _require_attributes(defined, tuple(own.attributes), f"`{operator}`")
    add_gradient(own, _as_operator(f"{operator}.gradient", defined), replace)


def as_definition(definition: DefinitionLike) -> Definition:
    if isinstance(definition, Definition):
        return definition
    if isinstance(definition, Expr) or not callable(definition):
        raise ArgumentError(
            f"expected a kernel, an external function or a composite, found {definition!r}",
            help="a composite is a Python function that takes and returns expressions",
        )
    try:
        return Composite(definition, getattr(definition, "__name__", "composite"))
    except ValueError:
        raise ArgumentError(f"the parameters of {definition!r} cannot be read") from None


def _require_attributes(definition: Definition, offered: tuple[str, ...], caller: str) -> None:
    for name, attribute in definition._attributes.items():
        if attribute.default is REQUIRED and name not in offered:
            advice = f"its attributes are: {', '.join(offered) or 'none'}"
            message = f"'{definition.__name__}' needs the attribute `{name}`, which {caller} lacks"
            raise ArgumentError(message, help=advice)


def load_plugin(path: Path) -> None:
    """Run a Python file for its registrations. It can import the files beside it."""
    name, origin = f"twinvm_plugin_{path.stem}", str(path.absolute())
    spec = importlib.util.spec_from_loader(name, loader := SourceFileLoader(name, origin))
    if spec is None or path.suffix.lower() != ".py":
        raise LoadError(f"the plugin {path} is not a .py file")
    sys.modules[name] = plugin = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    try:
        loader.exec_module(plugin)
    except (Exception, SystemExit) as error:
        if isinstance(error, Error) and error.span.line:
            raise
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == origin]
        span = Span(Source(str(path)), frames[-1].lineno or 0 if frames else 0)
        if isinstance(error, Error):
            raise LoadError(error.message, span, error.help) from error
        raise LoadError(f"the plugin raised {type(error).__name__}: {error}", span) from error
