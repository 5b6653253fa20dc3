"""Draws the tensors and operators of a small model.

Recipes draw more than is valid, and leave it to LiteRT to say which dtypes and options exist.
"""

import zlib

import attrs
import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from litert import Graph, Operator, Tensor, random_array

QUANTIZED = ("int8", "uint8", "int16")
UNQUANTIZED = ("int32", "int64", "bool", "float16", "float64", "uint16", "uint32", "uint64")
SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

RECIPES = {}


def recipe(*names):
    def declare(draw):
        assert not RECIPES.keys() & names
        RECIPES.update(dict.fromkeys(names, draw))
        return draw

    return declare


def limits(dtype):
    return (-8, 7) if dtype == "int4" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Case:
    """A model around the operator `name`, and the inputs of one or more calls.

    A *kind* is a tensor with no shape yet: just a dtype, and perhaps a scale and a zero point.
    """

    def __init__(self, name, *seed):
        self.name, self.rng = name, np.random.default_rng([zlib.crc32(name.encode()), *seed])
        self.operators, self.subgraphs, self.outputs = [], [], []
        self.resolver, self.keeps_state = OpResolverType.BUILTIN_REF, False
        RECIPES[name](self)
        self.graphs = [Graph(self.operators, outputs=self.outputs), *self.subgraphs]
        inputs = self.graphs[0].parameters()
        self.frames = [[each.value for each in inputs]]
        for _ in range(2 * self.keeps_state):
            self.frames.append([random_array(self.rng, x.shape, x.dtype) for x in inputs])

    @property
    def subject(self):
        return next(x for graph in self.graphs for x in graph.operators if x.name == self.name)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def sizes(self, count, most=5):
        return [self.between(1, most) for _ in range(count)]

    def shape(self, least_rank=0, most_rank=5):
        rank = self.between(least_rank, most_rank)
        shape = self.sizes(rank, {1: 2000, 2: 40, 3: 10}.get(rank, 4))
        if rank and self.chance(0.02):
            shape[self.axis(rank)] = 0
        return shape

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.chance(0.4):
            return shape
        return [1 if self.chance(0.3) else n for n in shape[self.between(0, len(shape)) :]]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def activation(self):
        return self.pick(NONE, NONE, RELU, RELU_N1_TO_1, RELU6)

    def kind(self, *usual):
        """One of the usual dtypes, quantised if it can be, or now and then any other."""
        if self.chance(0.75):
            return self.quantized(self.pick(*usual or ("float32", *QUANTIZED)))
        if self.chance(0.7):
            return Tensor(self.pick("float32", "int32", *QUANTIZED, *UNQUANTIZED))
        return self.quantized(self.pick(*QUANTIZED, "int4"))

    def scale(self, usual):
        """Powers of two and short decimals make ties, and the rare ones make multipliers large."""
        return self.pick(
            *[usual * self.rng.uniform(0.5, 2)] * 3,
            usual * 2 ** self.rng.uniform(-6, 6),
            2.0 ** round(np.log2(usual) + self.rng.uniform(-3, 3)),
            float(f"{usual * 2 ** self.rng.uniform(-3, 3):.0e}"),
        )

    def quantized(self, dtype, reach=4):
        """A kind whose values mostly cover about `reach` on each side."""
        if dtype not in (*QUANTIZED, "int4"):
            return Tensor(dtype)
        low, high = limits(dtype)
        middle = (low + high + 1) // 2
        zero = self.pick(low, high, middle, *[self.between(low, high)] * 3)
        if dtype == "int16":
            zero = self.between(-999, 999) if self.chance(0.1) else 0
        return Tensor(dtype, scale=self.scale(2 * reach / (high - low + 1)), zero=zero)

    def rescaled(self, kind, reach=4):
        """The same dtype, mostly at another scale."""
        is_kept = kind.scale is None or self.chance(0.1)
        return kind.like() if is_kept else self.quantized(kind.dtype, reach)

    def same(self, kind, **fields):
        """The kind that a converter would write, or now and then one that it would not."""
        if kind.scale is None:
            return kind.like()
        return self.rescaled(kind) if self.chance(0.15) else kind.like(**fields)

    def values(self, dtype, shape, low=None, high=None):
        if dtype == "int4":
            return random_array(self.rng, shape, "int8", -8, 7)
        if dtype == "bool" or low is not None:
            return random_array(self.rng, shape, dtype, low, high)
        if dtype.startswith("float"):
            values = random_array(self.rng, shape, dtype, -4, 4)
            return np.asarray(np.round(values * 2) / 2) if self.chance(0.2) else values
        least, most = limits(dtype)
        if self.chance(0.85 if dtype in QUANTIZED else 0.15):
            return np.asarray(self.rng.integers(least, most, shape, dtype, endpoint=True))
        return random_array(self.rng, shape, dtype, max(least, -9), 9)

    def constant(self, kind, shape, low=None, high=None):
        return attrs.evolve(
            kind, shape=tuple(shape), value=self.values(kind.dtype, shape, low, high)
        )

    def input(self, kind, shape, low=None, high=None):
        """Sometimes its first size is open. LiteRT's Python interface has no int4 inputs."""
        signature = (-1, *shape[1:]) if len(shape) and self.chance(0.1) else None
        made = self.constant(kind, shape, low, high)
        return attrs.evolve(made, is_input=kind.dtype != "int4", signature=signature)

    def operand(self, kind, shape, low=None, high=None):
        return self.pick(self.input, self.constant)(kind, shape, low, high)

    def setting(self, value, dtype=None, varies=0.25):
        """Sizes or positions, which are mostly int32 constants."""
        dtype = dtype or self.pick("int32", "int32", "int64")
        return fixed(value, dtype, is_input=self.chance(varies))

    def add(self, inputs, outputs, table=None, intermediates=(), **options):
        """The operator under test, whose results are the model's."""
        made = self.step(self.name, inputs, outputs, table, intermediates, **options)
        for each in made if isinstance(made, list) else [made]:
            is_packed = each.dtype == "int4"
            self.outputs.append(self.step("CAST", [each], Tensor("float32")) if is_packed else each)
        return made

    def step(self, name, inputs, outputs, table=None, intermediates=(), **options):
        listed = outputs if isinstance(outputs, list) else [outputs]
        stated = (table, options) if table else ()
        self.operators.append(Operator(name, inputs, listed, stated, intermediates))
        return outputs

    def subgraph(self, *args):
        self.subgraphs.append(Graph(*args))
        return len(self.subgraphs)


def fixed(value, dtype="int32", **fields):
    array = np.array(value, dtype)
    return Tensor(dtype, array.shape, array, **fields)
