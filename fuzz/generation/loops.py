"""Random loop kernels, and programs that call one.

Such a program carries its kernel in comment lines, so it is stored and replayed like any other.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, TypeVar

import attrs

from twinvm.custom.kernels.definition import LoopKernel
from twinvm.custom.kernels.text import kernel_from_text
from twinvm.fuzz.operators.values import Edges, random_integers, random_values
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.ops.registry import Registry, add_operator

T = TypeVar("T")

OPERATOR = "fuzz.kernel"
_MARK = "//| "
_DEEPEST = 3
_SIZES = (0, 1, 2, 3, 3, 4, 5, 5, 7, 17, 19)
_MOST_TRIPS = 1100
"""Of a nest of three loops, which the interpreter takes one at a time."""
_REAL_FUNCTIONS = ("math.exp", "math.tanh", "math.sin", "np.log", "math.sqrt", "tw.op.sigmoid")
_HELPER = """\
def pick(v, w, limit):
    if v > w:
        return w
    for step in range(limit):
        if step * step > limit:
            return v + w
    return v
"""


def kernel_program(rng: Random, plain: bool = False) -> tuple[str, dict[str, Array]]:
    """A program's text and its inputs.

    A `plain` kernel keeps to what NumPy computes to the same value, so Python can run it too.
    """
    dtype = rng.choice(dtypes.NUMERIC + dtypes.REAL * 3)
    other = dtype if plain else rng.choice((dtype, dtype, rng.choice(dtypes.ALL)))
    n, m = rng.choice(_SIZES), rng.choice(_SIZES)
    n = min(n, _MOST_TRIPS // max(m * m, 1))
    edges = rng.choice((Edges.NONE, Edges.MILD, Edges.ALL))
    inputs = {
        "x": random_values(rng, (n, m), dtype, edges),
        "y": random_values(rng, (m,), other, edges),
        "at": random_integers(rng, (n,), 0, max(m - 1, 0) + (rng.random() < 0.1)).astype("int32"),
    }
    rows, columns = rng.choice(((n, m), (n, m), ("n", "m"), ("n", m), ("?", "?")))
    shapes = {"x": f"{rows}, {columns}", "y": columns, "at": rows}
    params = ", ".join(f"%{k}: Tensor[({shapes[k]}), {v.dtype}]" for k, v in inputs.items())
    main = f"def @main({params}) {{ {OPERATOR}(%x, %y, %at, shift={rng.randint(0, 2)}) }}\n"
    return with_kernel(main, _Writer(rng, dtype, plain).kernel()), inputs


def kernel_in(text: str) -> str:
    """The Python source that a program carries, if any."""
    return "".join(line[len(_MARK) :] for line in text.splitlines(True) if line.startswith(_MARK))


def with_kernel(text: str, source: str) -> str:
    """The program `text`, carrying `source` in place of whatever it carried."""
    code = [line for line in text.splitlines(True) if not line.startswith(_MARK)]
    return "".join([*(_MARK + line for line in source.splitlines(True)), *code])


@contextmanager
def kernel_registered(text: str) -> Iterator[None]:
    """Inside, the program can be parsed and compiled."""
    with Registry():
        if source := kernel_in(text):
            kernel = kernel_from_text(source, LoopKernel)
            add_operator(kernel._as_operator(OPERATOR))
        yield


def smaller_kernels(text: str) -> Iterator[str]:
    """The program with each statement of its kernel left out in turn."""
    lines = (source := kernel_in(text)).splitlines(True)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.stmt):
            before, after = lines[: node.lineno - 1], lines[node.end_lineno :]
            yield with_kernel(text, "".join(before + after))


@attrs.define
class _Place:
    """What a statement may use."""

    depth: int = 1
    counters: dict[str, str] = attrs.field(factory=dict)
    """Each loop variable, and the size that it stays below."""
    variables: list[str] = attrs.field(factory=list)
    fixed: list[str] = attrs.field(factory=list)
    """Variables that may be read, but not assigned."""
    owned: str | None = None
    """In a parallel loop, the only row of `out` that may be touched."""
    may_break: bool = False

    def counters_below(self, size: str) -> list[str]:
        return [name for name, bound in self.counters.items() if bound == size]

    def inner(self, **changes: Any) -> "_Place":
        deeper = attrs.evolve(self, depth=self.depth + 1, variables=list(self.variables))
        return attrs.evolve(deeper, **changes)


@attrs.define
class _Writer:
    rng: Random
    dtype: DType
    plain: bool
    _lines: list[str] = attrs.field(factory=list)
    _serial: int = 0
    _is_careless: bool = False
    _is_straight: bool = False
    """Whether values are written without branches or checks, which would keep them out of lanes."""

    def kernel(self) -> str:
        self._is_careless = self.rng.random() < 0.2
        self._lines += ["def kernel(x, y, at, *, shift):"]
        place = _Place()
        self._write(place, "n, m = x.shape")
        if self.rng.random() < 0.7:
            self._write(place, "assert y.shape[0] == m and at.shape == (n,)")
        self._write(place, "out = tw.output_tensor((n, m), x.dtype)")
        self._write(place, "side = tw.output_tensor((m + shift,), x.dtype)")
        self._write(place, "zero = x.dtype.type(0)")
        self._declare(place)
        for _ in range(self.rng.randint(1, 3)):
            self._pick(self._loop, self._loop, self._parallel, self._sweep)(place)
        if self.rng.random() < 0.6:
            self._is_straight = True
            self._sweep(place)
        self._write(place, "return out, side")
        body = "\n".join(self._lines) + "\n"
        return _HELPER * ("pick(" in body) + body

    def _pick(self, *options: T) -> T:
        return self.rng.choice(options)

    def _name(self, stem: str) -> str:
        self._serial += 1
        return f"{stem}{self._serial}"

    def _write(self, place: _Place, line: str) -> None:
        self._lines.append("    " * place.depth + line)

    # Statements

    def _block(self, place: _Place) -> None:
        simple = [self._declare, self._store, self._store, self._store, self._update]
        nested = [self._loop, self._loop, self._branch, self._while, self._scratch]
        choices: Sequence[Callable[[_Place], None]] = simple + nested * (place.depth <= _DEEPEST)
        for _ in range(self.rng.randint(1, 3)):
            self.rng.choice(choices)(place)

    def _declare(self, place: _Place) -> None:
        self._write(place, f"{(name := self._name('v'))} = {self._value(place)}")
        place.variables.append(name)

    def _update(self, place: _Place) -> None:
        if not place.variables:
            return self._declare(place)
        a, b = (self.rng.choice(place.variables) for _ in "ab")
        value = self._value(place)
        return self._write(
            place, self._pick(f"{a} += {value}", f"{a} = {value}", f"{a}, {b} = {b}, {value}")
        )

    def _store(self, place: _Place) -> None:
        row = place.owned or self._index(place, "n")
        targets = [
            f"out[{row}, {self._index(place, 'm')}]",
            f"side[{self._index(place, 'm')} + shift]",
        ]
        target = targets[0] if place.owned else self._pick(*targets)
        with self._nonempty(place) as inner:
            self._write(
                inner, f"{target} {self._pick('=', '+=', '+=', '*=')} {self._value(inner, True)}"
            )

    @contextmanager
    def _nonempty(self, place: _Place) -> Iterator[_Place]:
        """Where index 0 is in bounds."""
        unsure = [size for size in "nm" if size not in place.counters.values()]
        if unsure and not self._is_careless:
            self._write(place, f"if {' and '.join(f'{size} > 0' for size in unsure)}:")
            place = place.inner()
        yield place

    def _loop(self, place: _Place) -> None:
        name, size = self._name("i"), self._pick("n", "m")
        inside = self._index(place, size)
        bounds = self._pick(
            *[size] * 3,
            f"1, {size}",
            f"shift, {size}, 2",
            f"{size} - 1, -1, -1",
            f"{inside}, {size}",
            f"min({inside} + 2, {size})",
            f"{size} // 2",
        )
        self._write(
            place, f"for {name} in {self._pick('range', 'range', 'tw.vectorize')}({bounds}):"
        )
        self._block(place.inner(counters=place.counters | {name: size}, may_break=True))

    def _parallel(self, place: _Place) -> None:
        self._write(place, f"for {(name := self._name('i'))} in tw.parallel(n):")
        row = self._pick(name, f"n - 1 - {name}")
        self._block(
            place.inner(counters={name: "n"}, variables=[], fixed=place.variables, owned=row)
        )

    def _sweep(self, place: _Place) -> None:
        """A loop nest that runs in vector lanes, unless its trips take different paths."""
        i, j, k, total = map(self._name, "ijks")
        self._write(place, f"for {i} in {self._pick('range', 'tw.parallel')}(n):")
        self._write(row := place.inner(owned=i), f"for {j} in tw.vectorize({self._pick(0, 1)}, m):")
        cell = row.inner(counters={i: "n", j: "m"}, variables=[], fixed=place.variables)
        self._write(cell, f"{total} = {self._value(cell)}")
        trips = self._pick(*["range(m)", "tw.unroll(min(m, 2))"] * 2, f"range({j})")
        self._write(cell, f"for {k} in {trips}:")
        term = cell.inner(counters=cell.counters | {k: "m"})
        self._write(term, f"{total} += {self._value(term)}")
        if self.rng.random() < 0.25:
            self._write(cell, f"if {self._condition(cell)}:")
            cell = cell.inner()
        self._write(cell, f"out[{i}, {j}] {self._pick('=', '+=', '+=')} {total}")

    def _branch(self, place: _Place) -> None:
        self._write(place, f"if {self._condition(place)}:")
        self._block(inner := place.inner())
        if place.may_break and self.rng.random() < 0.4:
            self._write(inner, self._pick("break", "continue"))
        elif self.rng.random() < 0.5:
            self._write(place, "else:")
            self._block(place.inner())

    def _while(self, place: _Place) -> None:
        self._write(place, f"{(name := self._name('t'))} = 0")
        self._write(place, f"while {name} < 3 and ({self._condition(place)}):")
        self._write(inner := place.inner(may_break=True), f"{name} += 1")
        self._block(inner)

    def _scratch(self, place: _Place) -> None:
        name, k = self._name("s"), self._name("k")
        self._write(place, f"{name} = tw.scratch_tensor({self._pick('3', 'm + 3')}, x.dtype)")
        self._write(place, f"for {k} in {self._pick('range', 'tw.unroll')}(2):")
        self._write(place.inner(), f"{name}[{k} + 1] += {name}[{k}] + {self._value(place)}")
        self._write(place, f"{(result := self._name('v'))} = {name}[2]")
        place.variables.append(result)

    # Expressions

    def _index(self, place: _Place, size: str) -> str:
        """In bounds if `size` is not 0, unless the kernel is careless."""
        own = place.counters_below(size)
        i = self.rng.choice(own) if own else "0"
        if self._is_careless and self.rng.random() < 0.15:
            return self._pick(
                f"{i} + 1", f"{i} - 1", f"2 * {i}", f"{size} - {i}", f"({i} + 1) // 2 * 2"
            )
        choices = [i] * 6 + [f"{size} - 1 - {i}", f"{i} // 2", f"{i} - {i} % 3"]
        choices += [f"max({i} - 1, 0)", f"min({i} + 2, {size} - 1)"]
        rows = place.counters_below("n")
        if own:
            choices += [f"({i} + shift) % {size}"] + [
                f"int(at[{row}])" for row in rows * (size == "m")
            ]
        return self.rng.choice(choices)

    def _value(self, place: _Place, is_nonempty: bool = False, depth: int = 2) -> str:
        if not depth or self.rng.random() < 0.25:
            return self._leaf(place, is_nonempty)
        a, b = (self._value(place, is_nonempty, depth - 1) for _ in "ab")
        forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} * 3)", f"abs({a})"]
        if self._is_straight:
            return self.rng.choice(forms)
        forms += [f"({a} if {self._condition(place, 0)} else {b})", f"pick({a}, {b}, shift + 1)"]
        if not self.plain:
            forms += [
                f"max({a}, {b})",
                f"min({a}, 2)",
                f"({a} / {b})",
                f"({a} // {b})",
                f"({a} % 3)",
            ]
            forms += [
                f"{self._pick(*_REAL_FUNCTIONS)}({a} * 0.5)",
                f"np.{self._pick(*(d for d in dtypes.NUMERIC if d in dtypes.IN_NUMPY))}({a})",
            ]
        return self.rng.choice(forms)

    def _leaf(self, place: _Place, is_nonempty: bool) -> str:
        sizes = {"n", "m"} if is_nonempty else set(place.counters.values())
        leaves = [f"(zero + {self.rng.randint(0, 9)})", *place.variables, *place.fixed]
        if self._is_straight:
            row, column = (self.rng.choice(place.counters_below(size)) for size in "nm")
            reads = [f"x[{row}, {column}]", f"x[{row}, m - 1 - {column}]", f"(zero + y[{column}])"]
            return self.rng.choice([*leaves, *reads * 2])
        leaves += [f"(zero + (1, 5, 2)[{name} % 3])" for name in place.counters]
        if not self.plain:
            # A counter is often 0, where Python would raise.
            leaves += [f"(zero + m {self._pick('//', '%')} {name})" for name in place.counters]
        if "m" in sizes:
            row, column = self._index(place, "n"), self._index(place, "m")
            leaves += [f"(zero + y[{column}])"] * 2
            if "n" in sizes:
                leaves += [f"x[{row}, {column}]"] * 5 + [f"out[{place.owned or row}, {column}]"]
        if {"n", "m"} <= sizes and self.rng.random() < 0.15:
            # The branch must keep the read in bounds, and the compiler may rely on that.
            j, step = self._index(place, "m"), self._pick(1, 2)
            slip = self._is_careless and self.rng.random() < 0.5
            below = f"x[0, {j} - {step}] if {j} >= {step - slip} else zero"
            above = f"zero if {j} + {step - slip} >= m else x[0, {j} + {step}]"
            return f"({self._pick(below, above)})"
        return self.rng.choice(leaves)

    def _condition(self, place: _Place, depth: int = 1) -> str:
        relation = self._pick("<", "<=", ">", ">=", "==", "!=")
        if depth and self.rng.random() < 0.4:
            a, b = (self._condition(place, 0) for _ in "ab")
            return self._pick(f"{a} and {b}", f"{a} or {b}", f"not ({a})")
        if self.rng.random() < 0.5:
            index = self._index(place, self._pick("n", "m"))
            return f"{index} {relation} {self._pick('1', 'm - 2', 'n // 2', 'shift')}"
        return f"{self._leaf(place, False)} {relation} {self._leaf(place, False)}"
