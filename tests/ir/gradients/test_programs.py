"""Derivatives through each construct of the language, against central differences."""

import numpy as np
import pytest
from derivatives import assert_derivatives_fit, direction

import twinvm as tw
from twinvm.fuzz.compare.audits import printing_mismatch
from twinvm.interp.interpreter import Interpreter
from twinvm.ir.values.data import tensors

V = np.array([0.3, -1.2, 0.8])
M = np.arange(12.0).reshape(4, 3) / 7 - 0.6
TYPES = """
    type F = float64;
    type V = Tensor[(3), F];
    type M = Tensor[(4, 3), F];
    type Layer { w: V, b: F, steps: int32 }
    type Gate { scale: F, apply: fn (F) -> F }
    type Term { Leaf(V), Both(Term, Term), Scaled(F, Term) }
    type Lazy { Done, More(F, fn () -> Lazy) }
""".replace(", F]", ", float64]")
LEAF = tw.Data("Leaf", V)
LAYER = tw.Data("Layer", V, np.array(0.4), np.int32(2))

# Each has the type of `%x`, a value for it, the body of `@f`, and other definitions.
PROGRAMS = {
    "branches": ("V", V, "let %y = if (%x[0] > 0) { %x * %x } else { -%x }; sin(%y) * %x"),
    "a loop that captures": ("V", V, "loop (%h = %x) for %i in range(4) { tanh(%h * %x) }"),
    "a loop whose state becomes active": (
        "F",
        0.7,
        "loop (%a = 1.0, %b = 2.0, %c = 3.0) for %i in range(5) { (%b, %c, %a * %x) }",
    ),
    "a measure that only ends a loop": (
        "F",
        2.0,
        """(loop (%r = %x, %gap = 1.0) while (%gap > 0) {
             let %next = (%r + %x / %r) / 2; (%next, sqrt(square(%next - %r))) }).0""",
    ),
    "branches in a turn": (
        "V",
        V,
        """loop (%h = %x) for %i in range(6) {
             let %k = sin(%h);
             %x * if (%i == 0) { %k } else if (%i % 2 == 0) { %k * %h } else { ones_like(%h) } }""",
    ),
    "a match in a turn, of arms with unlike sizes": (
        "(V, List[Option[F]])",
        (V, [tw.Data("Some", 0.5), tw.Data("None"), tw.Data("Some", -1.5)]),
        """loop (%h = %x.0) for %item in %x.1 {
             let %part: Tensor[(?), float64] = match (%item) { Some(%k) => %k * %h, _ => %h[1:] };
             %h * sum(sin(%part)) }""",
    ),
    "nested loops": (
        "V",
        V,
        "loop (%s = %x) for %i in range(3) { loop (%t = %s) for %j in range(%i) { sin(%t) + %s } }",
    ),
    "reads in a loop": (
        "Tensor[(40, 3), float64]",
        np.tile(M, (10, 1)),
        "loop (%s = 0.0) for %i in range(9) { %s + sum(%x[%i * %i % 7] * %x[0]) * %x[%i, 1] }",
    ),
    "writes in a loop": (
        "M",
        M,
        """loop (%t = %x) for %i in range(1, 4) {
             %t.at[%i].set(%t[%i - 1] * %t[%i]).at[0].add(%x[%i]) }""",
    ),
    "writes to one place": (
        "Tensor[(40), float64]",
        np.linspace(0, 1, 40),
        "%x.at[[3, 1, 3]].set(%x[:3] * %x[4:7])",
    ),
    "a state that grows": (
        "V",
        V,
        """loop (%s: Tensor[(?), float64] = %x) for %i in range(2) {
             concatenate((sin(%s), %x * %s[0])) }""",
    ),
    "appends at either end and along either axis, with reads of what came before": (
        "M",
        M,
        """loop (%t: Tensor[(?, ?), float64] = %x) for %i in range(9) {
             let %row = sin(%t[%i / 2] * %t[-1] + %x[0, 0])[None];
             if (%i == 4) { concatenate((%t, %t[:, :1] * %t[0, 1]), 1) }
             else if (%i == 5) { concatenate((cos(%t[:, -1])[:, None], %t, %t[:, 9:]), 1) }
             else if (%i % 3 == 0) { concatenate((%row, %t)) }
             else { concatenate((%t, %row)) } }""",
    ),
    "appends of flat pieces, with reads of rows that do not line up with them": (
        "M",
        M,
        """let %grown = fn (%last) {
             loop (%t: Tensor[(?), float64] = reshape(%x, [-1])) for %i in range(5) {
               let %pair = sin(reshape(%t, [-1, 2])[%i]);
               if (%i == 3) { concatenate((%pair[:1], %t, %pair[1:])) }
               else if (%i == 4) { concatenate((%t, %pair[:%last])) }
               else { concatenate((%t, %pair)) } } };
           (%grown(1), %grown(2))""",
    ),
    "reads through views": (
        "Tensor[(n, 3), float64]",
        M,
        """loop (%t = %x) for %i in range(1, 4) {
             let %padded = nn.pad(%t, 0.5, pad_width=[[2, 0], [0, 0]]);
             let %reads = %t[::-1][%i] * %padded[%i] + %t.T.T[%i - 1];
             %t.at[%i].set(sin(%reads) + sum(tile(%t, [2, 1])[%i + 1 : %i + 3], 0)) }""",
    ),
    "a read through the padding of nothing": (
        "(Tensor[(n, 3), float64], V)",
        (M[:0], V),
        """loop (%h = %x.1) for %i in range(2) {
             %h * nn.pad(%x.0, 0.5, pad_width=[[2, 0], [0, 0]])[%i] }""",
    ),
    "a mask": ("V", V, "exp(%x[%x > 0]) * sum(%x)"),
    "lists": (
        "List[F]",
        [0.5, 1.5, -2.0],
        """(@map(fn (%y) { %y * %x[1] }, @rev(%x)),
            @foldl(multiply, 1.0, @filter(fn (%y) { %y > 0 }, %x)))""",
    ),
    "a sorted list": (
        "List[V]",
        [V, V * 2, -V],
        "stack(@sort_by(fn (%v) { %v[0] }, %x)) * @hd(%x)",
    ),
    "nested patterns": (
        "List[(F, Option[V])]",
        [(0.5, tw.Data("None")), (1.5, tw.Data("Some", V))],
        'match (%x) { [(%a, None), (%b, Some(%v))] => %v * %a * %b, _ => zeros([3], "float64") }',
    ),
    "records in a list": (
        "List[Layer]",
        [LAYER, LAYER],
        'loop (%h = %x[0].w) for %l in %x { tanh(%h * %l.w + %l.b * cast(%l.steps, "float64")) }',
    ),
    "a tree": (
        "(Term, V)",
        (tw.Data("Both", tw.Data("Scaled", 0.5, LEAF), tw.Data("Both", LEAF, LEAF)), V),
        "@value(%x.0, %x.1)",
        """def @value(%t: Term, %w: V) -> V { match (%t) {
             Leaf(%v) => %v * %w,
             Both(%a, %b) => tanh(@value(%a, %w) * @value(%b, %w) + %w),
             Scaled(%k, %a) => %k * @value(%a, %w) } }""",
    ),
    "the prelude's tree": (
        "F",
        0.6,
        "@tmap(fn (%y) { sin(%y * %x) }, Rose(%x, [Rose(2.0, []), Rose(%x * %x, [])]))",
    ),
    "mutual recursion": (
        "F",
        0.6,
        "@even(%x, 2.0, 5)",
        """def @even(%a: F, %b: F, %n: int32) -> F {
             if (%n == 0) { %a } else { @odd(%b, sin(%a), %n - 1) } }
           def @odd(%a: F, %b: F, %n: int32) -> F {
             if (%n == 0) { %b } else { %a * @even(%a, %b, %n - 1) } }""",
    ),
    "sizes that shrink": (
        "V",
        V,
        "@peel(%x)",
        """def @peel(%v: Tensor[(n), float64]) -> F {
             if (n == 0) { 1.0 } else { sin(%v[0]) * n + %v[0] * @peel(%v[1:]) } }""",
    ),
    "a branch that these sizes cannot take": (
        "V",
        V,
        "@paired(%x)",
        """def @paired(%v: Tensor[(n), float64]) -> F {
             if (n % 2 == 0) { sum(prod(reshape(%v, [2, n / 2]), 0)) } else { prod(%v) } }""",
    ),
    "a closure from a branch": (
        "V",
        V,
        "let %g = if (%x[0] > 0) { fn (%y: V) { %y * %x } } else { fn (%y: V) { %y } }; %g(%g(%x))",
    ),
    "a list of closures": (
        "F",
        0.6,
        "@foldl(@compose, fn (%y: F) { %y }, [sin, fn (%y: F) { %y * %x }, @iterate(cos, 2)])(%x)",
    ),
    "continuations": (
        "F",
        0.6,
        "@power(%x, 3, fn (%y: F) { %y + %x })",
        """def @power(%x: F, %n: int32, %k: fn (F) -> F) -> F {
             if (%n == 0) { %k(1.0) } else { @power(%x, %n - 1, fn (%y: F) { %k(%y * %x) }) } }""",
    ),
    "a closure over a size": (
        "V",
        V,
        "@hd(@scalers(%x))(%x[1])",
        "def @scalers(%v: Tensor[(n), float64]) { [fn (%k: F) { sum(%v * %k) / n }] }",
    ),
    "a closure in a record": (
        "F",
        0.6,
        "let %g = Gate(%x, fn (%y: F) { %y * sin(%x) }); %g.apply(%g.scale)",
    ),
    "a lazy list": (
        "F",
        0.6,
        "@total(@powers(%x, %x), 3)",
        """def @powers(%y: F, %x: F) -> Lazy { More(%y, fn () { @powers(%y * %x, %x) }) }
           def @total(%l: Lazy, %n: int32) -> F { match (%l) {
             More(%y, %rest) => if (%n == 0) { %y } else { %y + @total(%rest(), %n - 1) },
             Done => 0.0 } }""",
    ),
    "thin products with a large matrix, among other uses of it": (
        "Tensor[(128, 256), float64]",
        np.sin(np.arange(2.0**15)).reshape(128, 256) / 256,
        """loop (%h = %x[:1]) for %i in range(20) {
             let %turned = nn.dense(%h, %x) + %x[%i, :128];
             tanh(if (%i == 7) { %turned[:, :1] @ sum(%x, 0)[None] } else { %turned @ %x })
               + (if (%i == 9) { %turned @ reshape(%x, [256, 128]).T } else { %h })
               + (if (%i == 11) { tile(%h @ reshape(%x, [256, 128]), [1, 2]) } else { 0 * %h })
           }""",
    ),
    "thin products on either side of a matrix of open size, and of its views": (
        "Tensor[(n, m), float64]",
        M,
        """loop (%h = %x[0], %k = %x.T[:, :2]) for %i in range(3) {
             (sin(%x @ %h @ %x + %x[1:].T @ %x[1:, 0]), sin(%x.T @ (%x @ %k))) }""",
    ),
    "slices of the same weights at each turn": (
        "M",
        M,
        """let %layer = Layer(%x[3], 0.5, 2);
           loop (%h = %x[0]) for %i in range(3) {
             let (%top, %bottom) = split(%x, 2);
             sin(%h @ %top.T @ %bottom + %x[1:][%i] * %x[-1, 0] + %layer.w[::-1]) }""",
    ),
    "products with small weights from either side, at each turn": (
        "(M, V)",
        (M, V),
        """loop (%h = %x.1, %k = %x.0[:, 0]) for %i in range(3) {
             let %gate = sigmoid(%h @ %x.0.T + %x.0 @ %h);
             (sin(%k @ %x.0), (1 - %gate) * %k + %gate * %gate[::-1]) }""",
    ),
    "states of open size that shift along, and one that is dropped": (
        "Tensor[(n, m), float64]",
        M,
        """loop (%a = %x, %b = sin(%x), %c = %x * %x, %d = %x) for %i in range(3) {
             (%b, %c.at[%i].add(%a[%i]), cos(%b) * %x[%i], %x) }""",
    ),
    "loops within a loop, each of which reads a part of what the others do": (
        "(Tensor[(n, 3), float64], V)",
        (M, V),
        """let %same = %x;
           loop (%h = %x.1) for %i in range(2) {
             let %a = loop (%h = %h * %x.1) for %k in range(2) { sin(%h * %x.0[%i + %k]) };
             let %b = loop (%h = %a) for %k in range(%i) { %h * %same.1 + %x.0[%k] };
             %b * %x.1 + %x.0[%i] }""",
    ),
    "slices in a recursion over a tree": (
        "M",
        M,
        "@fold(%x, Both(Leaf(%x[0]), Scaled(0.5, Both(Leaf(%x[1]), Leaf(%x[3])))))",
        """def @fold(%w: M, %term: Term) -> V {
             match (%term) {
               Leaf(%v) => %v * %w[0],
               Scaled(%k, %t) => %k * @fold(%w, %t),
               Both(%a, %b) => sin(@fold(%w, %a) @ %w[:3] + @fold(%w, %b) @ %w[1:]),
             } }""",
    ),
    "a slice that would fail, in a loop of no turns": (
        "Tensor[(n, 3), float64]",
        M,
        "loop (%h = sin(%x[0])) for %i in range(n - 4) { %h * %x[7] }",
    ),
    "a gradient": ("V", V, "grad(fn (%v) { sum(nn.softmax(%v * %x) * sort(%v)) })(%x)"),
    "a gradient of a loop": (
        "V",
        V,
        "grad(fn (%v) { sum(loop (%h = %v) for %i in range(3) { sin(%h * %v[%i]) }) })(%x)",
    ),
    "a gradient by a list": (
        "List[F]",
        [0.5, 1.5],
        "grad(fn (%l) { @foldl(fn (%a, %b) { sin(%a) * %b }, 1.0, %l) })(%x)",
    ),
    "a pullback from outside": (
        "F",
        0.6,
        "let (%y, %back) = vjp(fn (%v) { %v * sin(%v) }, %x); grad(fn (%d) { %back(%d * %d) })(%y)",
    ),
    "a function that differentiates another": (
        "F",
        0.6,
        "@slope(@slope(fn (%v: F) { %v * %v * sin(%v * %x) }))(%x)",
        "def @slope(%g: fn (F) -> F) { fn (%v: F) { jvp(%g, %v, 1.0).1 } }",
    ),
    "a loop of gradient steps": (
        "V",
        V,
        "loop (%w = %x) for %i in range(3) { %w - 0.1 * grad(fn (%v) { sum(cos(%v * %x)) })(%w) }",
    ),
}


def module_of(type_, body, definitions=""):
    return tw.parse(f"""{TYPES} {definitions}
        def @f(%x: {type_}) {{ {body} }}
        def @main(%x: {type_}, %dx: {type_}) {{
          let (%y, %pullback) = vjp(@f, %x);
          (jvp(@f, %x, %dx).1, %y, %pullback(%y))
        }}
    """)


def check(module, x):
    program = tw.interpret(module)
    dx = direction(x, np.random.default_rng(0))
    assert_derivatives_fit(program["f"], x, dx, *program(x, dx))


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_modes_go_through(name):
    type_, x, *text = PROGRAMS[name]
    check(module_of(type_, *text), x)


def operators_run(loop, turns):
    """The name and the size of each result of each, in the gradient of `loop` by a large `%w`."""
    module = tw.parse(f"""def @main(%w: Tensor[(512, 128), float32], %turns: int32) {{
      grad(fn (%w) {{ let %h = %w[0]; sum({loop}) }})(%w) }}""")
    calls = []

    def observe(call, args, y):
        calls.extend((call.operator.name, each.size) for each in tensors(y))

    Interpreter(module, observer=observe)(np.full((512, 128), 0.01, "float32"), turns)
    return calls


TURNS = "for %i in range(%turns)"


@pytest.mark.parametrize(
    "loop",
    [
        f"loop (%h = %h) {TURNS} {{ %h @ %w[128:256] }}",
        f"loop (%h = %h) {TURNS} {{ (%w[:, 64:] @ %h[:64])[:128] }}",
        f"loop (%h = %h) {TURNS} {{ sin(%h + %w[%i]) }}",
        f"loop (%h = %h) {TURNS} {{ sin(if (%i % 2 == 0) {{ %w[%i] }} else {{ %h }}) * %h }}",
        f"loop (%h = %h) {TURNS} {{ loop (%h = %h) for %k in range(2) {{ %h * %w[%i + %k] }} }}",
        f"""loop (%h = %h) {TURNS} {{
              %w[%i] * if (%i % 2 == 0) {{ %h }} else {{
                loop (%h = %h) for %k in range(2) {{ %h * %w[%k] }} }} }}""",
        f"loop (%t = %w) {TURNS} {{ %t.at[%i].set(sin(%t[%i + 1])) }}",
        f"""loop (%t = %w) {TURNS} {{
              let %t = %t.at[%i].add(%h);
              %t.at[0].set(loop (%h = %h) for %k in range(2) {{ %h * %t[%k] }}) }}""",
        f"(loop (%h = %h, %a = %w, %b = %w, %c = %w) {TURNS} {{ (%h * %a[%i], %b, %c, %w) }}).0",
    ],
)
def test_no_turn_passes_over_a_table_that_it_only_takes_a_part_of(loop):
    def passes(turns):
        in_place = ("reshape", "scatter_nd", "subscript_set", "subscript_add")
        return sum(
            n == 512 * 128 and name not in in_place for name, n in operators_run(loop, turns)
        )

    assert passes(12) == passes(6) > 0


@pytest.mark.parametrize("rows", ["5", "n"])
@pytest.mark.parametrize("shift", ["0", "1", "-2", "5", "7", "m + 1"])
def test_the_way_back_through_a_roll_is_a_roll(rows, shift):
    module = tw.parse(f"""def @main(%x: Tensor[({rows}, m), float32]) {{
        let %f = fn (%x) {{ roll(%x, {shift}, 0) }};
        (jvp(%f, %x, %x).1, vjp(%f, %x).1(%x)) }}""")
    x, by = np.float32(np.arange(15).reshape(5, 3)), 4 if "m" in shift else int(shift)
    forward, backward = tw.interpret(module)(x)
    assert (forward == np.roll(x, by, 0)).all()
    assert (backward == np.roll(x, -by, 0)).all()
    assert "scatter" not in str(module)


GROWING = "loop (%t: Tensor[(?, ?), float32] = %w[:2, :2])"


@pytest.mark.parametrize(
    "loop",
    [
        f"{GROWING} {TURNS} {{ concatenate((%t, sin(%t[-1] + %t[%i / 2])[None])) }}",
        f"{GROWING} {TURNS} {{ concatenate((%w[%i, None, :2], %t)) }}",
        f"{GROWING} {TURNS} {{ concatenate((%t, sin(%t.T[-1])[:, None]), 1) }}",
        f"{GROWING} {TURNS} {{ concatenate((%t, sin(%t[::-1][%i : %i + 1]))) }}",
    ],
)
def test_the_way_back_through_appends_and_views_does_work_in_proportion_to_the_turns(loop):
    def elements(turns):
        free = ("concatenate", "reshape", "scatter_nd", "subscript", "transpose")
        return sum(n for name, n in operators_run(loop, turns) if name not in free)

    few, more, most = map(elements, (16, 32, 64))
    assert most - more < 2.2 * (more - few)


def test_an_inner_loop_does_not_hold_on_to_a_table_that_the_outer_one_updates():
    module = tw.parse("""def @main(%w: Tensor[(512, 128), float32]) { grad(fn (%w) {
      sum(loop (%t = %w) for %i in range(100) {
        %t.at[%i].set(loop (%h = %t[0]) for %k in range(2) { %h * %t[%k] }) }) })(%w) }""")
    w = np.ones((512, 128), "float32")
    found = tw.compile(module, limits=tw.Limits(memory=10 * w.nbytes))(w)
    assert tw.digest(found) == tw.digest(tw.interpret(module)(w))


def test_small_weights_are_transposed_once_for_all_turns():
    loop = f"loop (%h = %h) {TURNS} {{ sin(%h @ %w[:128]) }}"
    for turns in (1, 6):
        assert operators_run(loop, turns).count(("transpose", 128 * 128)) == 1


def test_a_size_that_turns_out_to_be_0_is_not_printed_as_a_code_of_reshape():
    definition = "def @turned(%x: Tensor[(n, 3), float64]) { reshape(%x, [3, n]) }"
    module = module_of("Tensor[(0, 3), float64]", "@turned(%x)", definition)
    _, y, _ = tw.interpret(tw.parse(str(module)))(M[:0], M[:0])
    assert y.shape == (3, 0)


@pytest.mark.parametrize(
    "name",
    [
        "reads in a loop",
        "reads through views",
        "appends at either end and along either axis, with reads of what came before",
        "a lazy list",
        "a closure over a size",
        "slices in a recursion over a tree",
    ],
)
def test_the_text_of_a_derivative_reads_back_as_the_same_module(name):
    type_, _, *text = PROGRAMS[name]
    assert printing_mismatch(module_of(type_, *text)) is None


def test_the_text_of_a_derivative_keeps_a_size_too_long_for_inference_to_follow():
    volume = "Tensor[(?, ?, ?, ?, ?), float64]"
    module = tw.parse(f"""def @main(%x: {volume}, %w: Tensor[(a, b, a, a, b), float64]) {{
      vjp(fn ((%x, %w)) {{
        let %y = nn.conv3d_transpose(%x, %w);
        (%y, if (True) {{ (%y, %y) }} else {{ (%y, %y) }}) }}, (%x, %w)) }}""")
    assert printing_mismatch(module) is None


def test_a_derivative_may_call_a_kind_of_closure_that_is_never_made():
    text = """
    def @f(%x: float32, %g: Option[fn (float32) -> float32]) {
      match (%g) { Some(%h) => %h(%x), None => %x * %x } }
    def @main(%x: float32) {
      let %f = fn (%y) { @f(%y, if (%y > 0) { None } else { None }) };
      (grad(%f)(%x), jvp(%f, %x, 1.0).1) }"""
    module = tw.parse(str(tw.parse(text)))
    assert tw.interpret(module)(3) == tw.compile(module)(3) == (6, 6)
