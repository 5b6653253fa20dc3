"""LSTMs, simple recurrent layers and SVDF. Each gives its outputs, and then its new state."""

import math
from collections.abc import Sequence
from functools import cache

import attrs
import numpy as np

from twinvm.importers.tflite import fixed_point
from twinvm.importers.tflite.fixed_point import halved, rescaled, saturated
from twinvm.importers.tflite.folding import evaluated
from twinvm.importers.tflite.node import Node, Operand, converts
from twinvm.importers.tflite.operators.activations import activated, fused_name
from twinvm.importers.tflite.operators.products import real_product
from twinvm.importers.tflite.scanning import Step, scan
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array


def _over_time(
    node: Node,
    step: Step,
    sequences: Sequence[Expr],
    state: Sequence[tuple[Operand, Dim]],
    backward: bool = False,
) -> list[Expr]:
    """Run `step` over time, or once. Each part of the state comes with the width of its rows."""
    is_once = node[0].rank == 2
    axis = 0 if node.options["time_major"] else 1
    batch = node[0].shape[0 if is_once else 1 - axis]
    before = [_rows(each, batch, width) for each, width in state]
    if is_once:
        after = step(sequences, before)
        outputs = after[0]
    elif backward:
        outputs, *after = scan(step, [op.reverse(each, axis) for each in sequences], before, axis)
        outputs = op.reverse(outputs, axis)
    else:
        outputs, *after = scan(step, sequences, before, axis)
    return [outputs, *(_like(old, new) for (old, _), new in zip(state, after, strict=True))]


def _is_blank(state: Operand) -> bool:
    return state.tensor.is_state and state.known is not None


def _rows(state: Operand, *shape: Dim) -> Expr:
    """A state that is still zero serves a batch of any size."""
    if _is_blank(state):
        return op.full(const(state.tensor.blank), shape)
    return op.reshape(state.expr, shape, allowzero=True)


def _like(old: Operand, rows: Expr) -> Expr:
    """LiteRT looks only at the size of a state, so the file may give it any shape."""
    if _is_blank(old) and dims.product(old.shape) != dims.product(rows.shape):
        return rows
    return op.reshape(rows, old.shape, allowzero=True)


def _linear(node: Node, x: Expr, weights: Operand) -> Expr:
    return real_product(op.nn.dense, x, weights, node.options["asymmetric_quantize_inputs"])


def _activation(node: Node, x: Expr) -> Expr:
    return op.tanh(x) if fused_name(node) == "TANH" else activated(node, x)


def _both_ways(node: Node, forward: list[Expr], backward: list[Expr]) -> list[Expr]:
    outputs = [forward[0], backward[0]]
    if node.options["merge_outputs"]:
        outputs = [op.concatenate(outputs, -1)]
    return [*outputs, *forward[1:], *backward[1:]]


def _require_no_auxiliary_input(node: Node, position: int) -> None:
    if (given := node.optional(position)) and 0 not in given.shape:
        node.refuse("is not supported with an auxiliary input")


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(node: Node) -> list[Expr]:
    return _rnn_pass(node, 1)


def _rnn_pass(node: Node, first: int, backward: bool = False) -> list[Expr]:
    """One direction, whose weights start at the input `first`."""
    weights, recurrent, bias = node[first], node[first + 1], node[first + 2].expr

    def step(driven: Sequence[Expr], state: Sequence[Expr]) -> list[Expr]:
        return [_activation(node, driven[0] + _linear(node, state[0], recurrent))]

    driven = _linear(node, node[0].expr, weights) + bias
    return _over_time(node, step, [driven], [(node[first + 3], weights.shape[0])], backward)


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(node: Node) -> list[Expr]:
    _require_no_auxiliary_input(node, 9)
    return _both_ways(node, _rnn_pass(node, 1), _rnn_pass(node, 5, backward=True))


@converts("SVDF")
def _svdf(node: Node) -> list[Expr]:
    """Each filter remembers its last responses and weighs them. `rank` filters make a unit."""
    x, features, times, bias, state = node[0], node[1], node[2], node.optional(3), node[4]
    batch, (filters, length), rank = x.shape[0], times.shape, node.options["rank"]
    if x.tensor.is_quantized:
        factor = x.tensor.scale * features.tensor.scale / state.tensor.scale
        total = op.nn.dense(x.centred(), features.expr.astype("int32"))
        newest = saturated(rescaled(total, factor), 16).astype("int16")
        weights = times.expr.astype("int32")
    else:
        newest, weights = _linear(node, x.expr, features), _real_weights(times)
    older = op.strided_slice(_rows(state, batch, filters, length), [1], [None], axes=[2])
    memory = op.concatenate((older, op.expand_dims(newest, 2)), 2)
    flat = op.reshape(memory, [batch, filters * length])
    terms = op.reshape(memory.astype(weights.dtype) * weights, [batch, filters // rank, -1])
    total = op.sum(terms, axis=2) + bias.expr if bias else op.sum(terms, axis=2)
    if x.tensor.is_quantized:
        # The integer kernel demands a fused RELU, but leaves it to the output's range.
        factor = state.tensor.scale * times.tensor.scale / node.output.scale
        return [fixed_point.packed(rescaled(total, factor), node.output), _like(state, flat)]
    return [_activation(node, total), _like(state, flat)]


def _real_weights(weights: Operand) -> Expr:
    if not weights.tensor.is_quantized:
        return weights.expr
    return weights.expr.astype("int8").astype("float32") * weights.tensor.scale


@attrs.frozen
class _Gate:
    weights: Operand
    recurrent: Operand
    peephole: Operand | None
    bias: Operand
    norm: Operand | None


def _gates(node: Node, first: int) -> dict[str, _Gate]:
    """Without weights of its own, the input gate is 1 less the forget gate."""
    peepholes = {"input": first + 8, "forget": first + 9, "output": first + 10}
    has_norms = not node.name.startswith("BIDIRECTIONAL")
    return {
        name: _Gate(
            node[first + k],
            node[first + 4 + k],
            node.optional(peepholes[name]) if name in peepholes else None,
            node[first + 11 + k],
            node.optional(20 + k) if has_norms else None,
        )
        for k, name in enumerate(("input", "forget", "cell", "output"))
        if k or node.optional(first)
    }


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(node: Node) -> list[Expr]:
    if node.options["kernel_type"] or node.options["diagonal_recurrent_tensors"]:
        node.refuse("is supported only with the full kernel and full recurrent weights")
    return _integer_lstm(node) if node[0].tensor.is_quantized else _real_lstm(node, 1, 18)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(node: Node) -> list[Expr]:
    _require_no_auxiliary_input(node, 39)
    return _both_ways(node, _real_lstm(node, 1, 35), _real_lstm(node, 18, 37, backward=True))


def _real_lstm(node: Node, first: int, memory: int, backward: bool = False) -> list[Expr]:
    """One direction, whose weights start at the input `first` and whose state at `memory`."""
    gates = _gates(node, first)
    projection, projection_bias = node.optional(first + 15), node.optional(first + 16)

    def clipped(x: Expr, option: str) -> Expr:
        return op.clip(x, -bound, bound) if (bound := node.options[option]) > 0 else x

    def step(driven: Sequence[Expr], state: Sequence[Expr]) -> list[Expr]:
        output, cell = state

        def total(name: str, cell: Expr) -> Expr:
            gate = gates[name]
            x = driven[list(gates).index(name)] + _linear(node, output, gate.recurrent)
            if gate.peephole:
                x = x + cell * _real_weights(gate.peephole)
            if gate.norm:
                return op.nn.layer_norm(x, gate.norm.expr, gate.bias.expr, epsilon=1e-8)
            return x + gate.bias.expr

        kept = op.sigmoid(total("forget", cell))
        admitted = op.sigmoid(total("input", cell)) if "input" in gates else 1 - kept
        cell = clipped(kept * cell + admitted * _activation(node, total("cell", cell)), "cell_clip")
        hidden = op.sigmoid(total("output", cell)) * _activation(node, cell)
        if projection:
            hidden = _linear(node, hidden, projection)
            hidden = clipped(
                hidden + projection_bias.expr if projection_bias else hidden, "proj_clip"
            )
        return [hidden, cell]

    driven = [_linear(node, node[0].expr, gate.weights) for gate in gates.values()]
    return _over_time(node, step, driven, _lstm_state(node, memory, gates), backward)


def _lstm_state(node: Node, memory: int, gates: dict[str, _Gate]) -> list[tuple[Operand, Dim]]:
    cells, outputs = gates["cell"].recurrent.shape
    return [(node[memory], outputs), (node[memory + 1], cells)]


def _integer_lstm(node: Node) -> list[Expr]:
    """8-bit inputs and weights, with gates and cells in 16-bit fixed point."""
    gates, x, projection = _gates(node, 1), node[0], node.optional(16)
    if gates["cell"].norm or len(node.operator.intermediates) != 5:
        node.refuse("is supported on integers only with 16-bit gates and no layer normalisation")
    output_state, hidden = node[18].tensor, node.operator.intermediates[4]
    if projection:
        # The kernel then offsets these values the other way, and so saturates elsewhere.
        hidden = attrs.evolve(hidden, zero_points=-hidden.zero_points)
    cell_scale = node[19].tensor.scale
    cell_bits = 15 + round(math.log2(cell_scale))
    gate_scale = np.float32(2**-12)

    def step(driven: Sequence[Expr], state: Sequence[Expr]) -> list[Expr]:
        output, cell = Operand(output_state, state[0]).centred(), state[1].astype("int32")

        def opened(name: str, cell: Expr) -> Expr:
            gate = gates[name]
            factor = gate.recurrent.tensor.scale * output_state.scale / gate_scale
            recurrent = rescaled(op.nn.dense(output, gate.recurrent.centred()), factor)
            total = saturated(driven[list(gates).index(name)] + recurrent, 16)
            if gate.peephole:
                factor = cell_scale * gate.peephole.tensor.scale / gate_scale
                total = saturated(total + rescaled(cell * gate.peephole.centred(), factor), 16)
            return _from_table(_tanh_table(3) if name == "cell" else _logistic_table(), total)

        kept = opened("forget", cell)
        admitted = opened("input", cell) if "input" in gates else 32767 - kept
        update = halved(admitted * opened("cell", cell), 15 + cell_bits)
        cell = saturated(halved(kept * cell, 15) + update, 16)
        if bound := int(min(node.options["cell_clip"] / cell_scale, 32767)):
            cell = op.clip(cell, -bound, bound)
        gated = opened("output", cell) * _from_table(_tanh_table(cell_bits), cell)
        result = fixed_point.packed(rescaled(gated, 2**-30 / hidden.scale), hidden)
        return [
            _projected(node, Operand(hidden, result)) if projection else result,
            cell.astype("int16"),
        ]

    def driven(gate: _Gate) -> Expr:
        total = op.nn.dense(x.centred(), gate.weights.centred()) + gate.bias.expr
        return saturated(
            rescaled(total, gate.weights.tensor.scale * x.tensor.scale / gate_scale), 16
        )

    return _over_time(node, step, list(map(driven, gates.values())), _lstm_state(node, 18, gates))


def _projected(node: Node, hidden: Operand) -> Expr:
    weights, bias, state = node[16], node.optional(17), node[18].tensor
    total = op.nn.dense(hidden.centred(), weights.centred())
    factor = weights.tensor.scale * hidden.tensor.scale / state.scale
    result = fixed_point.packed(rescaled(total + bias.expr if bias else total, factor), state)
    bound = int(min(node.options["proj_clip"] / node.output.scale, 127))
    return op.clip(result, -bound, bound) if bound else result


def _from_table(table: Array, x: Expr) -> Expr:
    """Both tables are of functions that are odd about their value at 0."""
    above = op.take(table, abs(x), axis=0).astype("int32")
    mirror = 32767 if table[0] else 0
    return op.where(x < 0, mirror - above, above)


@cache
def _logistic_table() -> Array:
    size = const(np.arange(32769))
    values = fixed_point.one_over_one_plus(fixed_point.exp_of_negative(-size, 3, 16), 16)
    return evaluated(op.where(size == 0, 1 << 14, values).astype("int16"))


@cache
def _tanh_table(integer_bits: int) -> Array:
    size = const(np.arange(32769))
    exp = fixed_point.exp_of_negative(-size, integer_bits + 1, 16)
    values = fixed_point.doubled(fixed_point.two_over_one_plus(exp, 16) - (1 << 13), 2, 16)
    return evaluated(op.where(size == 0, 0, values).astype("int16"))
