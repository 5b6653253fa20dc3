"""Indexing, in text and in the builder, against NumPy."""

from random import Random

import numpy as np
import pytest
from engines import assert_same_bits, plain, run_everywhere

import twinvm as tw
from twinvm.fuzz.compare.engines import Engine
from twinvm.vm.options import VmOptions

VM = [Engine("vm", VmOptions())]


def interpreted(text, *args):
    return tw.interpret(tw.parse(text))(*args)


class Subscript:
    """A random index for a random array. Some of its parts are inputs, and it may well be wrong."""

    def __init__(self, seed):
        self.rng = rng = Random(seed)
        self.numbers = np.random.default_rng(seed)
        shape = [rng.choice([0, 1, 2, 3, 3, 4, 4, 5, 5, 6]) for _ in range(rng.randint(0, 4))]
        self.x = np.asarray(self.numbers.permutation(np.prod(shape, dtype=int)).reshape(shape))
        self.name, self.inputs = f"x{seed}", {f"x{seed}": self.x}
        self.gathered = rng.choice([(2,), (3,), (2, 3), (1,), (0,)])
        parts, axis = [], 0
        while axis < len(shape) and rng.random() < 0.9:
            *part, taken = self._item(shape[axis:], ... in [key for key, _ in parts if key is ...])
            parts.append(part)
            axis += taken
        keys, texts = zip(*(parts or [(..., "...")]), strict=True)
        self.key, self.text = keys, ", ".join(texts)

    def _input(self, value):
        name = f"{self.name}_{len(self.inputs)}"
        self.inputs[name] = value = np.asarray(value)
        return value, f"%{name}"

    def _integer(self, low, high):
        value = self.rng.randint(low, max(low, high))
        return self._input(np.int32(value)) if self.rng.random() < 0.3 else (value, str(value))

    def _item(self, sizes, has_ellipsis):
        rng, size = self.rng, sizes[0]
        stray = rng.random() < 0.05
        match rng.choice(["slice", "slice", "slice", "integer", "array", "array", "mask", "other"]):
            case "slice":
                ends = [self._integer(-7, 7) if rng.random() < 0.5 else (None, "") for _ in "ab"]
                step = rng.choice([(None, ""), self._integer(1, 3), self._integer(-3, -1)])
                values, texts = zip(*ends, step, strict=True)
                return slice(*values), ":".join(texts), 1
            case "integer":
                return *self._integer(-size - stray, size - 1 + stray), 1
            case "array":
                shape = self.gathered[rng.randint(0, len(self.gathered) - 1) :]
                indices = self.numbers.integers(-size - stray, max(size + stray, 1), shape)
                return *self._input(indices.astype(rng.choice(["int8", "int64"]))), 1
            case "mask":
                shape = sizes[: rng.choice([0, 1, 1, 2])]
                return *self._input(self.numbers.random(shape) < 0.6), len(shape)
        if has_ellipsis or rng.random() < 0.5:
            return None, "None", 0
        return ..., "...", rng.randint(0, len(sizes) - 1)

    def params(self):
        def size(name, axis, value):
            return self.rng.choice([str(value), str(value), "?", f"{name}_size{axis}"])

        return [
            f"%{name}: Tensor[({', '.join(size(name, *each) for each in enumerate(value.shape))}),"
            f" {value.dtype}]"
            for name, value in self.inputs.items()
        ]

    def forms(self):
        x, at = f"%{self.name}", self.text
        return f"({x}[{at}], {x}.at[{at}].set(-{x}[{at}] - 1), {x}.at[{at}].add(100))"

    def expected(self):
        part, changed, increased = np.asarray(self.x[self.key]), self.x.copy(), self.x.copy()
        changed[self.key] = -part - 1
        targets = np.arange(self.x.size).reshape(self.x.shape)[self.key]
        np.add.at(increased.reshape(-1), np.ravel(targets), 100)
        return part, changed, increased

    def failure(self):
        try:
            self.expected()
        except IndexError as error:
            return (
                tw.BoundsError
                if "out of bounds" in str(error)
                else (tw.ShapeError, tw.TypeCheckError)
            )
        return None


def program_of(cases):
    params = ", ".join(param for case in cases for param in case.params())
    text = f"def @main({params}) {{ ({', '.join(case.forms() for case in cases)},) }}"
    return text, [value for case in cases for value in case.inputs.values()]


def check_on_the_interpreter(case):
    text, args = program_of([case])
    if error := case.failure():
        with pytest.raises(error):
            interpreted(text, *args)
    else:
        assert_same_bits(interpreted(text, *args), (case.expected(),))


def test_random_subscripts_read_and_write_what_numpy_does():
    cases = list(map(Subscript, range(100)))
    assert 3 < sum(case.failure() is tw.BoundsError for case in cases) < 30
    for case in cases:
        check_on_the_interpreter(case)


def test_random_subscripts_on_the_vm():
    cases = [case for case in map(Subscript, range(1000, 1012)) if not case.failure()]
    text, args = program_of(cases)
    assert_same_bits(run_everywhere(text, *args, engines=VM), tuple(c.expected() for c in cases))


def test_random_subscripts_in_the_builder():
    for case in (each for each in map(Subscript, range(2000, 2030)) if not each.failure()):
        x = tw.var("x", shape=case.x.shape, dtype="int64")
        part = x[case.key]
        assert part.dtype == "int64"
        result = (part, x.at[case.key].set(-part - 1), x.at[case.key].add(100))
        assert_same_bits(tw.interpret(tw.module(tw.Function([x], result)))(case.x), case.expected())


@pytest.mark.parametrize(
    ("written", "type_"),
    [
        ("%x[0]", "Tensor[(4), float32]"),
        ("%x[:, None, ::-2]", "Tensor[(n, 1, 2), float32]"),
        ("%x[:n, -1]", "Tensor[(n), float32]"),
        ("%x[%i:]", "Tensor[(?, 4), float32]"),
        ("%x[%x > 0]", "Tensor[(?), float32]"),
        ("%x[[[0, %i]], 1:]", "Tensor[(1, 2, 3), float32]"),
        ("%x.T", "Tensor[(4, n), float32]"),
        ("zeros(%x.shape)", "Tensor[(n, 4), float32]"),
        ("zeros((%x.shape[-1], n))", "Tensor[(4, n), float32]"),
        ("zeros([%i, %x.shape[0], 3])", "Tensor[(?, n, 3), float32]"),
        ("sum(%x) / %x.shape[0] + %x.size + %x.ndim", "float32"),
    ],
)
def test_sizes_stay_known_where_they_can(written, type_):
    module = tw.parse(f"def @main(%x: Tensor[(n, 4), float32], %i: int32) {{ {written} }}")
    assert str(module.functions["main"].result_type) == type_


@pytest.mark.parametrize("value", ["tensor([5, 6, 7])", "[5, 6, 7]"])
def test_an_index_out_of_range_is_a_bounds_error_at_the_bracket(value):
    text = f"def @main(%i: int64) {{ let %x = {value};\n(%x[%i], %x.at[%i].add(1)[%i], %x[-3]) }}"
    module = tw.parse(text)
    for program in (tw.interpret(module), tw.compile(module)):
        assert [plain(program(i)) for i in (1, -1)] == [(6, 7, 5), (7, 8, 5)]
        for index in (3, -4, 2**40):
            with pytest.raises(
                tw.BoundsError, match=f"{index} is out of range for size 3"
            ) as caught:
                program(index)
            assert (caught.value.span.line, caught.value.span.column) == (2, 4)


def test_an_unknown_size_is_measured():
    text = "def @main(%x: Tensor[(?, 2), int8]) { (%x.shape, %x.shape[0], ones(%x.shape, int8)) }"
    assert plain(interpreted(text, np.zeros((1, 2), np.int8))) == ((1, 2), 1, [[1, 1]])
