"""What the turns of a loop keep for the way back, and when they are taken again instead."""

import numpy as np
import pytest

import twinvm as tw
from twinvm.fuzz.compare.audits import printing_mismatch
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.gradients import checkpoints

ROW = "Tensor[(64), float64]"
X = np.linspace(-1, 1, 64)
TURNS = "for %i in range(%turns)"
CHEAP = {
    "one state": f"loop (%h = %x) {TURNS} {{ %h * %x + 0.5 }}",
    "two states and a factor": f"""(loop (%h = %x, %v = %x) {TURNS} {{
        let %w = %v - 0.1 * (1 + %x) * %h; (%h + 0.1 * %w, %w) }}).0""",
    "a condition": """(loop (%h = %x, %k = 0) while (%k < %turns && sum(%h) < 1e9) {
        (%h * %x + 0.5, %k + 1) }).0""",
    "a branch": f"loop (%h = %x) {TURNS} {{ 0.5 + if (%i < 3) {{ %h * %x }} else {{ -%h * %h }} }}",
    "two branches": f"""loop (%h = %x) {TURNS} {{
        let %g = if (%i % 2 == 0) {{ %h * %h }} else {{ %h }};
        if (%i % 3 == 0) {{ %g * %x }} else {{ 0.5 - %g * %g }} }}""",
    "a list": "loop (%h = %x) for %k in @range(%turns) { %h * %x + %x[%k] }",
    "a test after the step": "@until(%x, %x, %turns)",
}
UNTIL = """def @until(%h, %x, %left) {
    let %next = %h * %x + 0.5;
    if (%left <= 1) { sin(%next) } else { @until(%next, %x, %left - 1) } }"""


def gradient_of(loop, main="value_and_grad(@f)(%x, %turns)", row=ROW):
    return tw.parse(f"""{UNTIL}
        def @f(%x: {row}, %turns: int32) {{ sum({loop}) }}
        def @main(%x: {row}, %turns: int32) {{ {main} }}""")


def operators_run(module, *args):
    names = []
    Interpreter(module, observer=lambda call, *_: names.append(call.operator.name))(*args)
    return names


@pytest.fixture
def plain_and_in_blocks(monkeypatch):
    def both(*args, **options):
        modules = []
        for first in (1000, 2):
            monkeypatch.setattr(checkpoints, "FIRST", checkpoints.Stretch(0, first))
            monkeypatch.setattr(checkpoints, "BLOCK", checkpoints.Stretch(0, 3))
            modules.append(gradient_of(*args, **options))
        return modules

    return both


@pytest.mark.parametrize("row", [ROW, "Tensor[(n), float64]"])
@pytest.mark.parametrize("name", CHEAP)
def test_taking_turns_again_changes_no_bit(name, row, plain_and_in_blocks, monkeypatch):
    plain, in_blocks = plain_and_in_blocks(CHEAP[name], row=row)
    products = [operators_run(each, X, 12).count("multiply") for each in (plain, in_blocks)]
    assert products[0] < products[1]
    monkeypatch.setattr(checkpoints, "bytes_kept_by_cheap_turn", lambda *_: None)
    reference = tw.interpret(gradient_of(CHEAP[name], row=row))
    for program in map(tw.interpret, (plain, in_blocks)):
        for turns in range(10):
            assert tw.digest(program(X, turns)) == tw.digest(reference(X, turns))


@pytest.mark.parametrize(
    "use",
    [
        "@net.main(%x, 9)",
        "jvp(fn (%x) { @net.main(%x, 9) }, %x, %x)",
        "grad(fn (%x) { sum(square(@net.main(%x, 9))) })(%x)",
    ],
)
def test_a_pullback_of_blocks_can_be_called_again_and_differentiated(use, plain_and_in_blocks):
    twice = "let (_, %back) = vjp(fn (%x) { @f(%x, %turns) }, %x); %back(1) + %back(2)"
    text = f'import "net" as net\ndef @main(%x: {ROW}) {{ {use} }}'
    nets = plain_and_in_blocks(CHEAP["one state"], twice)
    plain, in_blocks = (tw.parse(text, imports={"net": net}) for net in nets)
    assert printing_mismatch(in_blocks) is None
    found = tw.interpret(in_blocks)(X)
    np.testing.assert_allclose(found, tw.interpret(plain)(X), rtol=1e-12)
    assert tw.digest(tw.compile(in_blocks)(X)) == tw.digest(found)


def test_a_derivative_inside_another_takes_no_turn_twice(plain_and_in_blocks):
    main = "jvp(fn (%x) { grad(@f)(%x, %turns) }, %x, %x)"
    plain, in_blocks = plain_and_in_blocks(CHEAP["one state"], main)
    assert str(plain) == str(in_blocks)


def test_a_turn_that_prints_is_taken_once(plain_and_in_blocks, capfd):
    _, in_blocks = plain_and_in_blocks(f"loop (%h = %x) {TURNS} {{ print(%i); %h * %x }}")
    tw.interpret(in_blocks)(X, 9)
    assert capfd.readouterr().err.split() == list("012345678")


def test_a_turn_that_is_skimmed_still_fails(plain_and_in_blocks):
    _, in_blocks = plain_and_in_blocks(CHEAP["a list"])
    with pytest.raises(tw.BoundsError, match="index 64 is out of range"):
        tw.interpret(in_blocks)(X, 80)


@pytest.mark.parametrize("size", ["t", 1 << 17])
@pytest.mark.parametrize(
    "turn",
    [
        "(%h * %x + 0.5, %log.at[%i].set(%h[0]))",
        "(%h * %x + 0.5 + %log[0], %log[::-1])",
        """let %log = %log.at[%i].add(0);
           (if (%i == 5) { %h * sum(%log * %h[0]) } else { %h * %x + 0.5 }, %log)""",
    ],
)
def test_a_large_state_is_not_kept_for_each_block(turn, size, monkeypatch):
    monkeypatch.setattr(checkpoints, "FIRST", checkpoints.Stretch(0, 2))
    monkeypatch.setattr(checkpoints, "BLOCK", checkpoints.Stretch(0, 3))
    module = tw.parse(f"""def @main(%x: {ROW}, %log: Tensor[({size}), float64]) {{ grad(fn (%x) {{
        sum((loop (%h = %x, %log = %log) for %i in range(90) {{ {turn} }}).0) }})(%x) }}""")
    log = np.zeros(1 << 17)
    found = tw.compile(module, limits=tw.Limits(memory=6 * log.nbytes))(X / 2, log)
    np.testing.assert_allclose(found, 0.5 / (1 - X / 2) ** 2)


def test_a_long_loop_of_cheap_turns_keeps_little():
    module, turns = gradient_of(CHEAP["one state"]), 100_000
    _, found = tw.compile(module, limits=tw.Limits(memory=turns * X.nbytes // 4))(X / 2, turns)
    np.testing.assert_allclose(found, 0.5 / (1 - X / 2) ** 2)


@pytest.mark.parametrize(
    "loop",
    [
        f"loop (%h = %x) {TURNS} {{ tanh(%h * exp(%x)) }}",
        f"loop (%h = %x) for %k in range(1) {{ loop (%h = %h) {TURNS} {{ %h * exp(%x) }} }}",
    ],
)
def test_what_every_turn_would_keep_alike_is_computed_once(loop):
    assert operators_run(gradient_of(loop), X, 6).count("exp") == 1


def test_what_is_computed_ahead_for_no_turn_puts_no_nan_in_the_gradient():
    turn = "if (%i > 5) { %h * sqrt(%x) } else { 2 * %h }"
    program = tw.interpret(gradient_of(f"loop (%h = %x) {TURNS} {{ {turn} }}"))
    for turns in (0, 3):
        assert program(X, turns)[1].tolist() == [2**turns] * 64


@pytest.mark.parametrize("nest", ["{}", "loop (%h = %h) for %k in range(2) {{ {} }}"])
def test_much_work_is_not_done_ahead_for_a_branch_that_no_turn_takes(nest):
    turn = "if (%i < 0) { %h * max(%x[:, None, None] * %x[:, None] * %x, [0, 1]) } else { %h * %x }"
    loop = nest.format(f"loop (%h = %h) {TURNS} {{ {turn} }}")
    assert "max" not in operators_run(gradient_of(f"{{ let %h = %x; {loop} }}"), X, 3)


def test_what_follows_a_branch_is_not_copied_into_very_many_arms():
    arms = "".join(f"if (%i == {k}) {{ %h }} else " for k in range(30))
    module = gradient_of(f"loop (%h = %x) {TURNS} {{ erf({arms} {{ %x }}) }}")
    assert str(module).count("erf(") == 2
