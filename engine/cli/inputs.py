"""A function's arguments, as the command line gives them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, BoundsError, ParseError, ShapeError, suggest
from twinvm.base.source import NOWHERE
from twinvm.datafiles import ARRAY_SUFFIXES, read_data
from twinvm.fuzz.compare.inputs import OPEN_SIZE, Fill, InputRecipe
from twinvm.ir.types import AdtType, TensorType, Type, is_list, type_symbols
from twinvm.ir.values.data import Data
from twinvm.ir.values.reading import parse_value
from twinvm.ir.values.signature import Signature, bind_arguments


@attrs.frozen
class Inputs:
    files: Sequence[Path] = ()
    assignments: Sequence[str] = ()
    fill: Fill | None = None
    seed: int = 0
    sizes: Sequence[str] = ()

    def recipe(self, signature: Signature) -> InputRecipe:
        """What is given, and how to make up the rest. An assignment overrides a file.

        A model's weight that is not given has its stored value.
        """
        given = signature.stored()
        for path in self.files:
            given |= _by_name(read_data(path), signature, path)
        given |= dict(self._assigned(signature))
        types = signature.parameters
        given = {name: _rows(value, types.get(name)) for name, value in given.items()}
        sizes = dict(self._sizes(signature))
        return InputRecipe(signature, given, self.fill or "random", self.seed, sizes)

    def arguments(self, recipe: InputRecipe, default_fill: Fill | None = None) -> Sequence[object]:
        """One value for each parameter, of which none is made up unless there is a fill.

        They are checked here, so that a mistake need not wait for the compiler.
        """
        signature = recipe.signature
        if fill := self.fill or default_fill:
            return attrs.evolve(recipe, fill=fill).arguments()
        if recipe.given.keys() < signature.parameters.keys():
            missing = ", ".join(f"%{name}: {type_}" for name, type_ in recipe.missing.items())
            advice = "use `--input NAME=VALUE`, `--inputs FILE` or `--fill random`"
            raise ArgumentError(f"{signature.name} needs a value for {missing}", help=advice)
        return bind_arguments(signature, (), recipe.given).values

    def _assigned(self, signature: Signature) -> Iterator[tuple[str, object]]:
        for assignment in self.assignments:
            name, equals, text = (part.strip() for part in assignment.partition("="))
            if not equals:
                message = f"`--input` takes NAME=VALUE or NAME=@FILE, found `{assignment}`"
                raise ArgumentError(message, help=f"the signature is {signature}")
            name = name.removeprefix("%")
            if text.startswith("@"):
                data = read_data(Path(os.path.expanduser(text[1:])))
                yield name, _for_one(name, data, signature) if isinstance(data, dict) else data
                continue
            if Path(text[-20:]).suffix.lower() in (*ARRAY_SUFFIXES, ".json"):
                raise ArgumentError(f"`{text}` is no value", help=f"to read a file: {name}=@{text}")
            try:
                yield name, parse_value(text, f"--input {name}")
            except ParseError as error:
                raise ArgumentError(error.message, error.span, error.help) from None

    def _sizes(self, signature: Signature) -> Iterator[tuple[str, int]]:
        known = type_symbols(signature.type)
        for name, size in parse_sizes(self.sizes):
            if name not in known:
                advice = suggest(name, known) or f"the signature is {signature}"
                raise ArgumentError(f"{signature.name} has no dimension `{name}`", help=advice)
            yield name, size


@contextmanager
def naming_made_up_sizes(recipe: InputRecipe) -> Iterator[None]:
    """Nobody chose those sizes, so a failure that they may have caused says what they were."""
    try:
        yield
    except (ShapeError, BoundsError) as error:
        if sizes := ", ".join(f"{name}={OPEN_SIZE}" for name in recipe.open_symbols):
            remark = f"the inputs were made up with {sizes}: choose sizes with `--dim NAME=SIZE`"
            error.notes += ((remark, NOWHERE),)
        raise


def parse_sizes(assignments: Sequence[str]) -> Iterator[tuple[str, int]]:
    for assignment in assignments:
        name, _, size = assignment.partition("=")
        if not size.isdecimal() or len(size) > 18:
            raise ArgumentError(f"`--dim` takes NAME=SIZE, found `{assignment}`")
        yield name, int(size)


def _by_name(data: object, signature: Signature, path: Path) -> Mapping[str, object]:
    names = signature.names
    if isinstance(data, dict):
        # `numpy.savez` gives these names to arrays that were passed to it by position.
        unnamed = {f"arr_{index}": name for index, name in enumerate(names)}
        return {str(key if key in names else unnamed.get(key, key)): data[key] for key in data}
    if len(names) == 1:
        return {names[0]: data}
    if isinstance(data, list) and len(data) == len(names):
        return dict(zip(names, data, strict=True))
    message = f"{path} does not say which of the parameters of {signature} it is for"
    raise ArgumentError(message, help=f"use `--input NAME=@{path}`")


def _for_one(name: str, arrays: dict[str, object], signature: Signature) -> object:
    """A parameter's own entry in a file, or else all of them: by name only for a record."""
    type_, in_order = signature.parameters.get(name), list(arrays.values())
    if isinstance(type_, AdtType) and not is_list(type_):
        return arrays[name] if isinstance(arrays.get(name), dict | Data) else arrays
    if name in arrays:
        return arrays[name]
    return in_order[0] if isinstance(type_, TensorType) and len(in_order) == 1 else in_order


def _rows(value: object, type_: Type | None) -> object:
    """Array files hold no lists, so the rows of an array stand for one."""
    takes_rows = type_ is not None and is_list(type_)
    return list(value) if takes_rows and isinstance(value, np.ndarray) and value.ndim else value
