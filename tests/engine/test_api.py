import pickle
from pathlib import Path

import pytest

import twinvm as tw


def test_every_public_name_can_be_loaded():
    assert {"parse", "compile", "digest"} <= set(tw.__all__) <= set(dir(tw))
    assert all(getattr(tw, name) is not None for name in tw.__all__)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda module: tw.parse(b"def"), "must be a string"),
        (lambda module: tw.load(3), "expected a path"),
        (lambda module: tw.compile("def @main() { 1 }"), "`tw.parse` makes one"),
        (lambda module: tw.interpret(module, limits=5), "must be a `tw.Limits`"),
        (lambda module: tw.compile(module, opt_level=7), "opt_level"),
        (lambda module: tw.compile(module, target=5), "target"),
        (lambda module: tw.check(module, 5), "a mapping, a list or a tuple"),
        (lambda module: tw.check(module, seed=-1), "`seed` must be"),
        (lambda module: tw.check(module, [0.5]), "must be int32"),
    ],
)
def test_misuse_is_an_argument_error(misuse, message):
    with pytest.raises(tw.ArgumentError, match=message):
        misuse(tw.parse("def @main(%x: int32) { %x }"))


def test_a_fraction_of_a_byte_or_a_call_does_not_round_down_to_no_limit():
    assert tw.Limits(memory=0.5, depth=0.5) == tw.Limits(memory=1, depth=1)


def test_a_path_may_name_the_text():
    with pytest.raises(tw.ParseError, match=r"model\.relay:1"):
        tw.parse("def", Path("model.relay"))


def test_an_interpreted_program_pickles():
    program = tw.interpret(tw.parse("def @main(%x: int32) { @sum([%x, %x * 2]) }"))
    assert pickle.loads(pickle.dumps(program))(2) == 6
