"""Export to ONNX and import again, as an engine for the fuzzer to compare with the interpreter.

A result must keep every bit, unless it depends on a call whose export is declared to round in
other places. Such a call makes the trip by itself instead, with the arguments that it was given,
and is held to its operator's formula.
"""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from twinvm.base.errors import CompileError, InternalError
from twinvm.fuzz.operators.cases import Case
from twinvm.fuzz.operators.catalogue import formula_for
from twinvm.fuzz.operators.values import Edges
from twinvm.fuzz.others.engines import ExternalEngine
from twinvm.importers.onnx.graphs import translate
from twinvm.importers.options import LoadOptions
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.operators import Tensors
from twinvm.ir import walk
from twinvm.ir.inference import infer
from twinvm.ir.module import Module, with_prelude
from twinvm.ir.nodes import Binding, Block, Function, OpCall, Var
from twinvm.ir.onnx.exporter import Exported, export_onnx, spread_out
from twinvm.ir.types import forget_symbols
from twinvm.ir.values.data import Data, Value, tensors
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import arrange_arguments, global_signature

_MORE_ULPS = 8
"""What an export's few further roundings may add to the error that a formula allows."""


def round_trip(module: Module, inputs: Mapping[str, Value]) -> Value:
    try:
        exported = export_onnx(module)
    except CompileError as error:
        raise NotImplementedError(error.message) from None
    args = arrange_arguments(global_signature(module, "main"), (), inputs)
    found, unchecked = _imported(exported, args), exported.approximated

    def observe(call: OpCall, given: Sequence[Tensors], _: Tensors) -> None:
        if call.attributes.get("is_ascend") is False and np.any(given[0] != given[0]):
            raise NotImplementedError("ONNX leaves the place of NaN in a descending sort open")
        if (place := (call.operator.name, call.span)) in unchecked:
            unchecked.remove(place)
            _check_alone(call, given)

    own = Interpreter(module, Limits(), observer=observe)(*args)
    approximate = exported.graph.inexact_values()
    pairs = zip(exported.graph.outputs, spread_out(own), found, strict=True)
    return _like(own, [kept if edge in approximate else new for edge, kept, new in pairs])


def _imported(exported: Exported, args: Sequence[Value]) -> list[Value]:
    module = translate(exported.model(), None, LoadOptions(float16="strict"))
    return spread_out(Interpreter(module, Limits())(*exported.feeds(args).values()))


def _like(value: Value, leaves: list[Value]) -> Value:
    """`value` with what `spread_out` gives of it taken from the front of `leaves`."""
    if isinstance(value, Data):
        return Data(value.constructor, *_like(value.fields, leaves), type_name=value.type_name)
    return (
        tuple(_like(each, leaves) for each in value) if isinstance(value, tuple) else leaves.pop(0)
    )


def _check_alone(call: OpCall, args: Sequence[Tensors]) -> None:
    formula, inputs = formula_for(call.operator), tensors(list(args))
    if formula is None or walk.symbols_read(call):
        return
    # Where ONNX's own definition overflows on the way, or has no limit, so does the export.
    formula = attrs.evolve(formula, ulps=formula.ulps + _MORE_ULPS, edges=Edges.MILD)
    if not formula.applies_to(inputs):
        return
    params = tuple(
        Var(f"x{k}", forget_symbols(arg.type, lambda _: True)) for k, arg in enumerate(call.args)
    )
    body = Block((Binding(result := Var(""), attrs.evolve(call, args=params)),), result)
    alone = infer(with_prelude(Module({"main": Function(params, body)})))
    found = tuple(_imported(export_onnx(alone), args))
    if departure := formula.mismatch(Case.of(call, args), inputs, found):
        raise InternalError(f"exported and imported, `{call.operator.name}` {departure}", call.span)


ENGINE = ExternalEngine("round-trip", round_trip)
