"""Says of each element of another engine's result whether it is explained, open or wrong."""

from __future__ import annotations

from typing import Literal, TypeAlias

import attrs
import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Known, distance, parts
from twinvm.ir.dtypes import FLOAT_FORMATS, Array

FaultKind: TypeAlias = Literal["value", "shape", "dtype", "count", "varies"]

_SAYS_LITTLE = 0.25
"""A radius of this share of its tensor's usual size leaves an element open."""
_LEAST_USUAL_SIZE = 2.0**-10


@attrs.frozen
class Fault:
    kind: FaultKind
    text: str

    def __str__(self) -> str:
        return self.text


@attrs.frozen
class Judgement:
    """How many elements are of each kind, and the first fault."""

    explained: int = 0
    open: int = 0
    wrong: int = 0
    fault: Fault | None = None
    error: float = 0.0
    """The greatest error of a judged element, relative to the greatest size in its tensor."""
    strain: float = 0.0
    """The greatest share of its bound that a judged element's error takes."""

    @property
    def elements(self) -> int:
        return self.explained + self.open + self.wrong

    @property
    def share(self) -> float:
        """Of the elements, those that were judged."""
        return (self.explained + self.wrong) / max(self.elements, 1)

    def __add__(self, other: Judgement) -> Judgement:
        return Judgement(
            self.explained + other.explained,
            self.open + other.open,
            self.wrong + other.wrong,
            self.fault or other.fault,
            max(self.error, other.error),
            max(self.strain, other.strain),
        )


def judge(expected: Known, found: object, name: str) -> Judgement:
    """`found` is what the engine gave for the tensor or the sequence called `name`."""
    if expected is None:
        return Judgement(open=sum(map(np.size, found if isinstance(found, list) else [found])))  # type: ignore[arg-type]
    if isinstance(expected, list):
        if not isinstance(found, list) or len(found) != len(expected):
            actual = f"{len(found)} tensors" if isinstance(found, list) else "no sequence"
            return _misfit("shape", f"{name} has {actual}, instead of {len(expected)} tensors", 1)
        pairs = enumerate(zip(expected, found, strict=True))
        return sum((judge(*pair, f"{name}[{k}]") for k, pair in pairs), Judgement())
    if not isinstance(found, np.ndarray | np.generic):
        return _misfit("dtype", f"{name} is a {type(found).__name__}, instead of an array", 1)
    if found.dtype != expected.dtype:
        return _misfit("dtype", f"{name} is {found.dtype} instead of {expected.dtype}", found.size)
    if found.shape != expected.shape:
        text = f"{name} has the shape {found.shape} instead of {expected.shape}"
        return _misfit("shape", text, found.size)
    return _judge_elements(expected, np.asarray(found), name)


def _misfit(kind: FaultKind, text: str, size: int) -> Judgement:
    return Judgement(wrong=max(size, 1), fault=Fault(kind, text))


def _judge_elements(expected: Bounded, found: Array, name: str) -> Judgement:
    if not found.size or (expected.radius is None and np.array_equal(expected.value, found)):
        return Judgement(explained=found.size)
    indices = list(parts(found.shape))
    sizes = [(each.sum(), each.max()) for each in (_sizes(expected.piece(k)) for k in indices)]
    usual = max(sum(total for total, _ in sizes) / found.size, _LEAST_USUAL_SIZE)
    pieces = (_judge_piece(expected.piece(k), np.asarray(found[k]), name, usual) for k in indices)
    judgement = sum(pieces, Judgement())
    if judgement.fault:  # A piece does not know its place.
        judgement = _judge_piece(expected, found, name, usual)
    return attrs.evolve(judgement, error=float(judgement.error / (max(x for _, x in sizes) or 1)))


def _sizes(expected: Bounded) -> Array:
    size = abs(expected.wide)
    return size if np.isfinite(size).all() else np.where(np.isfinite(size), size, 0)


def _judge_piece(expected: Bounded, found: Array, name: str, usual_size: float) -> Judgement:
    """Its `error` is absolute."""
    radius = expected.radii
    gap = distance(expected.wide, found)
    if expected.is_float:
        if np.isinf(found).any():  # The last rounding may overflow.
            largest = FLOAT_FORMATS[expected.type_name].largest
            gap = np.minimum(gap, distance(expected.wide, np.clip(found, -largest, largest)))
            gap = np.where(radius > 0, gap, distance(expected.wide, found))
        is_open = radius > _SAYS_LITTLE * np.maximum(_sizes(expected), usual_size)
    else:
        gap = np.maximum(gap, expected.value != found)  # As floats, large integers may be equal.
        is_open = radius >= 1 + expected.leeway
    is_wrong = gap > radius
    is_open &= ~is_wrong
    gap = np.where(is_open, 0, gap)
    strains = np.divide(gap, radius, out=np.zeros(gap.shape), where=~is_open & (radius > 0))
    wrong, open_ = int(np.count_nonzero(is_wrong)), int(np.count_nonzero(is_open))
    fault = None
    if wrong:
        worst = np.argmax(np.where(is_wrong, np.where(radius > 0, strains, np.inf), 0))
        text = _element_text(expected, found, np.unravel_index(worst, found.shape), name)
        extent = f"; {wrong:,} of {found.size:,} elements are wrong" * bool(found.ndim)
        fault = Fault("value", text + extent)
    return Judgement(
        found.size - wrong - open_, open_, wrong, fault, gap.max(), float(strains.max())
    )


def _element_text(expected: Bounded, found: Array, index: tuple[np.intp, ...], name: str) -> str:
    place = name + f"[{', '.join(map(str, index))}]" * bool(index)
    radius, value = expected.radii[index], expected.value[index].astype(expected.dtype)
    return f"{place} is {found[index]!s} instead of {value!s}" + f" ± {radius:.2g}" * bool(radius)
