"""Branches, loops and calls of static shapes, in a workspace."""

import numpy as np
import pytest
from c_programs import SANITIZED, Case, differences

import twinvm as tw
from twinvm.vm.export.exporter import export_function

pytestmark = pytest.mark.skipif(bool(SANITIZED.lack), reason=str(SANITIZED.lack))

TANGLE = """
type Row = Tensor[(5), int32];
def @collatz(%x: Row, %kept: Row, %n: int32) -> (Row, int32) {
  if (%n == 1) { (%x + %kept, %n) }
  else if (%n % 2 == 0) { @collatz(reverse(%x, 0) * 3, %kept, %n / 2) }
  else if (%n == 5) { (%kept, %n) }
  else { @collatz(%x, %kept + %x, 3 * %n + 1) }
}
def @main(%x: Row, %n: int32) {
  let %scale = %x * %x;
  loop (%a = %x, %b = -%x, %c = %x, %table = zeros([4, 5], "int32")) for %i in range(%n) {
    let %chosen = if (%i % 2 == 0) { @collatz(%a, %b, %i + 6).0 } else { %b * %scale };
    let %table = %table.at[%i].set(%chosen);
    (%b, %a, @collatz(%c, %table[0], 8).0 + cumsum(%c), %table)
  }
}"""


@pytest.mark.parametrize("opt_level", [0, 2])
def test_loops_and_branches_give_the_interpreters_bits(opt_level, tmp_path):
    module, options = tw.parse(TANGLE), {"opt_level": opt_level, "allows_flow": True}
    first = Case.of(module, (np.arange(5), 4), "tangle", SANITIZED, **options)
    assert first.export.workspace_size
    cases = [first, *(first.given(module, (np.arange(5), n)) for n in (0, 1, 5))]
    assert cases[-1].expected.error
    assert differences(cases, SANITIZED, tmp_path) == {}


def test_a_loop_updates_its_table_where_it_lies():
    module = tw.parse("""def @main(%x: Tensor[(100), float32]) {
      loop (%t = zeros([1000, 100])) for %i in range(1000) { %t.at[%i].set(%x) }
    }""")
    bare = export_function(module, "m", target=tw.Target(triple="thumbv7em-none-eabi"))
    assert bare.workspace_size < 2 * 400_000
    assert export_function(module, "m").workspace_size is None
