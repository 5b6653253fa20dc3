"""The builder's loops, records and run-time sizes. Its indexing is tested with the text's."""

import numpy as np
import pytest
from engines import plain

import twinvm as tw


def run(params, body, *args, types=()):
    return plain(tw.interpret(tw.module(tw.Function(params, body), types))(*args))


def test_loops():
    x, k = tw.var("x", shape=("n", 2)), tw.var("k", "int64")
    rows = tw.For(tw.Range(x.shape[0]), [tw.op.zeros([2])], lambda i, total: total + x[i])
    assert rows.shape == (2,)
    results = (
        rows,
        tw.For(range(5, 0, -2), [0, 1], lambda i, total, product: (total + i, product * i)),
        tw.For(tw.Range(1, k), [0], lambda i, total: total + i),
        tw.For([x[0], x[1]], [0], lambda row, total: total + row[1]),
        tw.While([k, x.T], lambda k, y: k > 1, lambda k, y: (k // 2, y.at[0, -1].add(1))),
    )
    found = run([x, k], results, np.float32([[1, 2], [3, 4]]), 4)
    assert found == ([4, 6], (9, 15), 6, 6, (1, [[1, 5], [2, 4]]))


def test_a_loops_variable_keeps_its_shape():
    x = tw.var("x", shape=(2,))
    with pytest.raises(tw.TypeCheckError, match="this loop's `%state0`"):
        tw.module(tw.For(range(2), [x], lambda _, y: tw.op.tile(y, [2])))
    with pytest.raises(tw.ArgumentError, match="list of first values"):
        tw.For(range(2), x, lambda _, y: y)


def test_records_lists_and_untyped_values_are_indexed():
    point = tw.DataType("Point")
    make = point.record(x="int32", ys=tw.prelude.List("int32"))
    p, pair = make(1, [2, 3]), tw.var("pair")
    second = tw.Function([pair], pair[1][::-1])
    body = (p["x"], p["ys"][-1], p["ys"].at[0].set(5), second((0, np.arange(2))))
    assert run([], body, types=[point]) == (1, 3, [5, 3], [1, 0])


def test_a_size_may_be_an_expression():
    k = tw.var("k", "int32")
    ones = tw.op.ones([k, 2], "int8")
    assert str(ones.type) == "Tensor[(?, 2), int8]"
    assert run([k], (ones, tw.op.reshape(ones, [k * 2])), 1) == ([[1, 1]], [1, 1])


def test_a_wrong_index_raises_where_it_is_written():
    x = tw.var("x", shape=(2,))
    with pytest.raises(tw.TypeCheckError, match="rank 1 on 2 axes"):
        x[0, 0]
    with pytest.raises(tw.TypeCheckError, match="cannot broadcast size 3 to 2"):
        x.at[:].set([1, 2, 3])
