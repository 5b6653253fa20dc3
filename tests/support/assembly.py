"""Hand-written bytecode, for what the compiler never produces."""

from twinvm.ir.module import Module
from twinvm.ir.nodes import Block, Var
from twinvm.ir.nodes import Function as SourceFunction
from twinvm.vm.boundary.settings import RunOptions
from twinvm.vm.bytecode.operands import Register
from twinvm.vm.bytecode.program import Bytecode, Function
from twinvm.vm.executable import Executable
from twinvm.vm.llvm.machine import host_machine
from twinvm.vm.native.tier import NativeTier
from twinvm.vm.native.translation import translate
from twinvm.vm.step.tier import StepTier

_REGISTERS = 32


def registers(*types):
    return [Register(index, type_) for index, type_ in enumerate(types)]


def program_of(params, result_type, *code, symbols=(), **tables):
    main = Function("main", tuple(params), tuple(symbols), result_type, code, _REGISTERS)
    return Bytecode({"main": main}, ("main",), **tables)


def executable_of(program, native, **options):
    """It is not verified."""
    main, machine = program.functions["main"], host_machine()
    params = tuple(Var(str(param), param.type) for param in main.params)
    outline = SourceFunction(params, Block((), None), main.result_type, (), main.dim_params)
    tier = NativeTier(translate(program, machine).compile()) if native else None
    tier = tier or StepTier.load(program, machine)
    return Executable(Module({"main": outline}), tier, RunOptions(**options))
