"""Replaces each call of a user's kernel with a call of a kernel made for its shapes."""

import re

import attrs

from twinvm.ir import dims
from twinvm.ir.loops.nodes import Buffer
from twinvm.ir.loops.proofs import Knowledge
from twinvm.ir.module import Module
from twinvm.ir.nodes import Binding, Block, Function, If, Match, tensor_type
from twinvm.ir.ops.custom_calls import Routine, RoutineCall
from twinvm.ir.types import TensorType, leaves
from twinvm.ir.walk import map_blocks
from twinvm.vm.custom.guards import Specialiser
from twinvm.vm.custom.lanes import Vectoriser
from twinvm.vm.custom.pacing import Pacer
from twinvm.vm.kernels.kernel import Kernel, KernelCall
from twinvm.vm.llvm.machine import Machine


def lower_routines(module: Module, machine: Machine) -> Module:
    lowering = _Lowering(machine)
    functions = {name: map_blocks(f, lowering.block) for name, f in module.functions.items()}
    return attrs.evolve(module, functions=functions)


@attrs.frozen
class _Lowering:
    machine: Machine
    kernels: dict[tuple[Routine, str, tuple[TensorType, ...]], Kernel] = attrs.field(factory=dict)

    def block(self, block: Block) -> Block:
        return Block(tuple(map(self._binding, block.bindings)), block.result)

    def _binding(self, binding: Binding) -> Binding:
        var, call = binding.var, binding.value
        if not isinstance(call, RoutineCall):
            return (
                Binding(var, map_blocks(call, self.block))
                if isinstance(call, If | Match | Function)
                else binding
            )
        outputs = [leaf for leaf in leaves(var.type) if isinstance(leaf, TensorType)]
        types = [*map(tensor_type, call.args), *outputs]
        symbols = dims.symbols_of(*(size for type_ in types for size in type_.shape))
        own = {name: dims.symbol(f"d{index}") for index, name in enumerate(symbols)}
        key = call.routine, call.reason, tuple(type_.with_sizes(own) for type_ in types)
        if key not in self.kernels:
            self.kernels[key] = self._kernel(*key, tuple(map(str, own.values())))
        sizes = tuple(map(dims.symbol, symbols))
        return Binding(
            var, KernelCall(self.kernels[key], call.args, sizes, (call.origin,), span=call.span)
        )

    def _kernel(
        self, routine: Routine, reason: str, types: tuple[TensorType, ...], symbols: tuple[str, ...]
    ) -> Kernel:
        """`types` are those of the inputs and then the outputs."""
        generic = routine.procedure
        sizes = routine.sizes([type_.shape for type_ in types[: len(generic.inputs)]])
        typed = zip(generic.inputs + generic.outputs, types, strict=True)
        buffers = {each: Buffer(each.name, type_) for each, type_ in typed}
        buffers |= {
            each: Buffer(each.name, each.type.with_sizes(sizes)) for each in generic.scratch
        }
        facts = [dims.substitute(f, sizes) for each in routine.assertions for f in each.facts]
        body = Specialiser(sizes, buffers).body(generic.body, Knowledge().given(*facts))
        body = Vectoriser(self.machine.vector_bytes).rewritten(body)
        procedure = attrs.evolve(
            generic,
            inputs=tuple(buffers[each] for each in generic.inputs),
            outputs=tuple(buffers[each] for each in generic.outputs),
            scratch=tuple(buffers[each] for each in generic.scratch),
            dims=symbols,
            body=Pacer(symbols).body(body),
        )
        name = re.sub(r"\W", "_", routine.name, flags=re.ASCII)
        return Kernel.of(f"u{len(self.kernels)}_{name}", procedure, schedule=reason)
