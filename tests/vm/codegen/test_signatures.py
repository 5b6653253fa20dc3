import attrs
import pytest

import twinvm as tw
from twinvm.ir.loops.nodes import Buffer
from twinvm.ir.types import TensorType
from twinvm.vm.kernels import lowering

PROGRAM = "def @main(%x: Tensor[(1, 1, 4, 4), int8]) { nn.avg_pool2d(%x, pool_size=[2, 2]) }"


def _retyped(buffers, **changes):
    return (Buffer("planted", attrs.evolve(buffers[0].type, **changes)), *buffers[1:])


@pytest.mark.parametrize(
    ("side", "plant", "fault"),
    [
        ("outputs", lambda own: _retyped(own, dtype="float64"), r"float64\] as output 0 where"),
        ("outputs", lambda own: _retyped(own, shape=(99,)), r"Tensor\[\(99\), \w+\] as output 0"),
        ("outputs", lambda own: own * 3, "has 3 outputs where the program has 1"),
        ("inputs", lambda own: _retyped(own, dtype="uint8"), r"uint8\] as input 0 where"),
        ("inputs", lambda own: (*own, Buffer("extra", TensorType((), "bool"))), "inputs where"),
    ],
)
def test_a_kernel_that_disagrees_with_the_inferred_types_is_refused(
    monkeypatch, side, plant, fault
):
    schedule = lowering.kernel_for

    def faulty(*args):
        kernel, arguments = schedule(*args)
        procedure = attrs.evolve(kernel.procedure, **{side: plant(getattr(kernel.procedure, side))})
        return kernel.of(kernel.name, procedure), arguments

    monkeypatch.setattr(lowering, "kernel_for", faulty)
    with pytest.raises(tw.CompileError, match=f"nn.avg_pool2d.*{fault}") as refusal:
        tw.compile(tw.parse(PROGRAM))
    assert refusal.value.span.line == 1
