import attrs
import pytest
from stages import stages

import twinvm as tw
from twinvm.ir.module import Module
from twinvm.ir.nodes import Block
from twinvm.vm.passes.check import check_after_pass

PROGRAM = """def @main(%x: Tensor[(?), float32], %y: Tensor[(2), float32]) {
  let %twice = %x + %x;
  (%twice * %twice, %y)
}"""


def _with_operands(binding, *args):
    return attrs.evolve(binding, value=attrs.evolve(binding.value, args=args))


def _unopened(main, opening, *rest):
    return attrs.evolve(opening, value=attrs.evolve(opening.value, binds=())), *rest


@pytest.mark.parametrize(
    ("sabotage", "fault"),
    [
        (lambda main, opening, add, mul, pack: (opening, mul, add, pack), "out of scope"),
        (lambda main, opening, add, mul, pack: (opening, add, add, mul, pack), "bound twice"),
        (_unopened, r"symbol \?\d is out of scope"),
        (
            lambda main, opening, add, *rest: (
                opening,
                _with_operands(add, *[main.params[1]] * 2),
                *rest,
            ),
            r"gives Tensor\[\(2\), float32\]",
        ),
        (
            lambda main, *start: (*start[:3], attrs.evolve(start[3], value=start[2].var)),
            "in place of",
        ),
    ],
)
def test_the_checker_names_the_pass_that_broke_the_program(sabotage, fault):
    main = stages(PROGRAM).optimized.functions["main"]
    body = Block(sabotage(main, *main.body.bindings), main.body.result)
    with pytest.raises(tw.InternalError, match=f"after the pass `sabotage`, in @main: .*{fault}"):
        check_after_pass(Module({"main": attrs.evolve(main, body=body)}), "sabotage")
