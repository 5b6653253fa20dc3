"""Custom kernels whose indices just stay in bounds or just leave them.

The compiler drops each check that it can prove, and a proof that is off by one shows only here.
"""

from random import Random

import numpy as np

from twinvm.fuzz.generation.loops import OPERATOR, with_kernel
from twinvm.fuzz.generation.programs import Sample

_LOOPS = 8
_RANGES = ("m", "m", "1, m", "m - 1", "m + 1", "m - 1, -1, -1", "m, 0, -1", "0, m, 2", "m // 2 + 1")
_INDICES = ("j", "j", "j + 1", "j + 1", "j - 1", "j - 1", "m - j", "m - 1 - j", "2 * j")
_TESTS = ("j > 0", "j >= 0", "j < 1", "j < m", "j <= m", "j < m - 1", "j + 1 >= m", "j >= m")


def slipping_kernel(rng: Random) -> Sample:
    """The first failure ends a call, so each call runs one of the kernel's loops."""
    lines = ["m = x.shape[0]", "out = tw.output_tensor((2,), x.dtype)"]
    for number in range(_LOOPS):
        lines += [f"if which[0] == {number}:", f"    for j in range({rng.choice(_RANGES)}):"]
        lines += [f"        {line}" for line in _body(rng)]
    source = "".join(f"    {line}\n" for line in [*lines, "return out"])
    size = rng.randint(1, 5)
    params = f"%x: Tensor[({rng.choice((size, 'm', 'm'))}), int32], %which: Tensor[(1), int32]"
    main = f"def @main({params}) {{ {OPERATOR}(%x, %which) }}\n"
    x = np.arange(1, size + 1, dtype="int32") ** 2
    first, *others = ({"x": x, "which": np.array([n], "int32")} for n in range(_LOOPS))
    return Sample(with_kernel(main, f"def kernel(x, which):\n{source}"), first, others)


def _body(rng: Random) -> list[str]:
    if rng.random() < 0.3:  # Only the run knows that `x[0]` is 1, and so that `k` is at an end.
        end = rng.choice(("m - int(x[0])", "int(x[0]) - 1"))
        return [f"k = {end}", "out[0] += x[k]", f"out[1] += x[k {rng.choice('+-')} 1]"]
    first, second = (f"out[{place}] += x[{rng.choice(_INDICES)}]" for place in (0, 1))
    test = f"if {rng.choice(_TESTS)}:"
    return rng.choice(
        (
            [first, second],
            [test, f"    {first}"],
            [test, f"    {first}", second],
            [test, "    out[1] += 1", "else:", f"    {first}"],
            [test, f"    {rng.choice(('continue', 'break'))}", first],
            [test, "    out[1] += 1", "else:", "    continue", first],
        )
    )
