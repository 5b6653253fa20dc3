"""Single kernels whose work grows with `%fuel` while their memory does not.

A timeout then falls inside one of them, and only the kernel's own polls can end the run.
"""

from random import Random

import numpy as np

from twinvm.fuzz.generation.loops import OPERATOR, with_kernel
from twinvm.fuzz.generation.programs import FUEL, Sample
from twinvm.fuzz.operators.values import Edges, random_values

_KERNELS = 3
_TALL, _WIDE = f"broadcast_to(%x, [%{FUEL}, 40])", f"broadcast_to(%x[:5, None], [5, %{FUEL}])"
_WORK = (
    *(f"{name}({_TALL}, 0)" for name in ("sum", "max")),
    *(f"{name}({_WIDE}, 1)" for name in ("sum", "prod")),
    f"sum(sin({_WIDE}))",
    *[f"{OPERATOR}(zeros([%{FUEL}, 0]), %y)"] * 3,
)
_STEP = "out[0] = out[0] * 0.5 + x[i % 3]"
_LOOPS = (
    ["for i in range(n):", f"    {_STEP}"],
    ["for j in range(n):", "    for i in range(n):", f"        {_STEP}"],
    ["for j in range(2):", "    for i in range(n + j):", f"        {_STEP}"],
    *[["for j in range(n):", "    for i in range(x.shape[0]):", "        out[0] += x[i]"]] * 2,
    ["i = 0", "while i < n:", f"    {_STEP}", "    i += 1"],
)


def marathon(rng: Random) -> Sample:
    """Each call runs one of its kernels."""
    body = "zeros([])"
    for number, work in enumerate(rng.sample(_WORK, _KERNELS)):
        body = f"if (%which == {number}) {{ sum({work}) }} else {{\n{body} }}"
    rows = f"%x: Tensor[(40), float32], %y: Tensor[({rng.choice((40, 'm', 'm'))}), float32]"
    main = f"def @main(%{FUEL}: int32, %which: int32, {rows}) {{\n{body}\n}}\n"
    lines = ["n = empty.shape[0]", "out = tw.output_tensor((1,), x.dtype)", *rng.choice(_LOOPS)]
    source = "".join(f"    {line}\n" for line in [*lines, "return out"])
    given = {FUEL: np.array(rng.randint(1, 40), "int32")}
    given |= {name: random_values(rng, (40,), "float32", Edges.NONE) for name in "xy"}
    first, *others = (given | {"which": np.array(n, "int32")} for n in range(_KERNELS))
    return Sample(with_kernel(main, f"def kernel(empty, x):\n{source}"), first, others)
