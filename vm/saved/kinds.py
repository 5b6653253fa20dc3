"""What each kind of record in a `.twx` file stands for.

The names of the lasting kinds and of their fields are part of the file format. To rename a class or
a field, or to add one without a default, give its `Kind` functions that keep the old record.
"""

from collections.abc import Mapping

import attrs

from twinvm.base import errors
from twinvm.base.errors import LoadError
from twinvm.base.source import Source, Span
from twinvm.ir import dims, nodes, types
from twinvm.ir.attributes import Attributes
from twinvm.ir.module import Module
from twinvm.ir.nodes import DataType
from twinvm.ir.ops.catalogue import built_in_operators, known_operators
from twinvm.ir.text.entries import parse_entry
from twinvm.ir.text.printer import print_generics
from twinvm.ir.text.scanner import METADATA
from twinvm.vm.boundary.failures import Blank, Site
from twinvm.vm.boundary.interface import Entry, Interface
from twinvm.vm.boundary.tier import StackNeeds
from twinvm.vm.native.image import Image
from twinvm.vm.saved.records import Kind


@attrs.frozen
class Saved:
    """The root of the module section."""

    module: Module
    opt_level: int
    target: str
    built_by: str
    """Stands for the compiler and the CPU that the compiled section is for, if there is one."""


def _source_fields(source: Source) -> Mapping[str, object]:
    # No span points into the metadata, which is the constants over again.
    return {"name": source.name, "text": source.text.partition(f"\n{METADATA}")[0]}


def _module_fields(module: Module) -> Mapping[str, object]:
    # Generic functions are unchecked, and of unchecked programs only the text lasts.
    generics = {"generics": print_generics(module)} if module.generics else {}
    return {"functions": module.functions, "types": module.types, **generics}


def _module(
    functions: Mapping[str, nodes.Function], types: Mapping[str, DataType], generics: str = ""
) -> Module:
    module = Module(functions, types)
    if not generics:
        return module
    return Module(functions, types, parse_entry(generics, "<saved program>", module, {}).functions)


def _call_fields(call: nodes.OpCall) -> Mapping[str, object]:
    name = call.operator.name
    if known_operators().get(name) is not call.operator:
        message = f"cannot save a call to `{name}`: the operator is no longer registered"
        raise LoadError(message, call.span, "a file refers to operators by name")
    return {"operator": name, "args": call.args, "attributes": call.attributes, "span": call.span}


def _call(
    operator: str, args: tuple[nodes.Atom, ...], attributes: Attributes, span: Span
) -> nodes.OpCall:
    if operator not in known_operators():
        message = f"the saved program calls `{operator}`, and no such operator is registered"
        raise LoadError(message, span, "register it, or load its plugin, first")
    found = known_operators()[operator]
    if found is not built_in_operators().get(operator):
        # It may have been registered differently, and may name a function that must be found.
        return nodes.OpCall(found, args, found.bind(attributes, span), span=span)
    # An attribute that a later release has added takes its default.
    defaults = {name: attribute.default for name, attribute in found.attributes.items()}
    return nodes.OpCall(found, args, {**defaults, **attributes}, span=span)


_PLAIN = (
    *(Saved, DataType, Span),
    *(dims.DimExpr, dims.Symbol, dims.Quotient, dims.Extremum),
    *(types.TensorType, types.TupleType, types.FunctionType, types.AdtType, types.TypeParam),
    *(nodes.Var, nodes.Constant, nodes.Global, nodes.Instance, nodes.Binding, nodes.Block),
    *(nodes.Function, nodes.Call, nodes.MakeTuple, nodes.Project, nodes.Ascribe, nodes.If),
    *(nodes.Constructor, nodes.Construct, nodes.Match, nodes.Clause),
    *(nodes.Wildcard, nodes.TuplePattern, nodes.ConstructorPattern),
)

LASTING = (
    *map(Kind.of, _PLAIN),
    Kind("Module", Module, _module_fields, _module),
    Kind("Source", Source, _source_fields, Source),
    Kind("OpCall", nodes.OpCall, _call_fields, _call),
)

DISPOSABLE = (
    *LASTING,
    *map(Kind.of, (Image, Interface, Entry, Site, Blank, StackNeeds)),
    Kind("error", type, lambda error: {"name": error.__name__}, lambda name: getattr(errors, name)),
)
"""Only the compiler that wrote these reads them, so they may change freely."""
