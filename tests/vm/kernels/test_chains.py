import pytest
from chains import Chain

import twinvm as tw
from twinvm.fuzz.compare.checking import compare_engines
from twinvm.fuzz.compare.engines import Engine
from twinvm.vm.options import VmOptions


@pytest.mark.parametrize("seed", range(60))
def test_a_fused_chain_gives_the_interpreters_bits(seed):
    chain = Chain(seed)
    engine = Engine("vm", VmOptions(opt_level=2 if seed % 4 else seed // 4 % 2, threads=2))
    report = compare_engines(tw.parse(chain.text), chain.inputs, [engine])
    assert report.ok, f"{report}\n{chain.text}"
    assert report.error is None
