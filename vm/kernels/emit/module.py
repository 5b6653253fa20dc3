"""What the functions of one kernel share."""

import hashlib

import attrs

from twinvm.vm.kernels.kernel import SubroutineText
from twinvm.vm.llvm.machine import CACHE_LINE
from twinvm.vm.llvm.text import Reg, byte_array, pointer

SYMBOL = "tw.symbol"
"""Stands for the name of a kernel or a subroutine, until its text is there to decide that."""
LINKAGE = "tw.linkage"

_WIDEST_VECTOR = 1024  # Bytes.


def symbol_for(kind: str, text: str) -> str:
    return f"{kind}.{hashlib.sha256(text.encode()).hexdigest()[:24]}"


@attrs.frozen
class ModuleText:
    """Every name in it starts with `SYMBOL`."""

    converts_halves: bool
    definitions: list[str] = attrs.field(factory=list)
    subroutines: list[SubroutineText] = attrs.field(factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.definitions)

    def table(self, data: bytes) -> Reg:
        name = f"@{SYMBOL}.table{len(self.definitions)}"
        constant = f"{byte_array(data)}, align {CACHE_LINE}"
        self.definitions.append(f"{name} = private unnamed_addr constant {constant}")
        return pointer(name)

    def zeros(self) -> Reg:
        """Memory that a vector of any width may be read from, in place of an invalid address."""
        name, array = f"@{SYMBOL}.zeros", f"[{_WIDEST_VECTOR} x i8]"
        definition = f"{name} = internal constant {array} zeroinitializer, align {CACHE_LINE}\n"
        if definition not in self.definitions:
            self.definitions.append(definition)
        return pointer(name)
