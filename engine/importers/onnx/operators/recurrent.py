"""`RNN`, `GRU` and `LSTM`, as loops. The inputs' share of every step is one product, beforehand."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import attrs

from twinvm.importers.formulas import cast, moved, widened
from twinvm.importers.onnx.loops import Step, loop
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.shapes import slice_at
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op

Activation: TypeAlias = Callable[[Expr], Expr]
Product: TypeAlias = Callable[[Expr, Expr], Expr]
"""Of an operand, and a matrix that has a row for each result."""

# Each function, and the defaults of the `alpha` and `beta` that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "relu": (op.nn.relu, ()),
    "tanh": (op.tanh, ()),
    "sigmoid": (op.sigmoid, ()),
    "softsign": (op.nn.softsign, ()),
    "softplus": (op.nn.softplus, ()),
    "elu": (op.nn.elu, (1.0,)),
    "leakyrelu": (op.nn.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: op.where(x > alpha, x, 0), (1.0,)),
    "hardsigmoid": (op.nn.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: op.tanh(x * beta) * alpha, (1.0, 1.0)),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
"""Whether each pass runs backward."""
_DEFAULT_ACTIVATIONS = {
    "RNN": ["tanh"],
    "GRU": ["sigmoid", "tanh"],
    "LSTM": ["sigmoid", "tanh", "tanh"],
}


@attrs.frozen
class _Cell:
    """One direction of a layer. Each method gives the next state from the inputs' share, `x`."""

    node: Node
    recurrence: Expr
    bias: Expr
    peepholes: Expr | None
    activations: Sequence[Activation]
    product: Product

    def _gate(self, index: int, total: Expr) -> Expr:
        limit = self.node["clip"]
        return self.activations[index](total if limit is None else op.clip(total, -limit, limit))

    def rnn(self, x: Expr, h: Expr) -> list[Expr]:
        return [self._gate(0, x + self.product(h, self.recurrence) + self.bias)]

    def gru(self, x: Expr, h: Expr) -> list[Expr]:
        size = h.shape[1]
        x_gates, x_new = op.split(x, [2 * size], 1)
        r_gates, r_new = op.split(self.recurrence, [2 * size])
        b_gates, b_new = op.split(self.bias, [2 * size])
        update, reset = op.split(self._gate(0, x_gates + self.product(h, r_gates) + b_gates), 2, 1)
        if self.node["linear_before_reset"]:
            remembered = reset * (self.product(h, r_new) + b_new)
        else:
            remembered = self.product(reset * h, r_new) + b_new
        return [(1 - update) * self._gate(1, x_new + remembered) + update * h]

    def lstm(self, x: Expr, h: Expr, c: Expr) -> list[Expr]:
        i, o, f, new = op.split(x + self.product(h, self.recurrence) + self.bias, 4, 1)

        def gate(total: Expr, peephole: int, cell: Expr) -> Expr:
            if self.peepholes is not None:
                total += op.split(self.peepholes, 3)[peephole] * cell
            return self._gate(0, total)

        admitted = gate(i, 0, c)
        kept = 1 - admitted if self.node["input_forget"] else gate(f, 2, c)
        c = kept * c + admitted * self._gate(1, new)
        return [gate(o, 1, c) * self.activations[2](c), c]


def _activations(node: Node) -> Iterator[Activation]:
    stated = iter(node["activation_alpha"] or ()), iter(node["activation_beta"] or ())

    def activation(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"its `activations` name {name!r}, which ONNX does not define")
        function, defaults = _ACTIVATIONS[name.lower()]
        values = list(map(next, stated, defaults))
        return lambda x: function(x, *values)

    usual = _DEFAULT_ACTIVATIONS[node.op_type] * len(_DIRECTIONS[node["direction"]])
    if len(names := node["activations"] or usual) < len(usual):
        raise ValueError(f"it needs {len(usual)} `activations`, found {len(names)}")
    return map(activation, names)


def _plain_products(direction: int) -> tuple[Product, Product]:
    return lambda x, matrix: op.matmul(x, op.transpose(matrix)), op.nn.dense


@converts("RNN", "GRU", "LSTM")
def layer(
    node: Node,
    x: Expr,
    weights: Expr,
    recurrence: Expr,
    *rest: Expr | None,
    products: Callable[[int], tuple[Product, Product]] = _plain_products,
) -> list[Expr]:
    """`products` says how each direction multiplies by `weights`, and by `recurrence`."""
    biases, lengths, first_h, first_c, peepholes = [*rest, *[None] * 5][:5]
    if node["hidden_size"] not in (None, size := recurrence.shape[2]) and isinstance(size, int):
        raise ValueError(f"its `hidden_size` is {node['hidden_size']}, but its weights' is {size}")
    layout, activations = node["layout"] or 0, _activations(node)
    steps = moved(widened(x), layout, 0)
    zeros = op.zeros([steps.shape[1], recurrence.shape[2]], steps.dtype)
    runs = []
    for k, is_backward in enumerate(_DIRECTIONS[node["direction"]]):

        def own(each: Expr, axis: int = 0, k: int = k) -> Expr:
            return node.bind(op.take(widened(each), k, axis=axis, mode="fast"))

        both = op.zeros([2 * weights.shape[1]], steps.dtype) if biases is None else own(biases)
        input_bias, bias = map(node.bind, op.split(both, 2))
        functions = [next(activations) for _ in _DEFAULT_ACTIVATIONS[node.op_type]]
        peeps = None if peepholes is None else own(peepholes)
        of_inputs, of_state = products(k)
        cell = _Cell(node, own(recurrence), bias, peeps, functions, of_state)
        firsts = [first_h, first_c][: 1 + (node.op_type == "LSTM")]
        state = [zeros if each is None else own(each, layout) for each in firsts]
        shares = of_inputs(steps, own(weights)) + input_bias
        runs.append(_run(cell, shares, state, lengths, is_backward))
    outputs, *finals = zip(*runs, strict=True)
    results = [moved(op.stack(outputs, 1), 2, 0) if layout else op.stack(outputs, 1)]
    results += [op.stack(each, layout) for each in finals]
    return [cast(each, x.dtype) for each in results]


def _run(
    cell: _Cell, shares: Expr, state: list[Expr], lengths: Expr | None, is_backward: bool
) -> list[Expr]:
    """Every step's output, and then the final state. Past its length, a sequence's output is 0."""
    node = cell.node

    def turned(steps: Expr) -> Expr:
        if not is_backward:
            return steps
        return op.reverse(steps) if lengths is None else op.reverse_sequence(steps, lengths, 0, 1)

    ordered = node.bind(turned(shares))
    advance: Callable[..., list[Expr]] = getattr(cell, node.op_type.lower())

    def step(time: Expr, *old: Expr) -> Step:
        new = advance(slice_at(ordered, time), *old)
        output = new[0]
        if lengths is not None:
            is_live = op.expand_dims(time < cast(lengths, "int64"), 1)
            output = op.where(is_live, output, 0)
            new = [op.where(is_live, *pair) for pair in zip(new, old, strict=True)]
        return Step(new, [output] if node.outputs[0] else [])

    done = loop(node.bindings, shares.shape[0], state, step)
    finals = done.state
    if lengths is not None:  # ONNX leaves an empty sequence's state open; ONNX Runtime makes it 0.
        finals = [op.where(op.expand_dims(lengths > 0, 1), each, 0) for each in finals]
    if not node.outputs[0]:
        return [ordered, *finals]
    # With no steps there would be nothing to take the other sizes from.
    outputs = op.reshape(done.stacked(0), [shares.shape[0], *state[0].shape], allowzero=True)
    return [turned(outputs), *finals]
