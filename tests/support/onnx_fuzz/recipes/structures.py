"""Sequences, optionals and control flow."""

import onnx

from tests.support.onnx_fuzz.drafts import Operand, code_of, recipe
from tests.support.onnx_fuzz.recipes.movement import parts_of


def _sequence(node, shapes=None):
    rank = node.between(0, 3)
    shapes = shapes or [node.shape(rank, rank) for _ in range(node.between(1, 4))]
    node.operands.append(Operand([node.values(shape) for shape in shapes], "data"))
    return node.operands[-1].value


@recipe("SequenceEmpty")
def empty(node):
    node.maybe("dtype", code_of(node.dtype(node.schema.outputs[0])))


@recipe("SequenceConstruct")
def construct(node):
    rank = node.between(0, 3)
    for _ in range(node.between(1, 3)):
        node.data(node.shape(rank, rank))


@recipe("SequenceAt SequenceErase SequenceLength")
def by_position(node):
    node.optional(node.axis(len(_sequence(node))))


@recipe("SequenceInsert")
def insert(node):
    items = _sequence(node)
    node.dtypes["T"] = items[0].dtype
    node.data(node.shape(items[0].ndim, items[0].ndim))
    node.optional(node.between(-len(items), len(items)))


@recipe("SplitToSequence")
def split(node):
    x = node.data(node.shape(1))
    size = x.shape[node.maybe("axis", node.axis(x.ndim))]
    node.optional(node.pick(node.between(1, 4), parts_of(node, size, node.between(1, 3))))


@recipe("ConcatFromSequence")
def concatenate(node):
    shape = node.shape(1, 3)
    axis = node.set("axis", node.axis(len(shape) + node["new_axis"]))
    shapes = [list(shape) for _ in range(node.between(1, 4))]
    if not node["new_axis"]:
        for each in shapes:
            each[axis] = node.size()
    _sequence(node, shapes)


@recipe("Optional")
def optional(node):
    node.data(node.shape())


@recipe("OptionalGetElement OptionalHasElement")
def element(node):
    is_bare = node.version >= 18 and node.chance()
    node.add(node.values(node.shape()), "data", wrapper="" if is_bare else "Optional")


def _graph(text):
    return onnx.parser.parse_graph(text)


def _floats(node, shape):
    """Add an operand for a body to compute on."""
    node.operands.append(Operand(node.uniform(-2, 2, shape).astype("float32"), "data"))


@recipe("SequenceMap")
def sequence_map(node):
    node.dtypes["S"] = "float32"
    _sequence(node)
    node.set("body", _graph("body (float[] a) => (float[] b) { b = Mul(a, a) }"))


@recipe("If")
def branch(node):
    node.add(node.values(node.pick([], [1])))
    for name, values in [("then_branch", "float[2] {1, 2}"), ("else_branch", "float[1] {3}")]:
        node.set(name, _graph(f"{name} () => (float[] r) {{ r = Constant<value = {values}>() }}"))


@recipe("Loop")
def loop(node):
    has_limit = node.optional(node.between(-1, 4))
    if has_limit:
        node.optional(node.chance(0.8))
    else:
        node.add(node.chance(0.8))
    _floats(node, node.shape(1, 2))
    grows = node.chance(0.3)
    node.outputs = 2
    body = f"""body (int64 i, bool c, float[] a) => (bool goes_on, float[] b, float[] seen) {{
        seen = Cast<to = 1>(i)
        last = Constant<value = float {{{node.between(0, 5)}}}>()
        goes_on = Less(seen, last)
        b = {"Concat<axis = 0>(a, a)" if grows else "Add(a, seen)"} }}"""
    node.set("body", _graph(body))


@recipe("Scan")
def scan(node):
    shape, length = node.shape(0, 2), node.size()
    batch = [node.between(1, 2)] * (node.version < 9)
    if batch:
        node.skip()
    _floats(node, [*batch, *shape])
    (axis,) = node.maybe("scan_input_axes", [node.axis(len(shape) + 1)]) or [0]
    axis %= len(shape) + 1
    _floats(node, [*batch, *shape[:axis], length, *shape[axis:]])
    node.maybe("scan_output_axes", [node.axis(len(shape) + 1)])
    for name in ("directions", "scan_input_directions", "scan_output_directions"):
        node.maybe(name, [node.between(0, 1)])
    node.outputs = 2
    node.set("num_scan_inputs", 1)
    body = "body (float[] a, float[] x) => (float[] b, float[] y) { b = Sub(x, a) y = Mul(a, x) }"
    node.set("body", _graph(body))
