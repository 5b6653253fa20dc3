"""`If`, `Loop` and `Scan`."""

from collections.abc import Callable, Sequence

from twinvm.importers.bindings import Question, Undecided, term_of
from twinvm.importers.formulas import moved, reshaped, with_sizes
from twinvm.importers.knowledge import elements
from twinvm.importers.onnx.loops import RanksDiffer, Step, branch, loop
from twinvm.importers.onnx.node import Node, Subgraph, converts, size_question
from twinvm.importers.onnx.operators.shapes import slice_at
from twinvm.importers.onnx.protos import Unsupported
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.location import here
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.ops.shapes import replaced
from twinvm.ir.syntax import graph


@converts("If")
def _if(node: Node, condition: Expr) -> Sequence[Expr]:
    then, otherwise = node["then_branch"], node["else_branch"]
    question = _question(node, condition)
    if (answer := node.bindings.answer(question)) is not None:
        return list((then if answer else otherwise).run([]))
    try:
        return branch(node.bindings, condition, lambda: then.run([]), lambda: otherwise.run([]))
    except RanksDiffer:
        raise Undecided(question) from None


def _question(node: Node, condition: Expr) -> Question:
    """PyTorch writes `squeeze(k)` as a test of one size, which other nodes may ask about too."""
    knowledge = node.bindings.knowledge
    test = knowledge.resolved(term_of(condition))
    if isinstance(test, graph.OpCall) and test.operator.name == "equal":
        known = (knowledge.value(each) for each in test.args)
        match [None if each is None else elements(each).ravel().tolist() for each in known]:
            case [[dims.DimExpr() as size], [int(value)]]:
                return size_question(size, value, f"the size `{size}`")
    return Question(term_of(condition), op.reshape(condition, []), "its condition", "true", here())


@converts("Loop")
def _loop(
    node: Node, trips: Expr | None = None, starts: Expr | None = None, *state: Expr
) -> list[Expr]:
    body: Subgraph = node["body"]
    shapes = [[1] * len(each.type.tensor_type.shape.dim) for each in body.declared.input[:2]]

    def step(index: Expr, *carried: Expr) -> Step:
        goes_on, *results = body.run([*map(reshaped, (index, const(True)), shapes), *carried])
        may_stop = starts is not None and node.known(goes_on) != [1]
        return Step(results[: len(state)], results[len(state) :], goes_on if may_stop else None)

    first = None if starts is None or node.known(starts) == [1] else starts
    count: Expr | Dim | None = trips
    if trips is not None and (known := node.known(trips)) and first is None:
        count = dims.maximum(*known, 0)
    try:
        done = loop(node.bindings, count, state, step, first)
    except RanksDiffer:
        if len(body.declared.output) > 1 + len(state):
            raise
        return list(_first_turn_apart(node, count, first, state, step))
    return [*done.state, *map(done.stacked, range(len(done.lists)))]


def _first_turn_apart(
    node: Node,
    count: Expr | Dim | None,
    starts: Expr | None,
    state: Sequence[Expr],
    step: Callable[..., Step],
) -> Sequence[Expr]:
    """A total that starts as a scalar has another rank after one turn, if there is one."""
    if isinstance(count, Expr):
        some = op.reshape(count, []) > 0
        key = term_of(count), "turns"
        runs = node.bindings.decide(Question(key, some, "its count", "above 0", here()))
    else:
        runs = count is None or not node.is_size(count, 0, "its count")
    if not runs or (starts is not None and not node.bindings.decide(_question(node, starts))):
        return state
    done = step(const(0, "int64"), *state)

    def later(index: Expr, *carried: Expr) -> Step:
        return step(node.bind(index + 1), *carried)

    rest = None if count is None else count - 1
    return loop(node.bindings, rest, done.state, later, done.goes_on).state


@converts("Scan")
def _scan(node: Node, *inputs: Expr) -> list[Expr]:
    if node.version >= 9:
        return _scanned(node, inputs, node["scan_input_directions"])
    if inputs[0] is not None:
        raise Unsupported("cannot take `sequence_lens`, which ONNX has since dropped")

    def one_of_batch(index: Expr) -> Step:
        members = [node.bind(op.take(each, index, axis=0, mode="fast")) for each in inputs[1:]]
        return Step([], _scanned(node, members, node["directions"]))

    done = loop(node.bindings, inputs[1].shape[0], [], one_of_batch)
    return list(map(done.stacked, range(len(done.lists))))


def _scanned(node: Node, inputs: Sequence[Expr], directions: list[int] | None) -> list[Expr]:
    body: Subgraph = node["body"]
    held = len(inputs) - node["num_scan_inputs"]
    sequences = []
    for k, x in enumerate(inputs[held:]):
        x = moved(x, _entry(node["scan_input_axes"], k), 0)
        sequences.append(op.reverse(x) if _entry(directions, k) else x)
    length = sequences[0].shape[0]
    sequences = [node.bind(with_sizes(x, replaced(x.shape, 0, length))) for x in sequences]

    def step(index: Expr, *state: Expr) -> Step:
        results = body.run([*state, *(node.bind(slice_at(x, index)) for x in sequences)])
        return Step(results[:held], results[held:])

    done = loop(node.bindings, length, inputs[:held], step)
    outputs = []
    for k, y in enumerate(map(done.stacked, range(len(done.lists)))):
        y = op.reverse(y) if _entry(node["scan_output_directions"], k) else y
        outputs.append(moved(y, 0, _entry(node["scan_output_axes"], k)))
    return [*done.state, *outputs]


def _entry(listed: list[int] | None, k: int) -> int:
    return listed[k] if listed else 0
