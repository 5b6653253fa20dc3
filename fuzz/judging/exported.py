"""Runs exported functions as their users do: linked into a C program."""

import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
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
from twinvm.fuzz.judging.c_driver import Driver, has_c_compiler
from twinvm.fuzz.judging.c_values import (
    assembled,
    spread_out,
)
from twinvm.fuzz.judging.heapless import needs_no_heap, without_heap
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.interp.interpreter import Interpreter
from twinvm.ir import dims
from twinvm.ir.dtypes import Array
from twinvm.ir.module import INITIAL_STATE, Module
from twinvm.ir.nodes import DataType, field_types, holds_function
from twinvm.ir.ops.custom_calls import ExternalCall
from twinvm.ir.types import AdtType, TensorType, TupleType, components, type_symbols
from twinvm.ir.values.data import Value, tensors
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.routes import keeps_state
from twinvm.ir.values.signature import Arguments, Signature, bind_arguments
from twinvm.ir.walk import all_bindings
from twinvm.vm.compiler import Compilation
from twinvm.vm.export.exporter import Export, export_function
from twinvm.vm.export.flatten import SIZE
from twinvm.vm.export.ports import DataPort
from twinvm.vm.llvm.objects import Effort

_ERRORS = {
    "SHAPE_ERROR": ShapeError,
    "BOUNDS_ERROR": BoundsError,
    "MATCH_ERROR": MatchError,
    "RUN_ERROR": RunError,
}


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
            try:
                export = without_heap(exported, signature, sizes)
            except CompileError:
                whole = Compilation(self.module, options.opt_level, entries=(name,))
                if needs_no_heap(export := hosted(), whole):
                    raise
        else:
            export = hosted()
        _check_interface(export, signature, sizes, first)
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return export, Driver.built([export], folder, more=_state_check(export, first))


def _sizes_in(signature: Signature, arguments: Arguments) -> Mapping[str, int]:
    """Empty if they do not fit."""
    with suppress(ArgumentError):
        return bind_arguments(signature, arguments.values, {}).symbols
    return {}


def _check_interface(
    export: Export, signature: Signature, sizes: Mapping[str, int], first: Sequence[Array]
) -> None:
    """What the manual promises. The driver would follow whatever ports the export has."""
    for port in (*export.inputs, *export.outputs):
        if port.path in [SIZE + name for name in sizes]:
            raise InternalError(f"the header asks for `{port.path}`, which was fixed")
        if isinstance(port, DataPort) and _holds_only_tensors(export.spreader.types, port.type):
            raise InternalError(f"the record {port.type} is not flattened")
    state = export.outputs[len(export.outputs) - len(first) :]
    wanted = [
        f"in_{name}"
        for name, type_ in signature.parameters.items()
        if isinstance(type_, TensorType)
    ]
    wanted += [f"out_{signature.names[-1]}"] if state else []
    declared = export.header.partition(f"int32_t {export.name}_run(")[2]
    for name in wanted:
        if re.sub(r"[\W_]+", "_", name, flags=re.ASCII).rstrip("_") not in declared:
            raise InternalError(f"the header has no parameter `{name}`")
    if len(set(macros := re.findall(r"#define (\w+)", export.header))) < len(macros):
        raise InternalError("the header defines a macro twice")
    if not state and f"{export.name}_initial_state" in declared:
        raise InternalError("the header gives a first state to a function that keeps none")


def _holds_only_tensors(types: Mapping[str, DataType], record: AdtType) -> bool:
    only, *others = types[record.name].constructors
    fields = field_types(types, only, record)
    return not others and all(isinstance(field, TensorType) for field in fields)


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
