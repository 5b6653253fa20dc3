"""`check` says ok only of what it compared."""

import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import twinvm as tw
from twinvm.cli import main

VECTOR = "%x: Tensor[(n), float32]"
PAIRS = f"def @main({VECTOR}) {{ reshape(%x, newshape=[-1, 2]) }}"


@pytest.fixture
def twinvm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.relay").write_text(PAIRS)
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("parameters", "body"),
    [
        (VECTOR, "reshape(%x, newshape=[28, 28])"),
        (VECTOR, "(reshape(%x, newshape=[-1, 7]), reshape(%x, newshape=[-1, 11]))"),
        (VECTOR, "gather(%x, full(40, shape=[1]), axis=0)"),
        (VECTOR, "strided_slice(%x, begin=[5], end=[9])"),
        ("%x: Tensor[(?), float32]", "reshape(%x, newshape=[5])"),
        (
            f"{VECTOR}, %y: Tensor[(m), int8]",
            "(reshape(%x, newshape=[37]), reshape(%y, newshape=[5, 2]))",
        ),
        ("%i: Tensor[(50), int32]", 'gather(ones(shape=[1], dtype="int8"), %i, axis=0)'),
        ("%xs: List[int8]", "@nth(%xs, 6)"),
        ("%x: Tensor[(50), float32]", "sum(sqrt(%x))"),
    ],
)
def test_it_finds_inputs_that_give_a_result(parameters, body):
    report = tw.check(tw.parse(f"def @main({parameters}) {{ {body} }}"))
    assert report.ok and not report.error and "so it used" in str(report)
    first = report.result[0] if isinstance(report.result, tuple) else report.result
    assert first.size and np.isfinite(first).all()


def test_failing_alike_is_agreement_only_on_the_users_own_inputs():
    module = tw.parse(f"def @main({VECTOR}) {{ @nth([%x], 1) }}")
    report = tw.check(module)
    assert report.inconclusive and not report and "--dim n=SIZE" in str(report)
    assert tw.check(module, [[1, 2]]).ok


def test_the_command_keeps_what_it_is_given(twinvm):
    found, fixed, own = (
        twinvm(f"check p.relay {more}") for more in ("", "--dim n=3", "-i x=[1,2,3]")
    )
    assert found.exit_code == 0 and "agree" in found.stdout and "--dim n=2" in found.stdout
    assert fixed.exit_code == 1 and fixed.stdout.startswith("inconclusive")
    assert own.exit_code == 0 and "fail in the same way" in own.stdout


def test_a_result_of_closures_alone_is_inconclusive():
    assert tw.check(tw.parse("def @main(%x: int8) { fn () { %x } }"), [1]).inconclusive


@pytest.mark.parametrize(
    "line",
    [
        "check p.relay --target cuda",
        "run p.relay --fill ones --target cuda",
        "show p.relay --stage kernels --target cuda",
        "profile p.relay --target cuda",
        "compile p.relay -o p.twx --target cuda",
        "export p.relay -o p.o --implementations cuda",
    ],
)
def test_every_command_refuses_a_target_with_nothing_registered(twinvm, line):
    result = twinvm(line)
    assert result.exit_code == 2 and "nothing is registered for the target `cuda`" in result.stderr


def test_a_target_is_known_only_while_something_is_registered_for_it():
    module = tw.parse("def @main(%x: float32) { abs(%x) }")
    with tw.Registry():
        tw.register_implementation("abs", lambda x: tw.op.maximum(x, -x), target="snpu")
        executable = tw.compile(module, target="snpu")
        with pytest.raises(tw.ArgumentError, match="did you mean `snpu`"):
            tw.fuzz_op("abs", target="snup")
    with pytest.raises(tw.ArgumentError, match="nothing is registered"):
        tw.compile(module, target=tw.Target("snpu"))
    assert tw.check(executable).ok
    loaded = pickle.loads(pickle.dumps(executable))
    assert loaded(-2) == 2
    with pytest.raises(tw.ArgumentError, match="nothing is registered"):
        tw.check(loaded)


def test_an_operator_on_which_the_vm_always_reaches_a_limit_has_not_passed():
    @tw.external
    def stalls(x, out):
        raise tw.TimeLimitError("out of time")

    with tw.Registry():
        tw.register_implementation("abs", stalls, target="slow")
        assert not tw.fuzz_op("abs", ["int8"], target="slow", count=1)
