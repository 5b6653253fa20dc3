"""Finds the steps of a run that copied a whole tensor, and says why each had to."""

import attrs

from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register, is_counted
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.runtime.layout import GROWN, OWNS_ELEMENTS
from twinvm.vm.runtime.run import root_of, tensor_tag
from twinvm.vm.step.stepper import Step

_NOT_OURS = "an argument or a constant is never written to"
_SHARED = "another value still holds the old tensor"
_NEEDED_LATER = "the old tensor is read again"
_FIRST_APPEND = "a tensor gets room to grow from its second append on"
_NO_ROOM = "the tensor had no free room at that end"
_HAS_GAPS = "a tensor that grew along an inner axis is needed without its gaps"
_MOVES = "a join, slice, transpose or broadcast is needed in memory"


@attrs.frozen
class CopyFinder:
    program: Bytecode
    _refusals: dict[Register, str] = attrs.field(factory=dict)
    """Why the latest `recycle` into each register would have to allocate."""

    def find(self, step: Step) -> tuple[Register, str] | None:
        """The copy that the step made, if any, and the reason."""
        match step.instruction:
            case op.Recycle(dst, donor):
                self._refusals[dst] = _SHARED if _is_ours(step.word(donor)) else _NOT_OURS
            case op.CallKernel(number, inputs, (output,)) if is_counted(output.type):
                kernel = self.program.kernels[number]
                if kernel.only_moves:
                    return output, _MOVES
                base = kernel.amended
                if base is not None and step.address(inputs[base]) != step.address(output):
                    return output, self._refusals.get(output, _NEEDED_LATER)
            case op.Append(dst, front, back):
                parts = step.word(front), step.word(back)
                if root_of(step.word(dst)) not in map(root_of, parts):
                    has_grown = min(map(tensor_tag, parts)) <= GROWN
                    return dst, _NO_ROOM if has_grown else _FIRST_APPEND
            case op.Compact(dst, src) | op.Reshape(dst, src) if src.tensor.rank and dst.tensor.rank:
                if step.word(dst) != step.word(src) and tensor_tag(step.word(dst)) == OWNS_ELEMENTS:
                    return dst, _HAS_GAPS
        return None


def _is_ours(tensor: int) -> bool:
    return tensor_tag(root_of(tensor)) == OWNS_ELEMENTS
