"""Smaller and plainer tensors to try."""

from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np

from twinvm.fuzz.shrinking.subject import Subject
from twinvm.ir import nodes
from twinvm.ir.dtypes import Array, dtype_of, is_float
from twinvm.ir.nodes import Atom, Constant, Var
from twinvm.ir.types import TensorType, Type, map_dims
from twinvm.ir.values.data import Data, Value, parts, tensors


def constants_as_inputs(subject: Subject) -> Iterator[Subject]:
    for atom in subject.uses():
        if isinstance(atom, Constant) and atom.value.ndim:
            grown, param = subject.with_input(atom.value, atom.type)
            yield _swapping(grown, atom, param)


def fewer_inputs(subject: Subject) -> Iterator[Subject]:
    """An input replaced by nothing, by another of its type, or by a literal if it is a scalar."""
    params, uses = subject.main.params, subject.uses()
    for param in params:
        others = tuple(each for each in params if each is not param)
        rest = subject.with_main(attrs.evolve(subject.main, params=others))
        if not uses[param]:
            yield rest
            continue
        yield from (_swapping(rest, param, each) for each in others if each.type == param.type)
        if isinstance(value := subject.inputs[param.name], np.ndarray) and not value.ndim:
            yield _swapping(rest, param, Constant(value))


def _swapping(subject: Subject, old: Atom, new: Atom) -> Subject:
    return subject.map_atoms(lambda atom: new if atom is old else atom)


def static_sizes(subject: Subject) -> Iterator[Subject]:
    exact = {
        name: TensorType(value.shape, dtype_of(value))
        for name, value in subject.inputs.items()
        if isinstance(value, np.ndarray)
    }
    yield _retyped(subject, exact)
    yield from (_retyped(subject, {name: type_}) for name, type_ in exact.items())


def _retyped(subject: Subject, types: Mapping[str, Type]) -> Subject:
    new = {
        param: Var(param.name, types.get(param.name, param.type)) for param in subject.main.params
    }
    changed = subject.substituting(new)
    return changed.with_main(attrs.evolve(changed.main, params=tuple(new.values())))


def smaller_sizes(subject: Subject) -> Iterator[Subject]:
    """One size made smaller wherever it stands: in inputs, constants and attributes."""
    constants = [atom.value for atom in subject.uses() if isinstance(atom, Constant)]
    arrays = tensors(list(subject.inputs.values())) + constants
    for old in sorted({size for array in arrays for size in array.shape if size > 1}, reverse=True):
        for new in dict.fromkeys((1, 2, old // 2, old * 7 // 8)):
            if new < old:
                yield _resized(subject, old, new)


def _resized(subject: Subject, old: int, new: int) -> Subject:
    def size(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(size, value))
        return new if type(value) is int and value == old else value

    def sliced(array: Array) -> Array:
        return np.array(array[tuple(slice(new if n == old else None) for n in array.shape)])

    def resized(type_: Type) -> Type:
        return map_dims(type_, lambda dim: new if dim == old else dim)

    def change(value: nodes.Expr) -> nodes.Expr:
        if isinstance(value, nodes.OpCall):
            sizes = {k: v if "ax" in k else size(v) for k, v in value.attributes.items()}
            return attrs.evolve(value, attributes=sizes)
        if isinstance(value, nodes.Ascribe):
            return attrs.evolve(value, type=resized(value.type))
        return value

    changed = _retyped(subject, {p.name: resized(p.type) for p in subject.main.params})
    changed = changed.map_values(change)
    changed = changed.map_atoms(
        lambda a: Constant(sliced(a.value)) if isinstance(a, Constant) else a
    )
    inputs = {name: _map_tensors(value, sliced) for name, value in subject.inputs.items()}
    return attrs.evolve(changed, inputs=inputs)


def halved_axes(subject: Subject) -> Iterator[Subject]:
    """Either half of one axis, in every input that has that size there, counting from the end."""
    arrays = {name: v for name, v in subject.inputs.items() if isinstance(v, np.ndarray)}
    places = {(-k, a.shape[-k]) for a in arrays.values() for k in range(1, a.ndim + 1)}
    for axis, size in sorted(place for place in places if place[1] > 1):
        for half in np.array_split(np.arange(size), 2):
            cut = {
                name: np.take(array, half, axis)
                for name, array in arrays.items()
                if array.ndim >= -axis and array.shape[axis] == size
            }
            types = {name: TensorType(array.shape, dtype_of(array)) for name, array in cut.items()}
            yield attrs.evolve(_retyped(subject, types), inputs={**subject.inputs, **cut})


def plainer_inputs(subject: Subject) -> Iterator[Subject]:
    for name, value in subject.inputs.items():
        plainer = [_map_tensors(value, change) for change in _PLAINER]
        if isinstance(value, list):
            plainer += [value[:index] + value[index + 1 :] for index in range(len(value))]
        for each in plainer:
            yield attrs.evolve(subject, inputs={**subject.inputs, name: each})


def _ones_in_half(first: bool) -> Callable[[Array], Array]:
    def change(array: Array) -> Array:
        copy = array.copy()
        others = np.flatnonzero(array != 1)
        copy.flat[np.array_split(others, 2)[not first]] = 1
        return copy

    return change


def _rounded(array: Array) -> Array:
    return np.asarray(np.rint(array)) if is_float(array) else array


_PLAINER = (np.ones_like, _rounded, _ones_in_half(True), _ones_in_half(False))


def _map_tensors(value: Value, change: Callable[[Array], Array]) -> Value:
    inside = parts(value)
    if inside is None:
        return change(value)
    changed = [_map_tensors(part, change) for part in inside]
    return Data(value.constructor, *changed) if isinstance(value, Data) else type(value)(changed)
