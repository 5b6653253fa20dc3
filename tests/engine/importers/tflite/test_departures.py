"""Where we depart from LiteRT, it contradicts itself: on an equivalent model it agrees with us."""

from itertools import count

import attrs
import numpy as np
import pytest
from litert import Graph, serialized
from tflite_cases import Case, departures
from tflite_cases.judging import as_tuple, close

import twinvm as tw


def with_options(operator, **options):
    table, stated = operator.options
    return attrs.evolve(operator, options=(table, stated | options))


def with_input(operator, value):
    x = attrs.evolve(operator.inputs[0], value=value, shape=value.shape, signature=None)
    return attrs.evolve(operator, inputs=[x, *operator.inputs[1:]])


def in_eight_bits(operator, run):
    def widened(tensors):
        return [attrs.evolve(x, dtype="int8") if x.dtype == "int4" else x for x in tensors]

    inputs, outputs = widened(operator.inputs), widened(operator.outputs)
    return run(attrs.evolve(operator, inputs=inputs, outputs=outputs))[0]


def with_every_scale(operator, run):
    x, w, *bias = operator.inputs
    repeated = attrs.evolve(w, scale=np.full(w.shape[-1], w.scale), axis=3)
    return run(attrs.evolve(operator, inputs=[x, repeated, *bias]))[0]


def in_one_batch_axis(operator, run):
    x, y = (each.value for each in operator.inputs)
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (np.broadcast_to(v, batch + v.shape[-2:]).reshape(-1, *v.shape[-2:]) for v in (x, y))
    old = operator.inputs[1]
    axis = max(old.axis - len(old.shape) + 3, 0)
    weights = attrs.evolve(old, value=y, shape=y.shape, axis=axis)
    [result] = run(with_input(attrs.evolve(operator, inputs=[operator.inputs[0], weights]), x))
    return result.reshape(batch + result.shape[1:])


def unmerged(operator, run):
    outputs = [operator.outputs[0].like() for _ in range(2)]
    both = run(with_options(attrs.evolve(operator, outputs=outputs), mergeOutputs=False))
    return np.concatenate(both, -1)


def batch_major(operator, run):
    swapped = with_input(operator, operator.inputs[0].value.swapaxes(0, 1))
    return run(with_options(swapped, timeMajor=False))[0].swapaxes(0, 1)


@pytest.mark.parametrize(
    ("name", "departure", "equivalent"),
    [
        ("DEPTHWISE_CONV_2D", departures.unpacked_int4, in_eight_bits),
        ("DEPTHWISE_CONV_2D", departures.one_depthwise_scale, with_every_scale),
        ("BROADCAST_TO", departures.unpacked_int4, in_eight_bits),
        ("GATHER", departures.odd_int4_rows, in_eight_bits),
        ("BATCH_MATMUL", departures.several_batch_axes, in_one_batch_axis),
        ("BIDIRECTIONAL_SEQUENCE_LSTM", departures.merged_batches, unmerged),
        ("BIDIRECTIONAL_SEQUENCE_RNN", departures.repeated_sequence, batch_major),
    ],
)
def test_litert_agrees_with_us_on_an_equivalent_model(name, departure, equivalent, peer, load):
    def run(operator):
        graph = Graph([operator])
        return peer.stream(serialized(graph), [[each.value for each in graph.parameters()]])[0]

    for seed in count():
        assert seed < 3000, "LiteRT no longer departs here"
        case = Case(name, seed)
        if [each for each in departures.DEPARTURES[name] if each(case, None, None)] != [departure]:
            continue
        theirs = peer.stream(serialized(*case.graphs), case.frames[:1])
        if isinstance(theirs, str) or not theirs[0][0].size:
            continue
        ours = as_tuple(tw.interpret(load(*case.graphs, state="reset"))(*case.frames[0]))[0]
        peer.restart()
        assert close(ours, equivalent(case.subject, run)).all()
        if not close(ours, theirs[0][0]).all():
            return
