"""Numba uses the same llvmlite, so the two share LLVM's global state."""

import subprocess
import sys

import pytest

STARTS = {
    "numba": "import numba; square = numba.njit(lambda k: k * k); square(3)",
    "twinvm": "import twinvm as tw; ours = tw.compile(tw.parse('def @main(%k: int8) { %k * %k }'))",
}
IN_TURN = """
half = tw.compile(tw.parse('def @main(%x: float16) { %x / cast(2, dtype="float16") }'))
print(square(3), ours(square(2)), square(1.5), half(5), ours(3))
"""


@pytest.mark.parametrize("order", [("numba", "twinvm"), ("twinvm", "numba")], ids=" then ".join)
def test_it_works_beside_numba(order):
    script = "\n".join([*map(STARTS.get, order), IN_TURN])
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert finished.stdout.split() == ["9", "16", "2.25", "2.5", "9"]
