"""Kernels in Python syntax: what they compute, and what is refused."""

import math
import pickle
import runpy
import textwrap
from pathlib import Path

import numpy as np
import pytest
from engines import assert_same_bits, on_each_engine, plain, run_everywhere

import twinvm as tw
from twinvm.fuzz.compare.engines import INTERPRETER, Engine
from twinvm.ir.loops import nodes
from twinvm.vm.compiler import Compilation
from twinvm.vm.executable import poisoned
from twinvm.vm.options import VmOptions

EXAMPLES = Path(__file__).parents[2] / "examples" / "custom"
NATIVE = [Engine("vm", VmOptions(), poisons=True)]


def program(kernel, *arrays, symbolic=False, **attributes):
    params = [
        tw.var(f"x{k}", shape=[None] * a.ndim if symbolic else a.shape, dtype=a.dtype)
        for k, a in enumerate(arrays)
    ]
    return tw.module(tw.Function(params, kernel(*params, **attributes)))


def run(kernel, *arrays, **options):
    return run_everywhere(program(kernel, *arrays, **options), *arrays, engines=NATIVE)


def looping(body, shape="x.shape", dtype="x.dtype"):
    """A kernel of `x` whose line 3 starts `body`."""
    code = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return tw.kernel(
        f"def k(x):\n    out = tw.output_tensor({shape}, {dtype})\n{code}\n    return out"
    )


def statements(module, kind):
    kernels = Compilation(module).bytecode.kernels
    return [
        s for k in kernels for s in nodes.all_statements(k.procedure.body) if isinstance(s, kind)
    ]


def floats(*values):
    return np.array(values, np.float32)


def test_the_spread_gradient_is_the_same_in_100_runs_on_poisoned_memory():
    with tw.Registry():
        runpy.run_path(EXAMPLES / "spread_gradient.py")
        module = tw.load(EXAMPLES / "spread_gradient.relay")
    args = np.ones((1, 1, 6, 6), np.float32), floats([[[16, 32], [48, 64]]])
    expected = np.kron(floats([1, 3, 2], [4, 10, 6], [3, 7, 4]), np.ones((2, 2), np.float32))
    tiers = [
        tw.compile(module, level, native=native) for level in (0, 2) for native in (True, False)
    ]
    reference = tw.interpret(module)
    for byte in range(1, 201, 2):
        for engine in (reference, *(poisoned(tier, byte) for tier in tiers)):
            assert_same_bits(engine(*args), expected[None, None])
    assert not statements(module, nodes.Guard)


def test_an_output_that_is_never_written_is_zeros():
    x = np.ones((1, 1, 6, 6), np.float32)
    assert_same_bits(run_everywhere(program(looping("pass"), x), x), np.zeros_like(x))


@pytest.mark.parametrize(
    "trip",
    [
        "for j in range(m): out[i, j] = x[i, j]",
        "for j in range(1, m - 1): out[i, j] = x[i, j]",
        "for j in range(3, m): out[i, j] = x[i, j]",
        "for j in range(0, m, 2): out[i, j] = x[i, j]",
        "for j in range(min(i, m)): out[i, j] = x[i, j]",
        "for j in range(m): out[i, j] += x[i, j]",
        "for j in range(m - 1): out[i, j] = out[i, j + 1] + 1",
        "for j in range(m):\n    if x[i, j] > 4: out[i, j] = 1",
        "for j in range(m):\n    if j == 2: break\n    out[i, j] = 1",
        "for j in range(m):\n    if j == 1: continue\n    out[i, j] = 1",
        "if i == 2: continue\nfor j in range(m): out[i, j] = 1",
    ],
)
def test_what_a_loop_leaves_unwritten_is_zero(trip):
    body = "n, m = x.shape\nfor i in range(1, n):\n" + textwrap.indent(trip, "    ")
    kernel = looping(body)
    for shape in [(4, 7), (3, 2), (2, 1), (2, 0), (1, 5)]:
        x = np.arange(1, 1 + math.prod(shape), dtype=np.float32).reshape(shape)
        expected = np.zeros_like(x)
        exec(body, {"x": x, "out": expected})
        for symbolic in (False, True):
            assert_same_bits(run(kernel, x, symbolic=symbolic), expected)


@tw.kernel
def clamp(value, low=0.0, high=1.0):
    if value < low:
        return low
    if value > high:
        return high
    return value


@tw.kernel
def doubled(row):
    out = tw.output_tensor(row.shape, row.dtype)
    for i, value in enumerate(row):
        out[i] = 2 * value
    return out


WEIGHTS = (0.25, 0.5, 0.25)


@tw.kernel
def summary(x, *, limit=3, scale=1.0):
    """Uses most of the language."""
    n, m = x.shape
    smooth = tw.output_tensor((n, m - 2), x.dtype)
    firsts = tw.output_tensor(n, "int8")
    total = tw.output_tensor((), np.float64)
    for i in tw.parallel(n):
        twice = doubled(x[i])
        for j in tw.vectorize(m - 2):
            for k in tw.unroll(3):
                smooth[i, j] += WEIGHTS[k] * twice[j + k] * scale
        found = -1
        for j in reversed(range(m)):
            if x[i, j] <= limit:
                continue
            found = j
            if j < 2:
                break
        firsts[i] = found
    position = 0
    while position < x.size:
        total[()] += clamp(x[position // m, position % m], high=2)
        position += 1
    return smooth, firsts, total


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_kernel_may_use_helpers_scratch_constants_and_several_outputs(symbolic):
    x = floats([4, 8, 0, 4], [-1, 1, 5, 2], [0, 0, 0, 0])
    module = program(summary, x, symbolic=symbolic, scale=2)
    expected = ([[20, 12], [6, 13], [0, 0]], [1, 2, -1], 11)
    assert plain(run_everywhere(module, x)) == expected


def test_a_kernel_can_be_called_on_arrays():
    x = floats([4, 8, 0, 4], [-1, 1, 5, 2])
    assert plain(summary(x, limit=4)) == ([[10, 6], [3, 6.5]], [1, 2], 11)
    assert_same_bits(doubled(np.arange(6, dtype="uint8")[::2]), np.array([0, 4, 8], "uint8"))
    assert plain(doubled([1.5])) == [3]


def test_a_python_float_keeps_its_digits_beside_a_float64():
    scaled = tw.kernel(
        "def k(x, a):\n o = tw.output_tensor((), x.dtype)\n o[()] = x * a\n return o"
    )
    assert_same_bits(scaled(np.float64(1), 0.1), np.float64(0.1))
    assert_same_bits(scaled(np.float32(3), 0.1), np.float32(3) * np.float32(0.1))


def test_a_kernel_pickles_by_name():
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_constants_are_read_when_the_kernel_is_defined():
    table, offsets = floats(1), [2]

    @tw.kernel
    def total(x):
        out = tw.output_tensor(())
        out[()] = table[0] + offsets[0]
        return out

    table[0] = offsets[0] = 100
    assert run(total, floats(0)) == 3


def test_annotations_and_dtypes_make_attributes():
    @tw.kernel
    def blank(x, shape: list[int], extra: "int | None", dtype=np.int8):
        return tw.output_tensor((*shape, extra), dtype)

    assert blank(tw.var("x", shape=()), [1, 2], 3).type == tw.TensorType((1, 2, 3), "int8")


def test_the_type_follows_from_the_output_shapes():
    pooled = looping("pass", "(x.shape[0] * 2, (x.shape[1] - 3) // 2 + 1)", "'int8'")
    n, m = tw.dim("n"), tw.dim("m")
    assert pooled(tw.var("x", shape=(n, m))).type == tw.TensorType((2 * n, (m - 1) // 2), "int8")


@pytest.mark.parametrize(
    ("expression", "dtype", "value", "expected"),
    [
        ("v + 0.1", "float32", 1, np.float32(1) + np.float32(0.1)),
        ("v * 0.1", "int32", 3, np.float64(3 * 0.1)),
        ("v / 2", "int32", 7, np.float64(3.5)),
        ("v // 2", "int32", -7, np.int32(-4)),
        ("v % 4", "int8", -9, np.int8(3)),
        ("v // 0", "int32", 7, np.int32(0)),
        ("v + 100", "int8", 100, np.int8(-56)),
        ("v + np.int32(100)", "int8", 100, np.int32(200)),
        ("v < 1000", "int8", 100, np.True_),
        ("v + 1", "float16", 2048, np.float16(2048)),
        ("v + np.int8(1)", "bfloat16", 256, np.array(256, "bfloat16")),
        ("v + np.uint16(1)", "bfloat16", 256, np.float32(257)),
        ("v + np.float16(1)", "float8_e4m3fn", 16, np.float32(17)),
        ("v + np.int32(1)", "bfloat16", 256, np.float64(257)),
        ("v * (1.0 / (x.shape[0] + 2))", "float32", 5, np.float32(5) * np.float32(1 / 3)),
        ("np.int32(v)", "float32", 3e9, np.int32(2**31 - 1)),
        ("round(v) + math.floor(-v)", "float32", 2.5, np.int64(-1)),
        ("max(v, 1)", "float32", np.nan, np.float32(np.nan)),
        ("max(v, float('-inf')) * 2**-1 * (None or 3)", "float32", 2, np.float32(3)),
        ("(v > 0) + (v > 1)", "float32", 2, np.int64(2)),
        ("v * 0x9E3779B97F4A7C15 >> 60", "uint64", 1, np.uint64(9)),
        (
            "(i + 3) * 6364136223846793005 % 7",
            "int8",
            0,
            np.int64((3 * 6364136223846793005 - 2**64) % 7),
        ),
        ("v if 0 < v < 1 else -v", "float64", 2, np.float64(-2)),
        ("np.finfo(x.dtype).max if v in (1, 2) else 0", "float16", 2, np.float16(65504)),
        ("divmod(v, 4)[0] * 10 + divmod(v, 4)[1]", "int8", -9, np.int8(-27)),
        ("np.where(v > 0, np.square(v), 0)", "float32", 3, np.float32(9)),
        ("sum((v, v)) + math.prod(tuple(x.shape) + (2,) * 3)", "int32", 3, np.int32(14)),
        ("((1, 2), (3, 4))[v][i + 1]", "int32", 1, np.int64(4)),
    ],
)
def test_arithmetic_has_numpys_dtypes_and_the_operators_values(expression, dtype, value, expected):
    kernel = tw.kernel(f"""
        def k(x):
            v = x[0]
            i = x.shape[0] - 1
            result = {expression}
            out = tw.output_tensor((), result.dtype)
            out[()] = result
            return out
    """)
    assert_same_bits(run(kernel, np.array([value], dtype)), expected)


@pytest.mark.parametrize(
    ("call", "operator", "dtype"),
    [
        ("math.exp", "exp", "float32"),
        ("np.sin", "sin", "float64"),
        ("math.tan", "tan", "float16"),
        ("tw.op.nn.gelu", "nn.gelu", "float32"),
    ],
)
def test_a_math_function_has_the_bits_of_its_operator(call, operator, dtype):
    x = np.array([-20.5, -1, -0.0, 1e-3, 0.7, 3, 6e4, np.inf, np.nan] * 2, dtype)
    kernel = looping(f"for i in tw.vectorize(len(x)): out[i] = {call}(x[i])")
    assert_same_bits(run(kernel, x), tw.interpret(program(tw.op[operator], x))(x))


def test_a_variable_takes_the_widest_dtype_assigned_to_it_in_a_loop():
    kernel = looping("total = 0\nfor v in x: total += v\nout[0] = total", dtype="'float64'")
    assert run(kernel, floats(2**24, 1, 0.5))[0] == 2**24


@tw.kernel
def shifted(x, offsets):
    out = tw.output_tensor(x.shape, x.dtype)
    for i in tw.parallel(x.shape[0]):
        out[i] = x[i + offsets[i]]  # The failing line.
    return out


@on_each_engine
@pytest.mark.parametrize("offset", [1, -3, 2**63 - 1, -(2**63)])
def test_an_index_out_of_bounds_names_the_python_line(build, offset):
    args = floats(1, 2, 3), np.array([0, 1, offset])
    with pytest.raises(tw.BoundsError, match="an index of `x` is out of bounds") as caught:
        build(program(shifted, *args))(*args)
    assert "# The failing line." in str(caught.value)
    assert caught.value.span.source.name == __file__


def test_a_failing_kernel_fails_even_if_its_result_is_unused():
    x, scope = tw.var("x", shape=(2,)), tw.Scope()
    scope.let("unused", looping("out[2] = 1")(x))
    with pytest.raises(tw.BoundsError):
        run_everywhere(tw.module(scope.ret(x)), floats(1, 2))


@pytest.mark.parametrize(
    ("body", "checks"),
    [
        ("for i in range(1, n - 1): out[i] = x[i - 1] + x[i + 1]", 0),
        ("for i in range(n - 1, -1, -1): out[n - 1 - i] = x[i // 2]", 0),
        ("for i in range(n // 2): out[i] = x[2 * i] + x[2 * i + 1]", 0),
        ("for i in range(0, n, 3): out[i] = x[min(i + 1, n - 1)] + x[max(i - 1, 0)]", 0),
        ("for i in range(n): out[i] = x[i - 1] if i > 0 else 0", 0),
        ("for i in range(n):\n  for j in range(i, min(i + 3, n)): out[i] += x[j]", 0),
        (
            "for i in range(n):\n  if i < 2 or i + 2 >= n: continue\n  out[i - 2] = x[i + 2]",
            0,
        ),
        ("assert n > 4\nout[4] = x[0]", 0),
        ("for i in range(n): out[i] = x[i + 1]", 1),
        ("for i in range(n): out[i] = x[i - 2] if i > 0 else 0", 1),
        ("for i in range((n + 1) // 2): out[i] = x[2 * i + 1]", 1),
        ("for i in range(n): out[i] = x[int(x[i])]", 1),
    ],
)
def test_only_checks_that_might_fail_are_kept(body, checks):
    module = program(looping("n = x.shape[0]\n" + body), floats(0), symbolic=True)
    assert len(statements(module, nodes.Guard)) == checks


def test_an_assertion_on_sizes_is_a_type_error_or_a_shape_error():
    kernel = looping("assert x.shape[0] % 2 == 0, 'pairs'")
    with pytest.raises(tw.TypeCheckError, match="pairs"):
        program(kernel, floats(1, 2, 3))
    with pytest.raises(tw.ShapeError, match="pairs"):
        run(kernel, floats(1, 2, 3), symbolic=True)
    with pytest.raises(tw.RunError, match=r"`x\[0\] > 1` does not hold"):
        run(looping("assert x[0] > 1"), floats(1))
    with pytest.raises(tw.ShapeError, match="negative size -1"):
        run(looping("pass", "x.shape[0] - 2"), floats(1), symbolic=True)


@pytest.mark.parametrize(
    "body",
    [
        "out[0, 0] += x[i, 0]",
        "out[i // 2, 0] = 1",
        "out[i, 0] = out[i - 1, 0]",
        "out[int(x[i, 0]), 0] = 1",
        "out[i, 0] = out[0, i]",
        "for j in range(3): out[2 * i + j, 0] = 1",
        "for j in range(m): out[0, i + j] = 1",
        "out[i * m, 0] = 1",
    ],
)
def test_a_parallel_loop_whose_trips_might_conflict_is_refused(body):
    with pytest.raises(tw.TypeCheckError, match="might conflict") as caught:
        program(looping(f"n, m = x.shape\nfor i in tw.parallel(n):\n  {body}"), floats([1]))
    assert caught.value.span.line == 5


@pytest.mark.parametrize(
    "body",
    [
        "for j in range(m): out[i, j] += out[i, m - 1 - j] + x[i, j]",
        "for j in range(m): flat[i * m + j] = x[i, j]",
        "flat[2 * i] = 1; flat[2 * i + 1] = flat[2 * i] + x[i, 0]",
        "out[n - 1 - i, int(x[i, 0])] = 1",
        "out[i, 1] = out[n - 1 - i, 0] + 1",
        "s = tw.scratch_tensor(m, x.dtype); s[0] += x[i, 1]; out[i, 0] = s[0]",
    ],
)
def test_independent_trips_give_the_result_of_a_serial_loop(body):
    def kernel(loop):
        setup = "n, m = x.shape\nflat = tw.output_tensor(n * m, x.dtype)\n"
        return looping(f"{setup}for i in {loop}(n):\n  {body}\nreturn out, flat")

    x = np.random.default_rng(0).integers(0, 3, (30_000, 3)).astype(np.float32)
    module = program(kernel("tw.parallel"), x, symbolic=True)
    assert any(loop.grain for loop in statements(module, nodes.For))
    assert_same_bits(poisoned(tw.compile(module, threads=2), 0xFF)(x), kernel("range")(x))


def test_only_independent_trips_run_in_lanes():
    x = np.arange(37, dtype=np.float32)
    for body, is_wide, expected in [
        ("out[i] = x[i] + x[36 - i]", True, [0] + [36] * 36),
        ("out[i] = out[i - 1] + x[i]", False, list(np.cumsum(x))),
    ]:
        kernel = looping(f"for i in tw.vectorize(1, len(x)): {body}")
        stores = statements(program(kernel, x), nodes.Store)
        assert any(store.lanes.width > 1 for store in stores) == is_wide
        assert plain(run(kernel, x)) == expected


@on_each_engine
@pytest.mark.parametrize("loop", ["while x[0] > 0:", "for i in range(10**18):"])
def test_an_endless_kernel_obeys_the_timeout(build, loop):
    kernel = looping(f"{loop} out[0] = out[0] * x[0] + 1")
    with pytest.raises(tw.TimeLimitError):
        build(program(kernel, floats(1)), tw.Limits(timeout=0.05))(floats(1))


def test_a_loop_along_an_axis_of_an_empty_tensor_obeys_the_timeout():
    body = "for i in range(len(x)):\n    for j in range(len(x)): out[0] = out[0] * 0.5 + 1"
    module = program(looping(body, "(1,)"), np.empty((1, 0), "float32"), symbolic=True)
    main = tw.compile(module, limits=tw.Limits(timeout=0.05))
    with pytest.raises(tw.TimeLimitError):
        main(np.empty((1 << 45, 0), "float32"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("v = [i for i in range(3)]", "a comprehension"),
        ("with x: pass", "`with`"),
        ("f = lambda: 0", "`lambda`"),
        ("raise ValueError", "`raise`"),
        ("out[1:] = 0", "a slice of a tensor"),
        ("print(x)", "cannot call `print`"),
        ("t = np.zeros(3)", "tw.scratch_tensor"),
    ],
)
def test_unsupported_syntax_is_refused_when_the_kernel_is_defined(line, message):
    with pytest.raises(tw.CompileError, match=message) as caught:
        looping(line)
    assert caught.value.span.line == 3


def test_a_refusal_quotes_the_line_of_a_nested_definition():
    with pytest.raises(tw.CompileError) as caught:

        @tw.kernel
        def broken(x):
            yield math.pi

    assert "yield math.pi\n" in str(caught.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[0] = 1", "`x` is read-only"),
        ("out[0] = x", "found a tensor of rank 1"),
        ("out[0, 0] = 1", "more indices than its rank"),
        ("out[len(x) / 2] = 1", "divide with `//`"),
        ("out[0] = mth.pi", "did you mean `math`"),
        ("t = allocate((3,), 'int8')", "write `tw.scratch_tensor`"),
        ("for i in tw.const_range(3): pass", "write `tw.unroll`"),
        ("out[0] = float32(1)", "write `np.float32`"),
        ("out[0] = sigmoid(x[0])", "write `tw.op.sigmoid`"),
        ("out[0] = sum(x)", "with `for`"),
        ("out[0] = min()", "cannot be called so"),
        ("out[0] = x[0] & 1", "float32"),
        ("t = tw.scratch_tensor(int(x[0]))", "may depend only on"),
        ("if x[0] > 0: v = 1\nout[0] = v", "`v` may be read before it is assigned"),
        ("t = 0\nfor i in tw.parallel(2): t += x[i]", "cannot be carried"),
        ("for i in tw.parallel(2): break", "cannot end a parallel loop"),
        ("if x[0] > 0: return x", "the result is a tensor"),
        ("out[0] = x[0] or 5", "need bools here"),
        ("out[0] = 10**30", "does not fit 64 bits"),
        ("return x", "must return tensors from `tw.output_tensor`"),
        ("return out, out", "one tensor twice"),
        ("for i in tw.unroll(10**9): pass", "more than 50,000 statements"),
    ],
)
def test_a_mistake_in_a_kernel_is_a_located_type_error(body, message):
    with pytest.raises(tw.TypeCheckError, match=message) as caught:
        program(looping(body), floats(1, 2))
    assert caught.value.span.line >= 3


@tw.kernel
def endless(x):
    return endless(x)


def test_a_kernel_cannot_call_itself():
    with pytest.raises(tw.TypeCheckError, match="cannot call itself"):
        endless(floats(1))


def test_the_text_of_a_kernel_is_never_run():
    for text in ["raise SystemExit", "def k(x, *, a=exit()): pass", "@exit()\ndef k(x): pass"]:
        with pytest.raises(tw.CompileError, match="only `def`s"):
            tw.kernel(text)


def test_a_kernel_works_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell()
    cell = "%env A=1\n@tw.kernel\ndef k(x):\n  o = tw.output_tensor(1)\n  o[0] = x[1]\n  return o"
    for each in ("import twinvm as tw", cell):
        shell.run_cell(each, store_history=True).raise_error()
    assert INTERPRETER.prepare(program(shell.user_ns["k"], floats(1, 2)), tw.Limits())([3, 4]) == 4
