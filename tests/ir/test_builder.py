"""Programs built from Python."""

import random

import numpy as np
import pytest
from engines import assert_same_bits, plain, run_everywhere

import twinvm as tw
from twinvm.ir.equality import first_difference


def interpreted(module, *args):
    return plain(run_everywhere(module, *args, engines=[]))


def test_a_built_program_is_the_one_that_its_text_gives():
    x, w = tw.var("x", shape=("n", 4)), tw.var("w", tw.TensorType([3, 4], np.float32))
    built = tw.module(tw.op.sum(tw.op.nn.dense(x, w) * 2 - 0.5, axis=[1]))
    written = tw.parse("""def @main(%x: Tensor[(n, 4), float32], %w: Tensor[(3, 4), float32]) {
        sum(nn.dense(%x, %w) * 2f - 0.5f, axis=[1]) }""")
    assert first_difference(built, written) is None


def test_a_variable_means_the_nearest_binding_around_each_use():
    x, y = tw.var("x", "int32"), tw.var("y", "int32")
    square, some = x * x, tw.prelude.Some
    inner = tw.Function([x], tw.Let(y, square, y + square))
    results = [
        (square, 9),
        (inner(x + 1), 32),
        (tw.Function([x], inner(square) + square)(2), 36),
        (tw.Let(x, x + 2, square + tw.Let(x, 1, square) + x), 31),
        (tw.Match(some(x + 3), [(some(x), square), (..., square)]), 36),
        (tw.Match(tw.prelude.None_(), [(some(x), square), (..., square)]), 9),
        (tw.If(x > 0, tw.ascribe(tw.Tuple([square, x])[0], "int32"), 0), 9),
        (x, 3),
    ]
    built, expected = zip(*results, strict=True)
    assert plain(run_everywhere(tw.module(tw.Function([x], built)), 3)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_shared_terms_under_random_bindings_mean_what_they_do_in_python(seed):
    rng, variables = random.Random(seed), [tw.var(name, "int32") for name in "xy"]
    pool = [(each, lambda env, k=k: env[k]) for k, each in enumerate(variables)]

    def combined():
        (a, of_a), (b, of_b) = rng.choices(pool[-5:] + pool[:2], k=2)
        bound, some = variables[k := rng.randrange(2)], tw.prelude.Some

        def of_binding(env):
            return of_b(env | {k: of_a(env)})

        return rng.choice(
            [
                ((3 * a + b + 1) % 101, lambda env: (3 * of_a(env) + of_b(env) + 1) % 101),
                (tw.If(a > 9, a, b), lambda env: (of_a if of_a(env) > 9 else of_b)(env)),
                (tw.Let(bound, a, b), of_binding),
                (tw.Function([bound], b)(a), of_binding),
                (tw.Match(some(a), [(some(bound), b), (..., a)]), of_binding),
            ]
        )

    for _ in range(10):
        pool.append(combined())
    module = tw.module(tw.Function(variables, tuple(built for built, _ in pool)))
    assert interpreted(module, 5, 17) == tuple(of({0: 5, 1: 17}) for _, of in pool)


def test_what_is_shared_between_bindings_of_one_variable_stays_shared():
    x, k = tw.var("x", "int32"), tw.var("k", "int32")
    outer = k * k
    body = x + outer
    for _ in range(2000):
        body = tw.op.maximum(body, body)
    text = str(module := tw.module(tw.Function([x, k], tw.Function([x], body)(1) + body)))
    assert interpreted(module, 2, 3) == 21
    assert (text.count("*"), text.count("maximum")) == (1, 4000)


def test_pythons_operators_have_pythons_meaning():
    k = tw.var("k", "int64")
    results = (k // 2, k % 4, 1 - k, k**2, -k, abs(k), k << 1, ~k, (k < 0) & ~(k == 3), k <= 0)
    assert interpreted(tw.module(results), -7) == (-4, 1, 8, 49, 7, 7, -14, 6, True, True)


def test_a_python_number_takes_the_dtype_that_its_operator_needs():
    x = tw.var("x", shape=(2,), dtype="float64")
    module = tw.module((x * 0.1, tw.op.take(x, 1), np.ones(2) + x))
    assert interpreted(module, [1, 3]) == ([0.1, 3 * 0.1], 3, [2, 4])
    with pytest.raises(tw.TypeCheckError, match="int8 and float32"):
        tw.var("k", "int8") * 0.5


def test_a_constant_is_not_changed_by_writing_to_its_array():
    array = np.arange(3, dtype=">i2")
    module = tw.module(tw.const(array))
    array[0] = 9
    assert_same_bits(tw.interpret(module)(), np.arange(3, dtype="int16"))


def test_types_are_known_while_building():
    x, row = tw.var("x", shape=("n", 2)), tw.TensorType((None, 2), "float32")
    f = tw.GlobalVar(
        "f", tw.FunctionType([tw.TensorType(("k", 2), "float32")], tw.TensorType(("k",), "bool"))
    )
    assert tw.prelude.hd([x, x]).type == x.type
    assert tw.prelude.Cons(x, tw.prelude.Nil()).type == tw.prelude.List(x.type)
    assert tw.If(True, x, np.ones((1, 2), "float32")).type == tw.ascribe(x, row).type
    assert f(x).shape == (tw.dim("n"),)
    assert [half.shape for half in tw.op.split(x, 2, axis=1)] == [(tw.dim("n"), 1)] * 2
    assert (tw.var("unknown") + x).type is None


def test_an_error_points_at_the_users_line_or_label():
    x = tw.var("x", shape=(2,))
    with pytest.raises(tw.TypeCheckError) as caught:
        x + np.ones(3, "float32")
    assert '        x + np.ones(3, "float32")\n' in str(caught.value)
    with tw.label("pick", source="model.onnx"):
        picked = tw.op.gather(x, [5], axis=0)
    with pytest.raises(tw.BoundsError, match=r"model\.onnx, node 'pick'"):
        interpreted(tw.module(picked), [1, 2])


def test_a_scope_runs_its_bindings_in_order_and_a_branch_only_its_own():
    xs, scope = tw.var("xs", tw.prelude.List("int32")), tw.Scope()
    assert interpreted(tw.module(tw.If(True, 0, tw.prelude.hd(xs))), []) == 0
    scope.let("first", tw.prelude.hd(xs))
    scope.let("second", tw.op.gather([1], [5], axis=0))
    with pytest.raises(tw.MatchError):
        interpreted(tw.module(scope.ret(0)), [])


def test_a_closure_calls_itself_through_its_variable():
    loop, n, k = tw.var("loop"), tw.var("n", "int32"), tw.var("k")
    factorial = tw.Function([k], tw.If(k <= 1, 1, k * loop(k - 1)))
    assert interpreted(tw.module(tw.Let(loop, factorial, loop(n))), 5) == 120


def test_patterns_nest_and_have_wildcards():
    p = tw.prelude
    xs, a = tw.var("xs", p.List(p.Option(("int32", "bool")))), tw.var("a")
    match = tw.Match(xs, [(p.Cons(p.Some((a, ...)), ...), a), ([p.None_()], -1), (..., -2)])
    lists = [tw.Data("Some", (4, True))], [tw.Data("None")], []
    assert [interpreted(tw.module(match), each) for each in lists] == [4, -1, -2]


def test_a_long_chain_does_not_exhaust_the_stack():
    y = x = tw.var("x", "int32")
    for _ in range(5000):
        y += x
    assert tw.interpret(tw.module(y))(2) == 10002


X = tw.var("x", shape=(2,))
BOX = tw.DataType("Box")
FULL = BOX.constructor("Full", "int32")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bool(X > 0), "tw.If"),
        (lambda: tw.var("x", shape=(-1,)), "None or"),
        (lambda: tw.var("x", (2, 3)), "expected a type"),
        (lambda: tw.var("x", "flaot32"), "did you mean `float32`"),
        (lambda: tw.var("h", dtype="float16") * -1e9, "does not fit in float16"),
        (lambda: tw.const(1e39), "does not fit in float32"),
        (lambda: tw.const([1, 70000], "float16"), "70000, which does not fit in float16"),
        (lambda: tw.const(300, "int8"), "does not fit int8"),
        (lambda: tw.const([[1], [2, 3]]), "rectangular"),
        (lambda: tw.op.nn.rleu(X), "did you mean `nn.relu`"),
        (lambda: tw.op.sum(X, axes=0), "did you mean `axis`"),
        (lambda: tw.op.add(y=X), "needs its argument `x`"),
        (lambda: tw.Function([X, X], X), "bound twice"),
        (lambda: tw.module(tw.Function([], X)), "`%x` is not bound"),
        (lambda: tw.module(X + tw.var("x", "float32")), "parameter of `@main` twice"),
        (lambda: tw.module(tw.GlobalVar("f")(X)), "no function named `@f`"),
        (lambda: tw.module(FULL(1)), "not a constructor of a data type of this module"),
        (lambda: tw.module(FULL(), [BOX]), "has 1 field, found 0"),
        (lambda: tw.Match(X, [(X + X, 0)]), "a pattern is made of"),
    ],
)
def test_a_mistake_is_reported_with_its_cause(build, message):
    with pytest.raises(tw.Error) as caught:
        build()
    assert message in str(caught.value)
    assert caught.value.span.source.name == __file__


def test_a_name_that_no_operator_has_is_an_error_at_once():
    with pytest.raises(tw.ParseError, match=r"did you mean `nn\.relu`"):
        _ = tw.op.nn.rellu
    assert not hasattr(tw.op, "my") and hasattr(tw.op.dyn, "nn")
