"""A random node in the making. Its schema gives the dtypes and the attributes that stand alone."""

import math
import random

import attrs
import numpy as np
import onnx

from tests.support.onnx_fuzz.schemas import schema_at

RECIPES = {}
"""By operator, the function that gives a draft its operands and the attributes tied to them."""

_DTYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    **{f"tensor({name})": name for name in ["bool", "float16"]},
    **{f"tensor({u}int{bits})": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
_FLAGS = """align_corners allowzero antialias ceil_mode center_point_box count_include_pad
    detect_negative detect_positive exclude_outside exclusive fmod input_forget interleaved inverse
    is_causal keepdims largest linear_before_reset new_axis noop_with_empty_axes onesided periodic
    reverse saturate select_last_index sorted storage_order transA transB upper"""
_OPTIONS = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    **dict.fromkeys(["alpha", "beta", "gamma", "bias", "lambd"], (1.0, 0.5, 0.1, 2.5, 0.0, -0.75)),
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "cubic_coeff_a": (-0.5, -0.75, -1.0, 0.0),
    "epsilon": (1e-3, 1e-2, 0.5),
    "extrapolation_value": (0.0, 10.0, 2.5),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "momentum": (0.0, 0.5, 0.99),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "padding_mode": ("zeros", "border", "reflection"),
}
_SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 100.0, -100.0, 1e-3)


def recipe(names):
    def declare(function):
        RECIPES.update(dict.fromkeys(names.split(), function))
        return function

    return declare


def code_of(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@attrs.frozen
class Operand:
    value: np.ndarray | list[np.ndarray]
    role: str
    """`data` may have symbolic sizes, `parameter` a computed value, and `axes` neither.

    A `constant` is always stored.
    """
    wrapper: str = ""
    """An operator that the value goes through on its way to the node."""


class Draft:
    def __init__(self, name, opset, rng: random.Random):
        self.name, self.opset, self.rng = name, opset, rng
        self.domain, _, self.op_type = name.rpartition(".")
        self.schema = schema_at(name, opset)
        self.version = self.schema.since_version
        self.operands, self.attributes, self.dtypes = [], {}, {}
        self.outputs = rng.randint(self.schema.min_output, len(self.schema.outputs))
        self.spoilt = None
        """The attribute that was made empty or invalid, if any."""
        self._has_empty_axes, self._has_edge_values = self.chance(0.08), self.chance(0.25)
        self.graph_seed = rng.getrandbits(64)
        """Decides where the operands come from, so that a changed node keeps its graph."""
        self._numpy = np.random.default_rng(rng.getrandbits(64))
        for name in sorted(self.schema.attributes.keys() & _OPTIONS.keys()):
            self.maybe(name, *_OPTIONS[name])

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def pick(self, *options):
        return self.rng.choice(options)

    def between(self, low, high, count=None):
        if count is None:
            return self.rng.randint(low, high)
        return [self.rng.randint(low, high) for _ in range(count)]

    def size(self, most=5):
        return 0 if self._has_empty_axes and self.chance(0.3) else self.between(1, most)

    def shape(self, least_rank=0, most_rank=4):
        return [self.size() for _ in range(self.between(least_rank, most_rank))]

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.between(0, len(shape)) :] if self.chance(0.4) else shape
        return [1 if self.chance(0.2) else size for size in kept]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.sample(range(rank), self.between(min(least, rank), rank))
        return [axis - rank * self.chance(0.3) for axis in chosen]

    def __getitem__(self, name):
        """An attribute's value or default, with None for one that this version lacks."""
        if name in self.attributes:
            return self.attributes[name]
        if not self.has(name) or not (default := self.schema.attributes[name].default_value).name:
            return None
        value = onnx.helper.get_attribute_value(default)
        return value.decode() if isinstance(value, bytes) else value

    def has(self, name):
        return name in self.schema.attributes

    def set(self, name, value):
        if self.has(name):
            self.attributes[name] = value
        return self[name]

    def maybe(self, name, *options):
        return self.set(name, self.pick(*options)) if self.chance(0.7) else self[name]

    def takes_more(self):
        return len(self.operands) < self.schema.max_input

    def dtype(self, formal=None):
        """That of the next operand, or else of `formal`."""
        formal = formal or self.schema.inputs[min(len(self.operands), len(self.schema.inputs) - 1)]
        if formal.type_str not in self.dtypes:
            names = [name for text, name in _DTYPES.items() if any(text in t for t in formal.types)]
            is_usual = "float32" in names and self.chance(0.45)
            self.dtypes[formal.type_str] = "float32" if is_usual else self.pick(*names)
        return self.dtypes[formal.type_str]

    def values(self, shape, edges=False):
        """Small numbers, often with ties. `edges` allows NaN, infinities and integers' limits."""
        dtype = np.dtype(self.dtype())
        if dtype.kind == "f":
            values = self._numpy.normal(0, 1.5, shape)
            values = np.round(values * 2) / 2 if self.chance(0.25) else values
            special = np.array(_SPECIAL)
        elif dtype.kind == "b":
            return np.array(self._numpy.random(shape) < 0.5)
        else:
            most, limits = self.pick(3, 9, 100), np.iinfo(dtype)
            values = self._numpy.integers(max(-most, limits.min), most, shape, endpoint=True)
            special = np.array([limits.min, limits.max, limits.max - 1, 0, 1], dtype)
        values = np.array(values).astype(dtype)
        if edges and self._has_edge_values:
            replaced = self._numpy.random(shape) < 0.3
            values = np.where(replaced, self._numpy.choice(special, shape).astype(dtype), values)
        return values

    def uniform(self, low, high, shape):
        return self._numpy.uniform(low, high, shape)

    def integers(self, low, high, shape):
        return self._numpy.integers(low, max(low, high), shape, endpoint=True)

    def add(self, values, role="parameter", wrapper=""):
        values = np.array(values).astype(self.dtype())
        self.operands.append(Operand(values, role, wrapper))
        return values

    def replace(self, position, values):
        self.operands[position] = attrs.evolve(self.operands[position], value=np.asarray(values))

    def data(self, shape, edges=False):
        return self.add(self.values(shape, edges), "data")

    def optional(self, values, role="parameter"):
        """Add an operand or leave it out, and say which. `values` may be a function to call."""
        if not self.takes_more():
            return False
        formal = self.schema.inputs[len(self.operands)]
        if formal.option.name == "Optional" and self.chance(0.35):
            self.skip()
            return False
        self.add(values() if callable(values) else values, role)
        return True

    def optional_data(self, shape):
        return self.optional(lambda: self.values(shape), "data")

    def skip(self):
        if self.takes_more():
            self.operands.append(None)

    def either(self, name, values, role="parameter"):
        """The attribute `name` in the versions that have it, and an operand in the others."""
        return self.set(name, values) if self.has(name) else self.add(values, role)

    def spoil(self):
        """Make one attribute empty, or give it a value that ONNX does not define."""
        options = {"STRING": ("", "", "other"), "INTS": ([],), "FLOATS": ([],), "STRINGS": ([],)}
        kinds = {name: each.type.name for name, each in sorted(self.schema.attributes.items())}
        choices = {name: options[kind] for name, kind in kinds.items() if kind in options}
        choices.update((name, (2, -1)) for name in kinds if name in _FLAGS.split())
        if choices:
            self.spoilt = self.pick(*choices)
            self.attributes[self.spoilt] = self.pick(*choices[self.spoilt])
