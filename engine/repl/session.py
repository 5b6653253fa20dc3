"""The incremental evaluator behind the REPL and the notebook magic, for any tool to embed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from twinvm.api import module_of
from twinvm.base.diagnostics import printable
from twinvm.base.errors import ArgumentError, memory_to, suggest
from twinvm.base.files import TEXT_SUFFIXES, as_path, check_suffix, read_text, writing
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.datafiles import ARRAY_SUFFIXES, read_data
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.ir.module import Module
from twinvm.ir.syntax.derivatives import UnseenFunction
from twinvm.ir.target import Target, as_target
from twinvm.ir.text.entries import Entry, parse_entry, refuse_floor_division
from twinvm.ir.text.imports import Imports
from twinvm.ir.text.printer import print_module
from twinvm.ir.types import PRELUDE, UNIT, TupleType, Type
from twinvm.ir.values.data import Value
from twinvm.ir.values.limits import Limits
from twinvm.loading import load, open_import
from twinvm.repl import ENGINES
from twinvm.repl.definitions import Definitions
from twinvm.repl.engines import Job
from twinvm.repl.origins import with_code, with_origins
from twinvm.repl.variables import SAVED_NAMES, Variable, as_function
from twinvm.tools.display import show_value
from twinvm.tools.manual import function_heading, type_heading

ENTRY = "<entry>"
LAST = "_"
"""The name of the last value, unless a variable has it."""


@attrs.frozen(repr=False)
class Reply:
    """What came of an entry. It prints as the REPL would."""

    value: Value = None
    type: Type | None = None
    """The type of the entry's last expression. Without one, this and `value` are `None`."""
    bound: Mapping[str, Variable] = attrs.field(factory=dict)
    """The `value` and `type` of each variable that it set, by name."""
    notes: tuple[str, ...] = ()
    """A line for each definition."""

    def __repr__(self) -> str:
        lines = [*self.notes, *(_binding_text(name, each) for name, each in self.bound.items())]
        if self.type is not None:
            shown, type_ = show_value(self.value), printable(str(self.type))
            lines.append(f"{shown}\n: {type_}" if "\n" in shown else f"{shown} : {type_}")
        return "\n".join(lines)


def _binding_text(name: str, variable: Variable) -> str:
    shown = show_value(variable.value)
    return printable(f"%{name}: {variable.type} =") + ("\n" if "\n" in shown else " ") + shown


@attrs.frozen
class Prepared:
    """An entry that has been checked. `ENTRY` of `module`, given `args`, runs its statements."""

    entry: Entry
    definitions: Definitions
    variables: Mapping[str, Variable]
    module: Module
    args: Sequence[Value]

    @property
    def types(self) -> tuple[Type, ...]:
        """The types of the variables that it binds, and then of its expression."""
        result = self.module.functions[ENTRY].result_type if self.entry.statements else UNIT
        assert isinstance(result, TupleType)
        return result.fields


class Session:
    """Takes definitions, bindings and expressions one entry at a time, and remembers them.

    An entry that fails or is interrupted changes nothing, and no binding is evaluated twice.
    `session[name]` reads or sets a variable.
    """

    def __init__(
        self, engine: str = "auto", *, limits: Limits | None = None, target: str | Target = "host"
    ) -> None:
        self.engine = engine
        self.limits = limits or Limits()
        self.target = as_target(target)
        self._entries = 0
        self.reset()

    def reset(self) -> None:
        """Forget every definition and variable. The engine, limits and target stay."""
        self._state: tuple[Definitions, Mapping[str, Variable]] = (Definitions(), {})
        self._last: dict[str, Variable] = {}

    @property
    def engine(self) -> str:
        """Where entries run: "interp", "vm", "step", or "auto" to move long ones to the VM."""
        return self._engine

    @engine.setter
    def engine(self, name: str) -> None:
        if name not in ENGINES:
            advice = f"there are: {', '.join(ENGINES)}"
            raise ArgumentError(f"there is no engine `{name}`", help=advice)
        self._engine = name

    @property
    def module(self) -> Module:
        """The definitions so far, checked."""
        return self._state[0].runnable

    @property
    def defined(self) -> Module:
        """The same, with their derivatives still to be taken."""
        return self._state[0].module

    @memory_to("run the entry")
    def run(self, text: str, name: str | None = None) -> Reply:
        """Evaluate an entry. Errors call it `name`."""
        return self._complete(self._prepare(text, name))

    @memory_to("check the entry")
    def type_of(self, text: str) -> Type:
        """The type of an expression, which is not run."""
        return self._prepare_expression(text).types[-1]

    @memory_to("copy the value")
    @room_to_nest()
    def bind(self, name: str, value: object, type: str | None = None) -> None:
        """Set a variable to a copy of `value`. Without a `type`, the value must show its own."""
        definitions, variables = self._state
        if not isinstance(name, str) or not (name := name.removeprefix("%")):
            raise ArgumentError(f"expected the name of a variable, found {name!r}")
        declared = None
        if type is not None:
            holder = self._parse(f"def @f(%x: {type}) {{ %x }}", "<type>")
            declared = holder.functions["f"].params[0].type
        variable = Variable.of(name, value, declared, self.defined)
        self._state = definitions, {**variables, name: variable}

    def __setitem__(self, name: str, value: object) -> None:
        self.bind(name, value)

    def __getitem__(self, name: str) -> Value:
        if (name := str(name).removeprefix("%")) not in self._in_scope():
            raise ArgumentError(f"there is no variable %{name}", help=suggest(name, self))
        return self._in_scope()[name].value

    def __iter__(self) -> Iterator[str]:
        """The names of the variables."""
        return iter(self._state[1])

    @memory_to("load the file")
    @room_to_nest()
    @ieee_environment()
    def load(self, path: str | os.PathLike[str], **options: Any) -> Reply:
        """Add the definitions in a program or model, or the variables in a session or data file.

        A model takes the options of `tw.load`, and its chosen weights become variables.
        """
        path = as_path(path)
        LoadOptions(**options).require_to_apply(Origin.of(path))
        if path.suffix.lower() in ARRAY_SUFFIXES:
            data = read_data(path)
            return Reply(bound=self._bind(data if isinstance(data, dict) else {path.stem: data}))
        weights: Mapping[str, object] = {}
        if path.suffix.lower() in TEXT_SUFFIXES:
            entry = self._parse(read_text(path), str(path), path)
        else:
            loaded = module_of(load(path, **options))
            weights = loaded.weights
            entry = Entry(
                {**loaded.generics, **loaded.functions}, loaded.types, None, (), has_value=False
            )
        for name, function in entry.functions.items():
            if SAVED_NAMES in function.attributes and not (entry.statements or function.params):
                functions = {key: each for key, each in entry.functions.items() if key != name}
                names = tuple(function.attributes[SAVED_NAMES])
                entry = Entry(functions, entry.types, function, names, has_value=False)
        reply = self._complete(self._check(entry))
        return attrs.evolve(reply, bound={**reply.bound, **self._bind(weights)})

    @memory_to("save the session")
    @room_to_nest()
    @ieee_environment()
    def save(self, path: str | os.PathLike[str]) -> list[str]:
        """Write the session as a program, and name the variables left out, such as closures."""
        path, module, left_out = as_path(path), self._state[0].to_save, list[str]()
        check_suffix(path, "a session", *TEXT_SUFFIXES)
        if variables := self._state[1]:
            function, left_out = as_function(variables, module)
            name = "main"
            while name in module.definitions:
                name = "variables" if name == "main" else name + "_"
            module = attrs.evolve(module, functions={**module.functions, name: function})
        with writing(path) as file:
            file.write(print_module(module).encode())
        return left_out

    def _bind(self, arrays: Mapping[str, object]) -> dict[str, Variable]:
        bound = {name: Variable.of(name, each, None, self.defined) for name, each in arrays.items()}
        self._state = self._state[0], {**self._state[1], **bound}
        return bound

    def _in_scope(self) -> Mapping[str, Variable]:
        return {**self._last, **self._state[1]}

    def _types(self) -> dict[str, Type]:
        return {name: variable.type for name, variable in self._in_scope().items()}

    @room_to_nest()
    @ieee_environment()
    def _prepare(self, text: str, name: str | None = None) -> Prepared:
        if not isinstance(text, str):
            raise ArgumentError(f"an entry must be a string, found {text!r}")
        self._entries += 1
        name = name or f"<entry {self._entries}>"
        refuse_floor_division(text, name)
        return self._check(self._parse(text, name))

    def _parse(self, text: str, name: str, file: Path | None = None) -> Entry:
        aliases, imports = self._state[0].aliases, Imports(open_import, file)
        return parse_entry(text, name, self.defined, self._types(), aliases, imports)

    def _job(self, prepared: Prepared) -> Job:
        return Job(prepared.module, ENTRY, prepared.args, self.limits, as_target(self.target))

    def _prepare_expression(self, text: str) -> Prepared:
        prepared = self._prepare(text)
        if not prepared.entry.has_value:
            raise ArgumentError("expected an expression")
        return prepared

    def _check(self, entry: Entry) -> Prepared:
        definitions, variables = self._state
        if entry.functions or entry.types:
            definitions = definitions.extended(entry.functions, entry.types)
        if entry.aliases is not None:
            definitions = attrs.evolve(definitions, aliases=entry.aliases)
        if entry.statements is None:
            return Prepared(entry, definitions, variables, definitions.module, ())
        in_scope = self._in_scope()
        args = [in_scope[param.name] for param in entry.statements.params]
        try:
            module = definitions.program(ENTRY, entry.statements)
        except UnseenFunction:
            statements, args = with_code(entry.statements, args, definitions)
            module = definitions.program(ENTRY, statements)
        return Prepared(entry, definitions, variables, module, [arg.value for arg in args])

    def _complete(self, prepared: Prepared) -> Reply:
        entry, results = prepared.entry, ()
        if entry.statements:
            results, _ = self._job(prepared).run(self._engine)
        made = list(map(Variable, results, prepared.types))
        if entry.statements:
            args = [self._in_scope()[param.name] for param in entry.statements.params]
            made = with_origins(entry.statements, args, made, prepared.definitions)
        bound = dict(zip(entry.names, made, strict=False))
        self._state = prepared.definitions, {**prepared.variables, **bound}
        notes = tuple(headings(self.defined, entry.types, entry.functions))
        if entry.has_value:
            if made[-1].type != UNIT:
                self._last = {LAST: made[-1]}
            return Reply(made[-1].value, made[-1].type, bound, notes)
        return Reply(bound=bound, notes=notes)


def headings(
    module: Module, types: Mapping[str, object], functions: Mapping[str, object]
) -> Iterator[str]:
    """A line for each of the named definitions that is not the prelude's."""
    for name in types:
        if not name.startswith(PRELUDE):
            yield type_heading(module.types[name])
    definitions = module.definitions
    for name in functions:
        if name in definitions and not name.startswith(PRELUDE):
            yield function_heading(name, definitions[name])
