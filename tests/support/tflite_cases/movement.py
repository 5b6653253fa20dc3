"""Reductions, and operators that move elements."""

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType
from litert import Tensor

from tflite_cases.case import fixed, recipe
from tflite_cases.layers import weights


def data(m, least_rank=0, most_rank=5):
    return m.input(m.kind(), m.shape(least_rank, most_rank))


def index_kind(m):
    """A kind for positions, and its number in the schema."""
    dtype = m.pick("int32", "int64")
    return Tensor(dtype), getattr(TensorType, dtype.upper())


def positions(m, shape, count):
    return m.operand(
        Tensor(m.pick("int32", "int32", "int64", "int16")), shape, 0, max(count - 1, 0)
    )


@recipe("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def reduction(m):
    x = m.input(Tensor("bool"), m.shape()) if m.name.startswith("REDUCE_A") else data(m)
    if m.name == "REDUCE_PROD":
        x = m.input(m.kind("float32", "int32", "int64"), m.sizes(m.between(0, 3), 3))
    axes = [m.axis(max(len(x.shape), 1)) for _ in range(m.pick(0, 1, 1, 2, 2, 3))]
    output = m.rescaled(x, 20 if m.name == "SUM" else 2) if m.chance() else m.same(x)
    stated = axes[0] if axes and m.chance(0.2) else axes
    m.add([x, m.setting(stated, "int32", 0.03)], output, "Reducer", keepDims=m.chance())


@recipe("ARG_MAX", "ARG_MIN")
def arg_extreme(m):
    x, (kind, code) = data(m, 1), index_kind(m)
    axis = fixed(m.pick(k := m.axis(len(x.shape)), [k]), m.pick("int32", "int64"))
    m.add([x, axis], kind, m.name.title().replace("_", ""), outputType=code)


@recipe("TOPK_V2")
def topk(m):
    x = data(m, 1)
    count = m.setting(m.between(0, x.shape[-1]), m.pick("int32", "int16"))
    m.add([x, count], [m.same(x), Tensor(m.pick("int32", "int16"))])


@recipe("CUMSUM")
def cumsum(m):
    x = m.input(m.kind("float32", "int32", "int64"), m.shape(1))
    options = {"exclusive": m.chance(), "reverse": m.chance()}
    m.add([x, fixed(m.axis(len(x.shape)))], x.like(), "Cumsum", **options)


@recipe("UNIQUE")
def unique(m):
    x, (kind, code) = data(m, 1, 1), index_kind(m)
    m.add([x], [x.like(), kind], "Unique", idxOutType=code)


@recipe("WHERE")
def where(m):
    m.add([m.operand(m.kind("bool"), m.shape())], Tensor("int64"))


@recipe("BUCKETIZE")
def bucketize(m):
    x, boundaries = m.input(m.kind("float32", "int32"), m.shape()), m.values("float32", m.sizes(1))
    m.add([x], Tensor("int32"), "Bucketize", boundaries=sorted(boundaries.tolist()))


@recipe("SHAPE")
def shape(m):
    kind, code = index_kind(m)
    m.add([data(m)], kind, "Shape", outType=code)


@recipe("RANK")
def rank(m):
    m.add([data(m)], Tensor("int32"))


@recipe("RESHAPE")
def reshape(m):
    x = data(m)
    sizes = m.rng.permutation([*x.shape, *[1] * m.between(0, 1)]).astype(int).tolist()
    if sizes and m.chance():
        sizes[: m.between(1, len(sizes))] = [-1]
    if m.chance(0.3):
        m.add([x], m.same(x), "Reshape", newShape=sizes)
    else:
        m.add([x, m.setting(sizes)], m.same(x))


@recipe("SQUEEZE")
def squeeze(m):
    x = m.input(m.kind(), m.sizes(m.between(0, 5), 2))
    ones = [k for k, size in enumerate(x.shape) if size == 1]
    axes = [k for k in ones if m.chance()]
    left = tuple(size for k, size in enumerate(x.shape) if k not in (axes or ones))
    stated = [m.pick(k, k - len(x.shape)) for k in axes]
    m.add([x], x.like(shape=left), "Squeeze", squeezeDims=stated)


@recipe("EXPAND_DIMS")
def expand_dims(m):
    x = data(m)
    m.add([x, m.setting(m.pick(k := m.axis(len(x.shape) + 1), [k]))], m.same(x))


@recipe("TRANSPOSE")
def transpose(m):
    x = data(m, 1, 6)
    order = [m.pick(k, k, k - len(x.shape)) for k in m.rng.permutation(len(x.shape))]
    m.add([x, fixed(order)], m.same(x))


@recipe("BROADCAST_TO")
def broadcast_to(m):
    x = m.input(m.kind(), m.narrowed(sizes := m.shape()))
    m.add([x, m.setting(sizes)], m.same(x))


@recipe("BROADCAST_ARGS")
def broadcast_args(m):
    sizes, (kind, _) = m.shape(), index_kind(m)
    m.add([m.setting(m.narrowed(sizes), kind.dtype) for _ in range(2)], kind)


@recipe("TILE")
def tile(m):
    x = data(m, 0, 4)
    m.add([x, m.setting([m.pick(0, *[1, 2, 3] * 5) for _ in x.shape])], m.same(x))


@recipe("FILL")
def fill(m):
    value = m.operand(m.kind(), [])
    m.add([m.setting(m.shape()), value], m.same(value))


@recipe("RANGE")
def arange(m):
    dtype = m.pick("int32", "int64", "float32")
    delta = m.pick(1, 1, -1, 2, -3, *[0.1, -0.25, 0.7] * (dtype == "float32"))
    start = m.between(-9, 9)
    limit = start + delta * m.pick(m.between(0, 20), m.rng.uniform(0, 20))
    m.add([m.setting(each, dtype) for each in (start, limit, delta)], Tensor(dtype))


@recipe("ONE_HOT")
def one_hot(m):
    indices, kind = m.input(index_kind(m)[0], m.shape(0, 3), -2, 6), m.kind()
    inputs = [
        indices,
        m.setting(m.between(0, 6), "int32"),
        m.operand(kind, []),
        m.operand(kind, []),
    ]
    m.add(inputs, kind.like(), "OneHot", axis=m.between(-1, len(indices.shape)))


@recipe("PAD", "PADV2")
def pad(m):
    x = data(m, 1)
    value = [m.operand(m.same(x), m.pick([], [1]))] if m.name == "PADV2" else []
    m.add([x, m.setting(m.rng.integers(0, 3, (len(x.shape), 2))), *value], m.same(x))


@recipe("MIRROR_PAD")
def mirror_pad(m):
    x, repeats_edge = data(m, 1, 4), m.between(0, 1)
    widths = [[m.between(0, max(n - 1 + repeats_edge, 0)) for _ in range(2)] for n in x.shape]
    m.add([x, m.setting(widths)], m.same(x), "MirrorPad", mode=repeats_edge)


@recipe("REVERSE_V2")
def reverse(m):
    x = data(m, 1)
    first = m.axis(len(x.shape))
    m.add([x, fixed(range(first, first + m.between(1, 3)))], m.same(x))


@recipe("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def move_depth(m):
    block = m.between(1, 3)
    factors = [1, 1, 1, block**2] if m.name == "DEPTH_TO_SPACE" else [1, block, block, 1]
    x = m.input(m.kind(), np.multiply(m.sizes(4, 3), factors).tolist())
    m.add([x], m.same(x), m.name.title().replace("_", ""), blockSize=block)


@recipe("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def move_batch(m):
    block = np.array(m.sizes(m.between(1, 2), 3))
    (batch, depth), few = m.sizes(2, 3), np.array(m.sizes(len(block), 4))
    margins = m.rng.integers(0, (few * block + 1) // 2, (2, len(block)))
    sizes = [batch * block.prod(), *few, depth]
    if m.name == "SPACE_TO_BATCH_ND":
        sizes = [batch, *(few * block - margins.sum(0)), depth]
    x = m.input(m.kind(), list(map(int, sizes)))
    m.add([x, fixed(block), m.setting(margins.T, "int32", 0.03)], m.same(x))


@recipe("MATRIX_DIAG")
def matrix_diag(m):
    x = m.input(m.kind(), m.sizes(m.between(1, 3)))
    m.add([x], m.same(x))


@recipe("MATRIX_SET_DIAG")
def matrix_set_diag(m):
    x = data(m, 2)
    m.add([x, m.operand(m.same(x), [*x.shape[:-2], min(x.shape[-2:])])], m.same(x))


@recipe("CONCATENATION")
def concatenation(m):
    kind, sizes, parts = m.kind(), m.shape(1), []
    axis = m.axis(len(sizes))
    for _ in range(m.between(1, 4)):
        sizes[axis] = m.between(0, 4)
        parts.append(m.operand(m.same(kind), sizes))
    fused = m.activation() if m.chance(0.1) else 0
    m.add(parts, m.same(kind), "Concatenation", axis=axis, fusedActivationFunction=fused)


@recipe("PACK")
def pack(m):
    kind, sizes = m.kind(), m.shape(0, 4)
    parts = [m.operand(m.same(kind), sizes) for _ in range(m.between(1, 4))]
    m.add(parts, m.same(kind), "Pack", valuesCount=len(parts), axis=m.axis(len(sizes) + 1))


@recipe("UNPACK")
def unpack(m):
    x = m.input(m.kind(), m.sizes(m.between(1, 4)))
    count = x.shape[axis := m.axis(len(x.shape))]
    m.add([x], [m.same(x) for _ in range(count)], "Unpack", num=count, axis=axis)


@recipe("SPLIT", "SPLIT_V")
def split(m):
    sizes, count = m.shape(1, 4), m.between(1, 4)
    lengths = m.sizes(1) * count if m.name == "SPLIT" else [m.between(0, 4) for _ in range(count)]
    sizes[axis := m.axis(len(sizes))] = sum(lengths)
    x = m.input(m.kind(), sizes)
    if m.chance():
        lengths[m.axis(count)] = -1
    inputs = (
        [fixed(axis), x] if m.name == "SPLIT" else [x, m.setting(lengths, varies=0.03), fixed(axis)]
    )
    table = m.name.title().replace("_", "")
    m.add(inputs, [m.same(x) for _ in range(count)], table, numSplits=count)


@recipe("SLICE")
def slice_by_size(m):
    x, dtype = data(m, 1), m.pick("int32", "int64")
    begin = [m.between(0, max(n - m.between(0, 1), 0)) // m.between(1, 3) for n in x.shape]
    rests = np.subtract(x.shape, begin)
    sizes = [m.pick(-1, rest, m.between(0, rest)) for rest in rests]
    m.add([x, m.setting(begin, dtype), m.setting(sizes, dtype)], m.same(x))


@recipe("STRIDED_SLICE")
def strided_slice(m):
    x = data(m, 1, 4)
    count = m.pick(len(x.shape), m.between(1, len(x.shape) + 1))
    strides = [m.pick(1, 1, 1, 2, 3, -1, -2) for _ in range(count)]
    lengths = np.resize(x.shape, count)
    bounds = [sorted(m.between(0, n + m.chance(0.2)) for _ in range(2)) for n in lengths]
    bounds = np.array([pair[:: np.sign(step)] for pair, step in zip(bounds, strides, strict=True)])
    begin, end = bounds.T - lengths * (m.rng.random((2, count)) < 0.3)
    options = {
        f"{name}Mask": m.between(0, 2**count - 1) if m.chance(share) else 0
        for name, share in {"begin": 0.5, "end": 0.5, "shrinkAxis": 0.3, "newAxis": 0.2}.items()
    }
    options["ellipsisMask"] = m.chance(0.2) << m.between(0, count - 1)
    options["offset"] = m.chance(0.15)
    if options["offset"]:
        end = bounds[:, 1] - bounds[:, 0]
    inputs = [x, m.setting(begin, "int32"), m.setting(end, "int32"), fixed(strides)]
    m.add(inputs, m.same(x), "StridedSlice", **options)


@recipe("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(m):
    x = data(m, 1)
    update = m.operand(m.same(x), [m.between(min(n, 1), n) for n in x.shape])
    m.add([x, update, m.setting([m.between(-1, n) for n in x.shape])], m.same(x))


@recipe("GATHER")
def gather(m):
    x = data(m, 1, 4)
    axis = m.axis(len(x.shape))
    batch = m.pick(0, m.between(0, axis % len(x.shape)))
    indices = positions(m, [*x.shape[:batch], *m.sizes(m.between(0, 2))], x.shape[axis])
    stated = m.pick(batch, batch - len(indices.shape) or batch)
    m.add([x, indices], m.same(x), "Gather", axis=axis, batchDims=stated)


def coordinates(m, leading, sizes, dtype):
    return m.setting(m.rng.integers(0, np.maximum(sizes, 1), (*leading, len(sizes))), dtype)


@recipe("GATHER_ND")
def gather_nd(m):
    x = data(m, 1, 4)
    sizes, dtype = x.shape[: m.between(1, len(x.shape))], m.pick("int16", "int32", "int64")
    m.add([x, coordinates(m, m.sizes(m.between(0, 2)), sizes, dtype)], m.same(x))


@recipe("SCATTER_ND")
def scatter_nd(m):
    sizes, leading = m.sizes(m.between(1, 4)), m.sizes(m.between(1, 2))
    depth = m.between(1, len(sizes))
    updates = m.input(m.kind(), leading + sizes[depth:])
    indices = coordinates(m, leading, sizes[:depth], "int32")
    m.add([indices, updates, m.setting(sizes, "int32")], m.same(updates))


@recipe("SPARSE_TO_DENSE")
def sparse_to_dense(m):
    sizes, count, kind, (index, _) = (
        m.sizes(m.between(1, 4)),
        m.between(1, 6),
        m.kind(),
        index_kind(m),
    )
    indices = coordinates(m, [count], sizes, index.dtype)
    if len(sizes) == 1 and m.chance():
        indices = m.setting(indices.value[:, 0], index.dtype)
    values = m.input(kind, m.pick([], [count]))
    m.add([indices, m.setting(sizes), values, m.operand(kind, [])], kind.like(), "SparseToDense")


@recipe("EMBEDDING_LOOKUP")
def embedding_lookup(m):
    sizes = m.sizes(m.between(2, 4), 6)
    rows = weights(m, m.pick("float32", "int8", "int8", "uint8", "int4"), sizes, 0)
    ids = m.input(Tensor("int32"), m.sizes(1), 0, sizes[0] - 1)
    m.add([ids, rows], Tensor(m.pick("float32", "float32", rows.dtype)))


@recipe("SEGMENT_SUM")
def segment_sum(m):
    x = m.input(m.kind("float32", "int32"), m.shape(1))
    m.add([x, m.setting(np.cumsum([0, *m.rng.integers(0, 2, x.shape[0])])[:-1], "int32")], x.like())


@recipe(*(f"UNSORTED_SEGMENT_{each}" for each in ("SUM", "PROD", "MAX", "MIN")))
def unsorted_segments(m):
    x, count = m.input(m.kind("float32", "int32"), m.sizes(m.between(1, 4))), m.between(1, 5)
    ids = m.operand(Tensor("int32"), x.shape[: m.between(1, len(x.shape))], -2, count - 1)
    m.add([x, ids, m.setting(m.pick(count, [count]), "int32")], x.like())


@recipe("REVERSE_SEQUENCE")
def reverse_sequence(m):
    x = data(m, 2)
    time, batch = m.rng.permutation(len(x.shape))[:2].tolist()
    lengths = positions(m, [x.shape[batch]], x.shape[time] + 1)
    m.add([x, lengths], m.same(x), "ReverseSequence", seqDim=time, batchDim=batch)
