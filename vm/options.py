"""One way to compile for the VM, as a value. Holding one does not load LLVM."""

import attrs

from twinvm.ir.module import Module
from twinvm.ir.target import Target
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.vm.optimizations import Optimization


@attrs.frozen
class VmOptions:
    """Called on a module, it compiles that."""

    opt_level: int = 2
    threads: int | None = None
    target: Target = attrs.field(factory=Target)
    native: bool = True
    without: Optimization | None = None

    def __call__(self, module: Module, limits: Limits) -> Program:
        from twinvm.vm.executable import compile_module

        options = {field.name: getattr(self, field.name) for field in attrs.fields(VmOptions)}
        return compile_module(module, limits=limits, **options)
