"""Parts of a program, made to run by themselves: its beginning, or a single call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import attrs
import numpy as np

from twinvm.fuzz.compare.bits import Difference
from twinvm.fuzz.compare.engines import Engine, Outcome, interpreter_with
from twinvm.interp.machine import Observer, Perform
from twinvm.interp.operators import CallSite, Tensors, type_of
from twinvm.interp.sizes import Symbols
from twinvm.ir import dims, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import (
    Binding,
    Block,
    Constant,
    Function,
    MakeTuple,
    OpCall,
    PrimCall,
    Var,
    tensor_type,
)
from twinvm.ir.ops.expansion import result_type
from twinvm.ir.types import TensorType, TupleType, forget_symbols
from twinvm.ir.values.data import Value
from twinvm.ir.values.limits import Limits

_ENTRY = "<probe>"


@attrs.frozen
class Probe:
    """A function to try, beside the module's own."""

    module: Module
    function: Function
    args: Sequence[object]
    limits: Limits
    perform: Perform = CallSite.run
    """How the reference runs an operator."""

    @staticmethod
    def alone(
        call: OpCall | PrimCall, args: Sequence[Tensors], symbols: Symbols, limits: Limits
    ) -> Probe:
        """One call as a program of its own, at the sizes of `args`. Constants stay constants."""
        atoms = tuple(
            atom if isinstance(atom, Constant) else Var(f"x{index}", type_of(value))
            for index, (atom, value) in enumerate(zip(call.args, args, strict=True))
        )
        names = walk.symbols_read(call)
        params = [atom for atom in atoms if isinstance(atom, Var)]
        params += [
            Var(f"size{k}", TensorType((dims.symbol(n), 0), "bool")) for k, n in enumerate(names)
        ]
        call = attrs.evolve(call, args=atoms)
        if isinstance(call, OpCall):
            result = Var("", result_type(call))
        else:
            result = Var("", call.primitive.rule(*map(tensor_type, atoms), **call.attributes))
        body = Block((Binding(result, call),), result)
        function = Function(tuple(params), body, result.type, dim_params=names)
        return Probe(Module({}), function, arguments_alone(call, args, symbols), limits)

    @property
    def program(self) -> Module:
        return attrs.evolve(self.module, functions={**self.module.functions, _ENTRY: self.function})

    def prepared(self, engine: Engine) -> Callable[..., Value]:
        return engine.prepare(self.program, self.limits)[_ENTRY]

    def interpreted(self, observer: Observer | None = None) -> Outcome:
        return interpreter_with(self.perform, observer).run(
            self.program, self.args, _ENTRY, self.limits
        )

    @cached_property
    def _reference(self) -> Outcome:
        return self.interpreted()

    def difference(self, engine: Engine) -> Difference | None:
        outcome = engine.run(self.program, self.args, _ENTRY, self.limits)
        return outcome.differs_from(self._reference, engine.tolerance)

    def giving(self, bindings: Sequence[Binding]) -> Probe:
        """The function with these bindings, of which the last is the result."""
        result = bindings[-1].var
        type_ = forget_symbols(result.type, lambda name: name not in self.function.dim_params)
        body = Block(tuple(bindings), result)
        changed = attrs.evolve(self.function, body=body, result_type=type_)
        return attrs.evolve(self, function=changed)

    def cut_after(self, count: int) -> Probe:
        """The first `count` bindings, giving all that the rest would have read of them."""
        body = self.function.body
        kept, rest = body.bindings[:count], body.bindings[count:]
        read = set(walk.free_vars(Function((), Block(rest, body.result))))
        live = tuple(b.var for b in kept if b.var in read and not isinstance(b.value, Function))
        packed = Var("", TupleType(tuple(var.type for var in live)))
        return self.giving([*kept, Binding(packed, MakeTuple(live))])


def arguments_alone(
    call: OpCall | PrimCall, args: Sequence[Tensors], symbols: Symbols
) -> list[Tensors]:
    """Those of `Probe.alone`. An empty tensor carries each symbol that the attributes read."""
    given = [x for atom, x in zip(call.args, args, strict=True) if not isinstance(atom, Constant)]
    return [*given, *(np.empty((symbols[name], 0), bool) for name in walk.symbols_read(call))]
