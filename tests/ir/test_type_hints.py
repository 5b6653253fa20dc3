"""The advice in a type error leads to a program that is accepted."""

import pytest

import twinvm as tw

PARAMS = """%i: int32, %l: int64, %f: float32, %h: float16, %v: Tensor[(n), float32],
            %m: Tensor[(2, 3), float32], %any: List[Tensor[(?), float32]]"""


def program(text):
    definitions, _, body = text.rpartition("|")
    return f"{definitions} def @main({PARAMS}) {{ {body} }}"


# Each has the text, its advice, and the edit that follows the advice.
HINTS = [
    (
        "%v * (%v > 0)",
        'cast(..., dtype="float32")` around the bool',
        "(%v > 0)",
        'cast(%v > 0, dtype="float32")',
    ),
    ("%i * 0.5", 'cast(..., dtype="float32")` around the int32', "%i", 'cast(%i, dtype="float32")'),
    ("%l + %i", 'cast(..., dtype="int64")` around the int32', "%i", 'cast(%i, dtype="int64")'),
    (
        "%f + %h",
        "use `cast`",
        "%h",
        'cast(%h, dtype="float32")',
    ),
    (
        "@nth([1], %l)",
        'cast(..., dtype="int32")` around the int64',
        "%l",
        'cast(%l, dtype="int32")',
    ),
    ("sqrt(%i)", "`cast` it to one that it takes: float16", "%i", 'cast(%i, dtype="float16")'),
    ("if (%i) { 1 } else { 2 }", "compare it, as in `... != 0`", "%i", "%i != 0"),
    ("if (%v > 0) { 1 } else { 2 }", "with `all` or `any`", "%v > 0", "all(%v > 0)"),
    ("(%m: Tensor[(3, 2), float32])", "after a `transpose`", "%m", "transpose(%m)"),
    ("((%i, %f): int32)", "take one field of the tuple, as in `%t.0`", "%f)", "%f).0"),
    ("def @one() { 1 } | (@one: int32)", "did you mean to call", "@one:", "@one():"),
    ("(%i: (int32))", "a tuple of one field", "(int32)", "int32"),
    (
        "let %go = fn (%acc) { if (%i > 0) { %acc } else { %go(%acc + %v) } }; %go(0)",
        "write `full_like(tensor, scalar)`",
        "%go(0)",
        "%go(full_like(%v, 0))",
    ),
    (
        "[tensor([1]), tensor([1, 2])]",
        "annotate the type with `?`",
        "[tensor([1]), tensor([1, 2])]",
        "([tensor([1]), tensor([1, 2])]: List[Tensor[(?), int32]])",
    ),
    ("let %g = fn (%x) { -%x }; 0", "annotate the parameter", "(%x)", "(%x: int32)"),
    ("def @f[T](%x: T) { -%x } | @f(%v)", "leave out `: T`", "%x: T", "%x"),
    (
        "def @f(%x: Tensor[S, float32]) { -%x } | @f(%v)",
        "as in `def @f[S](...)`",
        "@f(%x",
        "@f[S](%x",
    ),
    ("def @f(%x: Tensor[(m + 1), float32]) { %x } | 0", "must be just `m`", "m + 1", "m"),
    (
        "def @f(%x: List[Tensor[(m), float32]]) { %x } | @f(%any)",
        "write `?` in the parameter's",
        "(m)",
        "(?)",
    ),
    (
        "def @g(%y: Tensor[(n), int8]) { 0 } def @f(%x: float32) { %x / n } | 0",
        "`%x: Tensor[(n, 4), float32]`",
        "%x: float32",
        "%x: Tensor[(n, 4), float32]",
    ),
    (
        "type Row { Row(Tensor[(m), float32]) } | 0",
        "write `?` for a size that varies",
        "(m)",
        "(?)",
    ),
    ("%f * 1e39", "write `inf`", "1e39", "inf"),
]


@pytest.mark.parametrize(("text", "advice", "old", "new"), HINTS, ids=[each[0] for each in HINTS])
def test_following_the_advice_works(text, advice, old, new):
    with pytest.raises(tw.Error) as caught:
        tw.parse(program(text))
    assert advice in caught.value.help
    assert text.count(old) == 1
    tw.parse(program(text.replace(old, new)))
