"""Derivatives as users meet them: in text, the builder and the REPL, with their errors."""

import numpy as np
import pytest
from c_programs import SANITIZED, Case, differences
from engines import EVERY_LEVEL, assert_same_bits, plain, run_everywhere

import twinvm as tw
from twinvm.tools.profiling import profile
from twinvm.vm.options import VmOptions

CUBE = "def @cube(%x) { %x * %x * %x }"


def value_of(body, definitions=""):
    return plain((tw.interpret(tw.parse(f"{definitions} def @main() {{ {body} }}"))(),))[0]


@pytest.fixture
def registry():
    with tw.Registry():
        yield


@tw.kernel
def cubed(x, *, gain=1.0):
    out = tw.output_tensor(x.shape, x.dtype)
    for i in range(x.shape[0]):
        out[i] = gain * x[i] ** 3
    return out


def test_derivatives_nest_to_any_order_and_in_any_mix():
    assert value_of("grad(grad(grad(grad(fn (%x) { @cube(%x) * %x }))))(2.0)", CUBE) == 24
    assert value_of("grad(fn (%x) { jvp(grad(@cube), %x, %x).1 })(2.0)", CUBE) == 24


@pytest.mark.parametrize(
    ("product", "size"),
    [
        ("prod(%x)", "1e-200f64"),
        ("prod(%x)", "1e30"),
        ("cumprod(%x)[1]", "1e-30"),
        ('scatter_nd(%x[:1], tensor([[0]]), %x[1:], mode="mul")[0]', "1e-30"),
    ],
)
def test_a_product_out_of_range_has_a_gradient_in_range(product, size):
    body = f"let %x = stack(({size}, {size} * 2)); grad(fn (%x) {{ {product} }})(%x) / {size}"
    assert value_of(body) == pytest.approx([2, 1])


def test_a_literal_argument_becomes_a_float():
    assert value_of("(grad(@cube)(2), grad(@cube)(1) * 0.5f64)", CUBE) == (12, 1.5)


def test_an_inner_derivative_does_not_see_the_outer_change():
    assert value_of("grad(fn (%x) { %x * grad(fn (%y) { %x + %y })(1.0) })(1.0)") == 1


def test_stop_gradient_holds_at_every_order_and_inside_any_value():
    assert value_of("grad(grad(fn (%x) { %x * %x * stop_gradient(%x) }))(3.0)") == 6
    assert value_of("grad(fn (%x) { %x * @hd(stop_gradient([%x])) })(3.0)") == 3
    assert value_of("grad(fn (%x) { stop_gradient(fn (%y) { %x * %y })(%x) })(3.0)") == 3


def test_a_gradient_has_the_constructors_of_its_argument_and_zeros_for_what_is_no_float():
    body = """grad(fn (%p) { @hd(%p.0) * %p.2.scale })(
                ([2.0, 5.0], Some((tensor([1, 2]), True)), Unit(3.0, 7)))"""
    found = value_of(body, "type Unit { scale: float32, count: int32 }")
    assert found == ([3, 0], tw.Data("Some", ([0, 0], False)), tw.Data("Unit", 2, 0))


def test_a_function_runs_and_prints_once(capsys):
    value_of(
        "value_and_grad(fn (%x) { loop (%y = %x) for %i in range(2) { print(%i); sin(%y) } })(1.0)"
    )
    assert capsys.readouterr().err == "0\n1\n"


def test_a_loop_takes_no_stack_in_either_mode():
    text = """def @f(%x: float32) { loop (%y = 0.0) for %i in range(300) { %y + %x } }
              def @main() { (grad(@f)(1.0), jvp(@f, 1.0, 1.0).1) }"""
    assert tw.interpret(tw.parse(text), limits=tw.Limits(depth=8))() == (300, 300)


def test_reads_and_writes_by_index_cost_what_they_touch():
    text = """def @pick(%t: Tensor[(n, 2), float32], %i: int32) -> float32 {
                if (%i < 0) { @pick(%t, 0) } else { %t[%i, 1] + reshape(%t, [-1])[0] } }
              def @f(%x: Tensor[(n, 2), float32]) {
                let %t = loop (%t = %x) for %i in range(1, n) {
                  %t.at[%i].set(%t[%i - 1] + %x[%i]) };
                loop (%s = 0.0) for %i in range(n) { %s + @pick(%t, %i) } }
              def @main(%x: Tensor[(n, 2), float32]) { grad(@f)(%x) }"""
    module, rows = tw.parse(text), 200
    x = np.ones((rows, 2), "float32")
    expected = [[rows * (row == 0), rows - row] for row in range(rows)]
    assert tw.interpret(module)(x).tolist() == expected
    found = profile(module, "main", [x], VmOptions(), tw.Limits(), repeats=1)
    assert sum(row.flops for row in found.rows.values()) < 150 * rows  # One pass takes 2 * rows.
    assert sum(each.bytes for each in found.copies.values()) <= x.nbytes


def test_a_loop_keeps_no_view_of_a_matrix_for_each_turn():
    text = """def @turn(%h, %w) { %h @ split(%w, 2, 1).0 @ %w[:, :32].T @ %w }
              def @f(%w) { sum(loop (%h = %w[0]) for %i in range(100) { @turn(%h, %w) }) }
              def @main(%w: Tensor[(64, 64), float32]) { grad(@f)(%w) }"""
    w = np.eye(64, dtype="float32")
    by_w = tw.compile(tw.parse(text), limits=tw.Limits(memory=25 * w.nbytes))(w)
    assert by_w[0, 0] == 301


def test_nothing_is_computed_for_what_needs_no_gradient():
    text = """type M = Tensor[(2, 2), float32];
              def @main(%w: M, %frozen: M, %x: M) {
                grad(fn (%w) { let %y = sin(%x @ %frozen) @ %w; print(%y @ %y); sum(%y) })(%w) }"""
    printed = str(tw.parse(text))
    assert printed.count("matmul") == 4
    assert "cos" not in printed


def test_the_result_runs_with_the_same_bits_everywhere_and_saves_and_exports(tmp_path):
    text = """def @main(%w: Tensor[(n), float32]) {
                value_and_grad(fn (%w) {
                  loop (%s = 1.0) for %i in range(n) { sin(%s * %w[%i]) } })(%w) }"""
    w = np.float32([0.5, 2, -1])
    expected = run_everywhere(text, w, engines=EVERY_LEVEL[2:])
    tw.compile(tw.parse(text)).save(tmp_path / "gradient.twx")
    assert tw.digest(tw.load(tmp_path / "gradient.twx")(w)) == tw.digest(expected)
    case = Case.of(tw.parse(text), [w], "gradient", SANITIZED)
    assert differences([case], SANITIZED, tmp_path) == {}


def test_a_function_that_differentiates_its_parameter_serves_later_callers():
    module = tw.parse("""
        def @slope[T](%f: fn (T) -> float32, %x: T) -> T { grad(%f)(%x) }
        def @at_one(%f: fn (float32) -> float32) { @slope(%f, 1.0) }
        def @of_square(%x) { @slope(fn (%y) { sum(%y * %y) }, %x) }
        def @main() { @at_one(fn (%x) { 5 * %x }) }""")
    program = tw.interpret(tw.parse(str(module)))
    assert program() == 5
    assert program["of_square"](np.float32([1, 2])).tolist() == [2, 4]
    with pytest.raises(tw.RunError, match="from outside the program"):
        program["at_one"](lambda x: x)


def test_a_callback_may_give_constants_and_a_gradient_may_be_returned():
    text = "def @main(%k: fn () -> float32) { grad(fn (%x: float32) { %x * %x * %k() }) }"
    assert tw.interpret(tw.parse(text))(lambda: 3)(2) == 12


@pytest.mark.parametrize(
    ("text", "message", "culprit"),
    [
        ("grad(fn (%x) { %x * %v })(1.0)", "result is a float scalar, found Tensor", "grad"),
        ("grad(@cube)(2i32)", "result is a float scalar, found int32", "grad"),
        ("grad(%v)", "takes a function", "grad"),
        ("grad(@cube, 1.0)", "takes 1 argument, found 2", "grad"),
        ("grad(fn (%x) { %back(%x) })(1.0)", "from outside the program", "%back"),
        ("grad(@deeper)(1.0, 3)", "no fixed order", "grad"),
        ("grad(fn (%x) { sum(my.cubed(%x)) })(%v)", "`my.cubed` has no derivative", "my.cubed"),
        ("jvp(my.cubed, %v, %v)", "`my.cubed` has no derivative", "my.cubed"),
        (
            'vjp(fn (%x) { reinterpret(reinterpret(%x, "int32"), "float32") }, %v)',
            "`reinterpret` has no derivative",
            "reinterpret",
        ),
    ],
)
def test_what_has_no_derivative_is_a_located_error(registry, text, message, culprit):
    tw.register_op("my.cubed", cubed)
    deeper = "def @deeper(%x: float32, %n: int32) -> float32 { grad(@deeper)(%x, %n - 1) }"
    head = "def @main(%v: Tensor[(2), float32], %back: fn (float32) -> float32)"
    source = f"{CUBE} {deeper * ('deeper' in text)} {head} {{ {text} }}"
    with pytest.raises(tw.TypeCheckError, match=message) as caught:
        tw.parse(source)
    assert source[caught.value.span.column - 1 :].startswith(culprit)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("jvp(@cube, 2, 1)", "(8.0, 12.0)"),
        ("vjp(fn (%x) { %x * %x }, 3).1(1)", "6.0"),
        ("jvp(@cube, 2, 1).1 * 0.1f64", "12 * 0.1f64"),
        ("jvp(fn (%xs) { @foldl(multiply, 1, %xs) }, [2, 3], [1, 0])", "(6.0, 3.0)"),
        (
            "jvp(fn ((%x, %n)) { loop (%s = 1) for %i in range(%n) { %s * %x } }, (3, 2), (1, 0))",
            "(9.0, 6.0)",
        ),
        ("jvp(fn ((%x, %n)) { (%x, %n + 1) }, (3.0, 2), (1, 1)).1", "(1.0, 0)"),
        ("jvp(@cube, 2i32, 1)", "(8, 0)"),
        (
            """grad(fn (%x) { loop (%s = 0.0) for %i in range(2) { %s + %x[%i] } })(
                 ones([2], "float64"))""",
            'ones([2], "float64")',
        ),
    ],
)
def test_literals_adapt_to_a_derivative(body, wanted):
    found, expected = (tw.parse(f"{CUBE} def @main() {{ {text} }}") for text in (body, wanted))
    assert_same_bits(tw.interpret(found)(), tw.interpret(expected)())


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("grad(fn (%x) { (%x, %x) })(1.0)", "stop_gradient"),
        ("grad(@cube, has_aux=True)", "stop_gradient"),
        ("grad(@cube, argnums=1)", "tuple"),
        ("grad(fn (%x) { sum(%x) })(tensor([1, 2]))", "pass floats"),
        ("@grad(@cube)", "with no `@`"),
    ],
)
def test_habits_from_other_libraries_get_advice(body, advice):
    with pytest.raises(tw.Error, match=advice):
        value_of(body, CUBE)


def test_the_advice_for_more_than_a_loss_works():
    f = "fn (%x) { (%x * %x, stop_gradient((%x + 1, 7))) }"
    text = f"let ((%loss, %more), %back) = vjp({f}, 3.0); (%loss, %more, %back((1, %more)))"
    assert value_of(text) == (9, (4, 7), 6)


def test_a_direction_must_have_the_sizes_and_constructors_of_its_point():
    with pytest.raises(tw.MatchError, match="a list of the same length"):
        value_of("jvp(@hd, [1.0, 2.0], [1.0])")
    with pytest.raises(tw.MatchError, match="a list of the same length"):
        value_of("vjp(fn (%x) { [%x, %x] }, 1.0).1([1.0])")
    with pytest.raises(tw.ShapeError):
        value_of("vjp(fn (%x) { %x[%x > 0] }, tensor([1.0, -1.0])).1(tensor([1.0, 1.0]))")


def test_an_operator_without_a_derivative_may_be_used_where_none_is_needed(registry):
    tw.register_op("my.cubed", cubed)
    body = "if (my.cubed(%x)[0] > 0) { sum(%x * my.cubed(stop_gradient(%x))) } else { 0.0 }"
    assert value_of(f"grad(fn (%x) {{ {body} }})(tensor([2.0]))") == [8]


def test_a_registered_gradient_serves_both_modes_and_composites_that_call_its_kernel(registry):
    tw.register_op("my.cubed", cubed)
    tw.register_op("my.twice", lambda x: cubed(x) + tw.op.my.cubed(x))
    tw.register_gradient("my.cubed", lambda dy, y, x, *, gain: dy * x * x * (3 * gain))
    f = "def @f(%x: Tensor[(n), float32]) { sum(my.cubed(%x, gain=2) + my.twice(%x)) }"
    assert value_of("grad(@f)(tensor([1.0, 2.0]))", f) == [12, 48]
    assert value_of("jvp(@f, tensor([1.0, 2.0]), tensor([0.0, 1.0])).1", f) == 48
    assert value_of("jvp(grad(@f), tensor([2.0]), tensor([1.0])).1", f) == [48]


def test_operators_that_share_a_kernel_keep_their_own_gradients(registry):
    for name in ("my.a", "my.b", "my.c"):
        tw.register_op(name, cubed)
    tw.register_op("my.direct", lambda x: cubed(x))
    slope = "grad(fn (%x) {{ sum(my.{}(%x)) }})(tensor([2.0]))".format
    tw.register_gradient("my.a", lambda dy, y, x: dy)
    tw.register_gradient("my.b", lambda dy, y, x: dy * 5)
    assert value_of(f"({slope('a')}, {slope('b')})") == ([1], [5])
    for name in ("c", "direct"):
        with pytest.raises(tw.TypeCheckError, match="has no derivative"):
            value_of(slope(name))


@pytest.mark.parametrize(
    "rule",
    [
        lambda dy, y, x: tw.op.clip(dy, -1, 1),
        lambda dy, y, x: tw.op.sign(dy) + dy,
        lambda dy, y, x: dy * tw.op.sum(dy),
        lambda dy, y, x: tw.op.where(dy > 0, dy, 0),
        lambda dy, y, x: x / tw.op.split(tw.op.concatenate((x, dy)), 2)[1],
    ],
)
def test_forward_mode_refuses_a_gradient_that_is_not_linear(registry, rule):
    tw.register_op("my.same", lambda x: x + 0)
    tw.register_gradient("my.same", rule)
    assert value_of("grad(fn (%x) { sum(my.same(%x)) })(tensor([5.0]))")[0] >= 1
    with pytest.raises(tw.TypeCheckError, match="linear in `dy`"):
        value_of("jvp(fn (%x) { my.same(%x) }, tensor([5.0]), tensor([1.0]))")


@pytest.mark.parametrize(
    "rule",
    [
        lambda dy, y, x: tw.op.where(x > 0, dy, tw.op.zeros_like(dy)) / tw.op.exp(y),
        lambda dy, y, x: tw.op.cumsum(dy, axis=0) - tw.op.mean(dy * x) + tw.op.transpose(dy) @ x,
        lambda dy, y, x: tw.op.einsum((dy, x), equation="ij,jk->ik"),
        lambda dy, y, x: tw.op.cast(tw.op.cast(-dy, "float64"), "float32") * tw.op.nn.softmax(x),
        lambda dy, y, x: tw.op.split(tw.op.concatenate((x, dy)), 2)[1] * abs(x),
    ],
)
def test_forward_mode_transposes_a_gradient_that_is_linear(registry, rule):
    tw.register_op("my.same", lambda x: x + 0)
    tw.register_gradient("my.same", rule)
    forward, backward = value_of("""
        let (%f, %x) = (fn (%x) { my.same(%x) }, tensor([[1.0, -2.0], [0.5, 3.0]]));
        (sum(jvp(%f, %x, %x + 1).1 * %x.T), sum(vjp(%f, %x).1(%x.T) * (%x + 1)))""")
    assert forward == pytest.approx(backward, rel=1e-5)
    assert forward != 0


def test_a_registered_gradient_replaces_a_composites_own_and_is_held_to_its_arguments(registry):
    tw.register_op("my.both", lambda x, k: (tw.op.round(x), k + 1))
    tw.register_gradient("my.both", lambda dy, y, count, x, k: dy)
    assert value_of("grad(fn (%x) { 2 * my.both(%x, 1).0 })(0.3)") == 2
    assert value_of("jvp(fn (%x) { my.both(%x, 1) }, 0.3, 5.0).1") == (5, 0)
    tw.register_gradient("my.both", lambda dy, y, count, x, k: (dy, dy), replace=True)
    with pytest.raises(tw.TypeCheckError, match=r"gradient of `my\.both` must be float32"):
        value_of("grad(fn (%x) { my.both(%x, 1).0 })(0.3)")
    with pytest.raises(tw.ArgumentError, match="built-in"):
        tw.register_gradient("round", lambda dy, y, x: dy)


def test_the_builder_takes_expressions_and_python_functions():
    w, k, z = tw.var("w", shape=("n",)), tw.var("k", shape=()), tw.var("z", shape=())
    y, pullback = tw.vjp(lambda v: v * v * k, w)
    value, gradient = tw.value_and_grad(lambda v, k: tw.op.sum(v * v) * k)(w, k)
    second = tw.grad(tw.grad(tw.Function([z], z * z * tw.stop_gradient(z))))(k)
    results = (pullback(y), value, gradient, tw.jvp(tw.op.square, w, w)[1], second)
    assert gradient.type == w.type
    found = tw.interpret(tw.module(tw.Function([w, k], results)))([1, 2], 3)
    assert plain(found) == ([18, 144], 15, [6, 12], [2, 8], 6)


def test_a_python_function_gets_its_keyword_arguments():
    slope = tw.grad(lambda v, *, power=2: v**power)(tw.var("w", shape=()), power=3)
    assert tw.interpret(tw.module(slope))(2) == 12


def test_a_function_may_share_its_parameter_and_its_body_with_its_caller():
    w = tw.var("w", shape=())
    loss, twice = w * w, 2 * w
    slope = tw.grad(tw.Function([w], loss))
    assert plain(run_everywhere(tw.module((twice, loss, slope(twice))), 3)) == (6, 9, 12)
    assert run_everywhere(tw.module(slope(w)), 3) == 6


@pytest.mark.parametrize("mode", ["grad({})([1.0])", "jvp({}, [1.0], [1.0])"])
@pytest.mark.parametrize("body", ["@hd(@tl(%xs))", "@nth(%xs, 3)", "sum(stack(@tl(%xs)))"])
def test_the_prelude_fails_under_a_derivative_in_its_own_words(mode, body):
    function = f"fn (%xs: List[float32]) {{ {body} }}"
    with pytest.raises(tw.MatchError, match=r"was given|empty list") as alone:
        value_of(f"({function})([1.0])")
    for engine in (tw.interpret, tw.compile):
        with pytest.raises(tw.MatchError) as under:
            engine(tw.parse(f"def @main() {{ {mode.format(function)} }}"))()
        assert under.value.message == alone.value.message


def test_the_repl_differentiates_the_functions_that_its_variables_hold(capsys):
    session = tw.Session("interp")
    session.run(f"{CUBE} def @slope(%f: fn (float32) -> float32) {{ grad(%f)(2.0) }}")
    session.run('let %k = { print("once"); 2.0 }; let %f = fn (%x: float32) { %k * @cube(%x) }')
    session.run("let %k = 100.0; let %df = grad(%f)")
    assert session.run("(%df(1.0), grad(%df)(1.0), @slope(%f))").value == (6, 12, 24)
    assert capsys.readouterr().err == "once\n"
    session.run("def @cube(%x) { %x } def @main() { @slope(@cube) }")
    assert tw.interpret(session.module)() == 1
    with pytest.raises(tw.TypeCheckError, match="from outside the program"):
        session.run("grad(%f)(1.0)")  # It holds the old `@cube`, whose code is gone.


def test_data_that_holds_functions_passes_in_and_out():
    session = tw.Session("interp")
    session.run("type Gate { scale: float32, apply: fn (float32) -> float32 }")
    session.run("let %gates = [Gate(3.0, square), Gate(0.0, grad(cos))]")
    session.run("let %slopes = grad(fn (%gs) { %gs[0].apply(%gs[0].scale) })(@take(%gates, 1))")
    assert session.run("(%slopes[0].scale, %slopes[0].apply(5.0), %gates[1].apply(0.0))").value == (
        6,
        25,
        0,
    )


def test_a_model_is_differentiated_by_its_inputs_or_its_weights(tmp_path):
    import onnx

    text = """<ir_version: 10, opset_import: ["": 21]>
        net (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {2, 3}> { y = MatMul(x, w) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    net = tw.load(tmp_path / "net.onnx", weights=["w"])
    module = tw.parse(
        """import "net" as net
        def @main(%x: Tensor[(n, 2), float32], %w: Tensor[(2, 1), float32]) {
          grad(fn ((%x, %w)) { sum(@net.main(%x, %w)) })((%x, %w)) }""",
        imports={"net": net},
    )
    assert plain(tw.interpret(module)([[5, 7]], **net.weights)) == ([[2, 3]], [[5], [7]])
    with pytest.raises(tw.LoadError, match="no module named 'other'"):
        tw.parse('import "other"', imports={"net": net})
