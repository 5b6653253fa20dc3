"""Formulas for sizes stay small along any chain, and their symbols' names decide nothing."""

import random

import numpy as np
import pytest
from engines import EVERY_LEVEL, assert_same_bits, run_everywhere
from onnx_text import load

import twinvm as tw
from twinvm.ir import dims, walk
from twinvm.ir.types import dims_in
from twinvm.vm.compiler import Compilation
from twinvm.vm.native.translation import translate

EVENS, ODDS = (f"strided_slice(X, begin=[{k}], end=[None], strides=[2])" for k in (0, 1))
TAIL, FRONT = "strided_slice(X, begin=[1], end=[None])", "strided_slice(X, begin=[0], end=[-1])"
SHUFFLE = f"concatenate(({EVENS}, {ODDS}))"
LINKS = {
    TAIL: lambda x: x[1:],
    "strided_slice(X, begin=[-90], end=[-1])": lambda x: x[-90:-1],
    f"nn.pad({EVENS}, pad_width=[[9, 30]])": lambda x: np.pad(x[::2], (9, 30)),
    'nn.pad(X, pad_width=[[2, 1]], pad_mode="reflect")': lambda x: np.pad(x, (2, 1), "reflect"),
    f"{TAIL} - {FRONT}": np.diff,
    SHUFFLE: lambda x: np.concatenate([x[::2], x[1::2]]),
    "roll(X, shift=3)": lambda x: np.roll(x, 3),
}
X = np.arange(100, dtype="int32") ** 2


def chain(links, before=""):
    lines = [f"let %x = {link.replace('X', '%x')};" for link in links]
    return tw.parse(f"{before} def @main(%x: Tensor[(n), int32]) {{ {' '.join(lines)} %x }}")


def most_parts(module):
    bindings = (b for f in module.functions.values() for b in walk.all_bindings(f.body))
    return max(dims.measures(size).parts for b in bindings for size in dims_in(b.var.type))


def shuffled(times):
    x = X
    for _ in range(times):
        x = LINKS[SHUFFLE](x)
    return x


def test_a_mixed_chain_is_right_and_small_at_every_stage(tmp_path):
    links, expected = random.Random(0).choices(list(LINKS), k=24), X
    for link in links:
        expected = LINKS[link](expected)
    module = tw.parse(str(chain(links)))
    assert most_parts(module) <= 32
    assert most_parts(Compilation(module).optimized) <= 200
    assert_same_bits(run_everywhere(module, X, engines=EVERY_LEVEL[2:]), expected)


@pytest.mark.parametrize("link", [TAIL, f"{TAIL} - {FRONT}", EVENS])
def test_a_regular_chain_keeps_an_exact_size(link):
    (size,) = chain([link] * 30).functions["main"].result_type.shape
    assert dims.measures(size).parts <= 4
    assert dims.substitute(size, {"n": 100}) == (1 if link == EVENS else 70)


def test_the_divisor_of_many_strides_stays_within_64_bits():
    module = tw.parse(str(chain([EVENS] * 70)))
    assert run_everywhere(module, X + 5, engines=EVERY_LEVEL[2:]).tolist() == [5]


STEP = f"def @f0(%x: Tensor[(m), int32]) {{ {SHUFFLE.replace('X', '%x')} }}"
NESTED = "".join(
    f"def @f{k + 1}(%x: Tensor[(m), int32]) {{ @f{k}({SHUFFLE.replace('X', '%x')}) }}"
    for k in range(24)
)


@pytest.mark.parametrize(
    ("links", "before"),
    [
        ([f"({SHUFFLE}: Tensor[(k{k}), int32])" for k in range(25)], ""),
        (["@f0(X)"] * 25, STEP),
        (["@f24(X)"], STEP + NESTED),
    ],
    ids=["names", "calls", "nested calls"],
)
def test_sizes_do_not_grow_through_names_or_calls(links, before):
    module = chain(links, before)
    assert most_parts(Compilation(module).optimized) <= 300
    assert_same_bits(run_everywhere(module, X, engines=EVERY_LEVEL[2:]), shuffled(25))


def test_sizes_do_not_grow_through_what_checks_teach():
    params = ", ".join(f"%x{k}: Tensor[(n{k}), int32]" for k in range(25))
    pairs = [f"stack((%x{k}, {SHUFFLE.replace('X', f'%x{k - 1}')}))" for k in range(24, 0, -1)]
    module = tw.parse(f"def @main({params}) {{ ({', '.join(pairs)}, -%x24) }}")
    assert most_parts(Compilation(module).optimized) <= 200


def test_the_builder_gives_up_on_a_formula_that_text_could_not_hold():
    x = y = tw.var("x", tw.TensorType((dims.symbol("n"),), "int32"))
    for _ in range(25):
        y = tw.op.concatenate([tw.op.strided_slice(y, [k], [None], [2]) for k in (0, 1)])
    assert y.shape == (dims.ANY,)
    assert_same_bits(tw.interpret(tw.module(tw.Function([x], y)))(X), shuffled(25))


def test_a_wavenet_of_open_length_has_an_exact_length(tmp_path):
    layers = "".join(
        f"""d{k} = Constant<value_ints=[{2 ** (k % 5)}]>()
        c{k} = Conv<dilations=[{2 ** (k % 5)}]>(x{k}, w)
        s{k} = Slice(x{k}, d{k}, end, axis)
        x{k + 1} = Add(c{k}, s{k})
        """
        for k in range(30)
    )
    module = load(
        tmp_path,
        f"""(float[1, 1, t] x0, float[1, 1, 2] w) => (float[1, 1, u] x30)
        <int64[1] end = {{{2**63 - 1}}}, int64[1] axis = {{2}}> {{ {layers} }}""",
    )
    assert module.functions["main"].result_type.shape[2] == dims.symbol("t") - 186


@pytest.mark.parametrize("names", [("z", "a"), ("n" * 200, '$"a/b/c/d/e/f"')])
def test_renaming_symbols_leaves_the_machine_code_as_it_was(names):
    def code(rows, columns):
        module = tw.parse(f"""
            def @main(%x: Tensor[({rows}, {columns}), float32], %y: Tensor[({rows}), float32]) {{
              let %flat = reshape(transpose(%x), newshape=[-1]);
              let %again = dyn.reshape(%flat, shape_of(%x, dtype="int64"));
              let %ends = concatenate((sum(%again, axis=0), %y));
              (transpose(%again) + %y, strided_slice(%ends, begin=[1], end=[None], strides=[2]))
            }}""")
        compilation = Compilation(module)
        return translate(compilation.bytecode, compilation.machine).whole_text()

    assert code(*names) == code("a", "b")
