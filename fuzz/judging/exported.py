"""Runs exported functions as their users do: linked into a C program."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import attrs
import numpy as np

from twinvm.base.errors import (
    ArgumentError,
    BoundsError,
    CompileError,
    InternalError,
    LimitError,
    MatchError,
    RunError,
    ShapeError,
)
from twinvm.fuzz.compare.engines import Outcome
from twinvm.fuzz.generation.sizes import is_static
from twinvm.fuzz.judging.c_driver import Driver, has_c_compiler
from twinvm.fuzz.judging.c_values import (
    assembled,
    spread_out,
)
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.interp.interpreter import Interpreter
from twinvm.ir import dims
from twinvm.ir.dtypes import Array
from twinvm.ir.module import INITIAL_STATE, Module
from twinvm.ir.nodes import holds_function
from twinvm.ir.ops.custom_calls import ExternalCall
from twinvm.ir.target import Target
from twinvm.ir.types import TensorType, TupleType, Type, components, type_symbols
from twinvm.ir.values.data import Value, tensors
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.routes import keeps_state
from twinvm.ir.values.signature import Arguments, Signature, bind_arguments
from twinvm.ir.walk import all_bindings
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Role
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.compiler import Compilation
from twinvm.vm.export.exporter import Export, export_function
from twinvm.vm.export.flatten import SIZE
from twinvm.vm.llvm.machine import host_machine
from twinvm.vm.llvm.objects import Effort

_ERRORS = {
    "SHAPE_ERROR": ShapeError,
    "BOUNDS_ERROR": BoundsError,
    "MATCH_ERROR": MatchError,
    "RUN_ERROR": RunError,
}
_WITHOUT_A_HEAP = (
    *(op.LoadConstant, op.Move, op.Retain, op.Release, op.Pack, op.GetField),
    *(op.Allocate, op.Recycle, op.View, op.Reshape, op.CallKernel, op.Check, op.Fail),
    *(op.Label, op.Jump, op.JumpUnless, op.Call, op.TailCall, op.Return),
)


def can_export(expanded: Module) -> bool:
    """Whether C can call its `@main`. It is given with its operators expanded."""
    main = expanded.functions["main"].type
    bindings = (each for f in expanded.functions.values() for each in all_bindings(f.body))
    calls_out = any(isinstance(each.value, ExternalCall) for each in bindings)
    return not calls_out and not holds_function(expanded.types, TupleType(components(main)))


def as_c_tells_it(outcome: Outcome) -> Outcome:
    """C learns the class of a failure, and not its place. It refuses arguments as a shape error."""
    kind = ShapeError if isinstance(outcome.error, ArgumentError) else type(outcome.error)
    status = next((name for name, each in _ERRORS.items() if each is kind), None)
    return Outcome(error=_ERRORS[status](status)) if status else outcome


class ExportedProgram(Program):
    """Its C programs are built in `folder`.

    On one thread it is exported as for a microcontroller: with the sizes of its first call fixed,
    for calls at those sizes, and for a machine with no heap unless it needs one.
    """

    def __init__(self, module: Module, setup: VmSetup, folder: Path) -> None:
        super().__init__(module)
        if not has_c_compiler():
            raise LimitError("there is no C compiler")
        self._setup, self._folder = setup, folder
        self._is_small = setup.threads == 1

    def _callee(self, name: str, signature: Signature) -> Callee:
        general = self._built(name, signature, {})
        fixed: dict[tuple[tuple[str, int], ...], tuple[Export, Driver]] = {}

        def invoke(arguments: Arguments) -> Value:
            sizes = _sizes_in(signature, arguments) if self._is_small else {}
            if sizes and not fixed:
                fixed[(*sizes.items(),)] = self._built(name, signature, sizes)
            export, driver = fixed.get((*sizes.items(),), general)
            ((status, outputs),) = driver.run([(export, port_values(export, signature, arguments))])
            if outputs is None:
                raise _ERRORS.get(status.name, InternalError)(status.name)
            return assembled(export.spreader, signature.result, iter(outputs))

        return Callee(_left_to_c(signature, general[0]), invoke)

    def _built(
        self, name: str, signature: Signature, sizes: Mapping[str, int]
    ) -> tuple[Export, Driver]:
        options = self._setup.options
        first = tensors(Interpreter(self.module)[INITIAL_STATE]()) if keeps_state(signature) else []
        exported = partial(
            export_function,
            self.module,
            "fuzzed" if self._is_small else "2 fuzzed",
            function=name,
            opt_level=options.opt_level,
            threads=options.threads or 1,
            initial_state=first,
            most_effort=Effort.LEAST if self._setup.hasty else Effort.VECTORIZE,
        )
        hosted = partial(exported, target=options.target, sizes=sizes, allows_flow=self._is_small)
        is_fixed = sizes.keys() >= set(type_symbols(TupleType(signature.type.params)))
        if self._is_small and is_fixed and sys.platform == "linux":
            batches = _batches(signature)
            stated = {k: n for k, n in sizes.items() if n != 1 or k not in batches}
            try:
                export = exported(target=_without_heap(options.target), sizes=stated)
            except CompileError:
                whole = Compilation(self.module, options.opt_level, entries=(name,))
                if (export := hosted()).workspace_size is not None or _needs_no_heap(
                    whole.bytecode
                ):
                    raise
        else:
            export = hosted()
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return export, Driver.built([export], folder, more=_state_check(export, first))


def _without_heap(target: Target) -> Target:
    """It names no system, but its objects link here."""
    return attrs.evolve(target, triple=f"{host_machine().architecture}-unknown-unknown-elf")


def _needs_no_heap(program: Bytecode) -> bool:
    """It is sure not to, if it holds only tensors of static shapes and recurs only as a loop."""
    callees: dict[str, set[str]] = {}
    for name, function in program.functions.items():
        code = function.code
        registers = [*function.params, *(r for each in code for r in each.operands(Role.DEFINE))]
        types = [function.result_type, *(each.type for each in registers)]
        is_plain = all(type(each) in _WITHOUT_A_HEAP for each in code) and not function.dim_params
        if not (is_plain and all(map(_is_static_data, types))):
            return False
        callees[name] = {each.function for each in code if isinstance(each, op.Call)}
        callees[name] |= {each.function for each in code if isinstance(each, op.TailCall)} - {name}
    try:
        TopologicalSorter(callees).prepare()
    except CycleError:
        return False
    return True


def _is_static_data(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return all(map(_is_static_data, type_.fields))
    return isinstance(type_, TensorType) and is_static(type_)


def _batches(signature: Signature) -> set[str | None]:
    """The symbols that a machine with no heap takes to be 1."""
    shapes = (each.shape for each in signature.type.params if isinstance(each, TensorType))
    return {dims.symbol_name(s[0]) for s in shapes if len(s) > 1 and not dims.symbols_of(*s[1:])}


def _sizes_in(signature: Signature, arguments: Arguments) -> Mapping[str, int]:
    """Empty if they do not fit."""
    with suppress(ArgumentError):
        return bind_arguments(signature, arguments.values, {}).symbols
    return {}


def _state_check(export: Export, first: Sequence[Array]) -> str:
    """C that aborts before `main` unless the header gives `first`, where that is static."""
    ports = export.outputs[-len(first) :]
    if not first or not all(port.is_static for port in ports):
        return ""
    names = [f"state{number}" for number in range(len(first))]
    lines = [f"void *{name} = fresh({x.nbytes});" for name, x in zip(names, first, strict=True)]
    lines.append(f"{export.name}_initial_state({', '.join(names)});")
    for name, x in zip(names, first, strict=True):
        wanted = "".join(f"\\x{byte:02x}" for byte in x.tobytes())
        lines += [f'if (memcmp({name}, "{wanted}", {x.nbytes})) abort();']
        lines += [f"release({name}, {x.nbytes});"]
    return "\n".join(["__attribute__((constructor)) static void check_state(void) {", *lines, "}"])


def _left_to_c(signature: Signature, export: Export) -> Signature:
    """Lets through any sizes for a tensor that C is given with its shape, as C must check them."""
    if any(port.path.startswith(SIZE) for port in export.inputs):
        return signature
    params = tuple(
        TensorType((dims.ANY,) * each.rank, each.dtype)
        if isinstance(each, TensorType) and type_symbols(each)
        else each
        for each in signature.type.params
    )
    return attrs.evolve(signature, type=attrs.evolve(signature.type, params=params))


def port_values(export: Export, signature: Signature, arguments: Arguments) -> list[Value]:
    """What goes through each of an export's inputs."""
    values = spread_out(export.spreader, arguments.values, signature.type.params)
    symbols = (port.path.removeprefix(SIZE) for port in export.inputs[len(values) :])
    return [*values, *(np.array(arguments.symbols[name], np.int64) for name in symbols)]
