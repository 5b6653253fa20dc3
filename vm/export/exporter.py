"""Chooses how a function is exported: in a workspace if it can be, and otherwise with a heap."""

from collections.abc import Mapping, Sequence

import attrs

from twinvm.base.errors import ArgumentError, CompileError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.ir import dims
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module
from twinvm.ir.ops.custom_calls import ExternalCall
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.target import Target
from twinvm.ir.types import AdtType, TensorType, components, type_symbols
from twinvm.ir.walk import all_bindings
from twinvm.vm.codegen.selection import Tables, select_instructions
from twinvm.vm.compiler import Compilation
from twinvm.vm.decisions import Decision
from twinvm.vm.export.constructors import SYMBOLS, CType
from twinvm.vm.export.dataflow import DataflowWriter
from twinvm.vm.export.flatten import Flattened, flatten
from twinvm.vm.export.header import Header
from twinvm.vm.export.hosted import HostedWriter
from twinvm.vm.export.linking import ENTRY, link
from twinvm.vm.export.names import identifier
from twinvm.vm.export.ports import Port, Spreader, TensorPort
from twinvm.vm.export.steps import ObstacleError
from twinvm.vm.export.targets import check_machine, has_heap
from twinvm.vm.export.workspace import Dataflow, plan_dataflow
from twinvm.vm.kernels.emit.code import kernel_code
from twinvm.vm.llvm.machine import Machine, machine_for
from twinvm.vm.llvm.objects import Effort, Unit, compile_unit
from twinvm.vm.native.translation import translate
from twinvm.vm.runtime.layout import MAX_THREADS, WORD

_IN_A_WORKSPACE = Decision("export: in a workspace")
_WITH_A_HEAP = Decision("export: with a heap")


@attrs.frozen(repr=False)
class Export:
    name: str
    """The safe form of the name that was asked for. The function is `<name>_run`."""
    header: str
    object_code: bytes
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    workspace_size: int | None
    """None if the function takes no workspace, and uses the heap."""
    spreader: Spreader
    data_types: Mapping[AdtType, CType]


@room_to_nest()
@ieee_environment()
def export_function(
    module: Module,
    name: str,
    *,
    function: str = "main",
    target: Target | None = None,
    opt_level: int = 2,
    threads: int = 1,
    sizes: Mapping[str, int] | None = None,
    initial_state: Sequence[Array] = (),
    allows_flow: bool = False,
    most_effort: Effort = Effort.VECTORIZE,
) -> Export:
    """`allows_flow` keeps branches and loops in the workspace, for any function and machine."""
    target, name = target or Target(), identifier(name)
    machine = machine_for(target.triple, target.cpu)
    check_machine(machine)
    if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
        raise ArgumentError(f"`threads` must be from 1 to {MAX_THREADS}, found {threads!r}")
    flat = flatten(module, function, sizes or {})
    if not has_heap(machine):
        flat = flatten(module, function, {**dict.fromkeys(_batch_sizes(flat), 1), **(sizes or {})})
    compilation = Compilation(flat.module, opt_level, target, entries=(flat.entry,))
    flat = _with_known_results(flat, compilation.optimized)

    _refuse_externals(compilation.kernels)

    tables = Tables(compilation.kernels)
    alignment, workspace_size = max(machine.vector_bytes, WORD), None
    # A loop that takes a workspace is no quicker, and its caller has more to do.
    allows_flow = allows_flow or bool(flat.state) or not has_heap(machine)
    plan = _workspace_plan(flat, tables, machine, alignment, allows_flow)
    if plan:
        _IN_A_WORKSPACE.made()
        codes, constants = (
            list(map(kernel_code, tables.kernels.items)),
            tuple(tables.constants.items),
        )
        writer = DataflowWriter(flat, plan, codes, constants, alignment)
        pieces, workspace_size = writer.pieces(machine, threads), writer.workspace_size
    else:
        _WITH_A_HEAP.made()
        translation = translate(compilation.bytecode, machine)
        codes, constants = translation.kernels, compilation.bytecode.constants
        pieces = HostedWriter(flat, translation).pieces(threads)

    large = {each.symbol for each in codes if not each.kernel.is_small}
    effort = min(max([Effort.NORMAL, *(each.effort for each in codes)]), most_effort)
    endings = {ENTRY: "run", **(SYMBOLS if flat.data_types else {})}
    symbols = {own: f"{name}_{ending}" for own, ending in endings.items()}
    code = compile_unit(Unit(link(pieces, constants, alignment, symbols, large), effort), machine)
    made_for = f"{machine.triple}, {machine.cpu}"
    header = Header(name, flat, made_for, workspace_size, threads, initial_state)
    return Export(
        name,
        header.text(),
        code,
        flat.inputs,
        flat.outputs,
        workspace_size,
        flat.spreader,
        header.types,
    )


def _refuse_externals(module: Module) -> None:
    for function in module.functions.values():
        for binding in all_bindings(function.body):
            if isinstance(call := binding.value, ExternalCall):
                if call.external.name == PRINT.name:
                    message = "cannot export `print`, as exported code writes no text"
                    raise CompileError(message, call.span, "take it out, or return the value")
                message = (
                    f"cannot export a call to `{call.external.name}`, which is an external function"
                )
                raise CompileError(message, call.span, "write it as a kernel or a composite")


def _batch_sizes(flat: Flattened) -> list[str]:
    """The symbols that stand for the first axis of an input that has others, all of them static."""
    shapes = [port.type.shape for port in flat.inputs if isinstance(port, TensorPort)]
    batched = [shape[0] for shape in shapes if shape[1:] and not dims.symbols_of(*shape[1:])]
    return [name for size in batched if (name := dims.symbol_name(size))]


def _with_known_results(flat: Flattened, optimized: Module) -> Flattened:
    """A result that was inferred with a `?` may have turned out to have a static shape."""
    found = components(optimized.functions[flat.entry].body.result.type)
    outputs = list(flat.outputs)
    for index, type_ in enumerate(found):
        if isinstance(type_, TensorType) and not type_symbols(type_):
            outputs[index] = TensorPort(outputs[index].path, type_)
    return attrs.evolve(flat, outputs=tuple(outputs))


def _workspace_plan(
    flat: Flattened, tables: Tables, machine: Machine, alignment: int, allows_flow: bool
) -> Dataflow | None:
    """Refuses a function that has none, if the machine has nothing else to offer."""
    entry = select_instructions(flat.entry, tables)
    span, cause, advice = entry.span, "this needs memory that is decided at run time", None
    if port := next((each for each in flat.inputs + flat.outputs if not each.is_static), None):
        cause = f"{port.type} is not static"
        if isinstance(port, TensorPort):
            advice = "`--dim NAME=SIZE` fixes the size of an input"
    else:
        try:
            return plan_dataflow(entry, tables, alignment, allows_flow)
        except ObstacleError as obstacle:
            span = obstacle.span
    if has_heap(machine):
        return None
    system = "a triple that names a system, as aarch64-linux-gnu does, has a heap"
    advice = f"{advice}; {system}" if advice else system
    raise CompileError(f"{machine.triple} has no heap, and {cause}", span, advice)
