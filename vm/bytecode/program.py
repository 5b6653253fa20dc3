"""A whole compiled program: its functions, and the tables that their instructions index."""

from collections.abc import Mapping

import attrs

from twinvm.base.source import NOWHERE, Span
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import DataType
from twinvm.ir.ops.custom_calls import External
from twinvm.ir.types import Type
from twinvm.vm.bytecode.instructions import Instruction
from twinvm.vm.bytecode.operands import Register
from twinvm.vm.kernels.kernel import Kernel


@attrs.frozen(eq=False, repr=False)
class Function:
    """It starts with `dim_params` bound and a reference to each parameter, and ends with none."""

    name: str
    params: tuple[Register, ...]
    dim_params: tuple[str, ...]
    result_type: Type
    code: tuple[Instruction, ...]
    register_count: int
    """Registers are numbered from 0 up to this."""
    span: Span = NOWHERE


@attrs.frozen(eq=False, repr=False)
class Bytecode:
    functions: Mapping[str, Function]
    entries: tuple[str, ...]
    """The functions that the host may call."""
    types: Mapping[str, DataType] = attrs.field(factory=dict)
    constants: tuple[Array, ...] = ()
    kernels: tuple[Kernel, ...] = ()
    externals: tuple[External, ...] = ()

    def instructions(self) -> list[Instruction]:
        """Those of every function."""
        return [each for function in self.functions.values() for each in function.code]
