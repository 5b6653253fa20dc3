"""A whole program: its data types and global functions."""

from collections.abc import Mapping

import attrs

from twinvm.base.errors import memory_to
from twinvm.base.source import Span
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import DataType, Function
from twinvm.ir.text.imports import Imports
from twinvm.ir.text.parser import parse_definitions
from twinvm.ir.text.prelude import prelude_function, prelude_names, prelude_types
from twinvm.ir.text.printer import print_module
from twinvm.ir.types import PRELUDE
from twinvm.ir.walk import globals_mentioned

OUTPUT_NAMES = "output_tensor_names"
"""The attribute of `@main` in which importers, Relay's included, name its results."""
INITIAL_STATE = "initial_state"
"""The function that gives the first state of a model that was loaded with `state="carry"`."""
CLASS_LABELS = "class_labels"
"""The attribute of `@main` that has the strings for which a classifier's results stand."""
LEFT_OUT = "left_out"
"""The attribute of `@main` that says, after each one's name, why a function was not imported."""
INSTANCE_OF = "instance_of"
"""The attribute that marks a generic function's copy for particular types, and names it."""


@attrs.frozen(eq=False, repr=False)
class Module:
    """Functions and data types by name. A checked module holds the prelude's that it uses too."""

    functions: Mapping[str, Function]
    types: Mapping[str, DataType] = attrs.field(factory=dict)
    generics: Mapping[str, Function] = attrs.field(factory=dict)
    """The functions that only their callers can type, as written. Engines run their instances.

    One that all its calls give the same type is also among `functions`, at that type.
    """
    weights: Mapping[str, Array] = attrs.field(factory=dict)
    """What a model's file stores for the parameters of `@main` that `weights=` chose, in order."""

    @property
    def definitions(self) -> Mapping[str, Function]:
        """The functions that the program defines or takes from the prelude, generic or not."""
        own = {name: f for name, f in self.functions.items() if INSTANCE_OF not in f.attributes}
        return {**own, **{name: f for name, f in self.generics.items() if name not in own}}

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the results of `@main`, if it came from a model file."""
        return self._names(OUTPUT_NAMES)

    @property
    def class_labels(self) -> tuple[str, ...]:
        """The labels of a model file that are strings. `@main` gives positions among these."""
        return self._names(CLASS_LABELS)

    def _names(self, attribute: str) -> tuple[str, ...]:
        main = self.functions.get("main")
        names = main.attributes.get(attribute) if main else None
        return tuple(map(str, names)) if isinstance(names, list | tuple) else ()

    def failure(self, name: str) -> str:
        """What a function of the prelude says when it fails. Nothing, for any other."""
        attributes = self.functions[name].attributes if name.startswith(PRELUDE) else {}
        return str(attributes.get("fails", ""))

    def blame(self, name: str, mention: Span) -> Span | None:
        """The span for a copy of such a function, which then fails as it would at `mention`."""
        return mention.failing_with(message) if (message := self.failure(name)) else None

    def __str__(self) -> str:
        return print_module(self)

    def __repr__(self) -> str:
        own = [f"@{name}" for name in self.definitions if not name.startswith(PRELUDE)]
        return f"<twinvm Module of {', '.join(own)}>"


@memory_to("parse the program")
def parse_module(text: str, name: str = "<string>", imports: Imports | None = None) -> Module:
    """The unchecked definitions in `text`, with the parts of the prelude that they use."""
    return with_prelude(Module(*parse_definitions(text, name, imports)))


def importable(module: Module) -> str | Module:
    """What `import` takes. Only reading its text can give other names to data types."""
    is_plain = all(name.startswith(PRELUDE) for name in module.types) and not module.generics
    return module if is_plain else str(module)


def with_prelude(module: Module) -> Module:
    """`module` with the prelude's types, and those of its functions that it needs and lacks."""
    functions = dict(module.functions)
    pending = list(functions.values())
    while pending:
        for name in globals_mentioned(pending.pop()):
            if name not in functions and name in prelude_names():
                functions[name] = prelude_function(name)
                pending.append(functions[name])
    return Module(functions, {**prelude_types(), **module.types})
