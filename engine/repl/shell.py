"""A session that prints, and that takes `:commands` beside program text."""

import inspect
import os
import re
import time
import timeit
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from twinvm.base.diagnostics import printable
from twinvm.base.errors import ArgumentError, Error, out_of_memory, suggest
from twinvm.base.files import TEXT_SUFFIXES, as_path, is_same_file, read_text
from twinvm.base.nesting import room_to_nest
from twinvm.checking import check
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.ir import dtypes
from twinvm.ir.inference.templates import is_generic
from twinvm.ir.module import Module
from twinvm.ir.nodes import Function
from twinvm.ir.ops.catalogue import known_operators
from twinvm.ir.ops.printing import silenced
from twinvm.ir.target import Target, as_target
from twinvm.ir.text.entries import is_incomplete
from twinvm.ir.text.prelude import namespace_of, prelude_function
from twinvm.ir.text.printer import print_module
from twinvm.ir.text.scanner import STRING, Scanner
from twinvm.ir.values.limits import Limits
from twinvm.repl.session import ENTRY, LAST, Prepared, Reply, Session, headings
from twinvm.tools import manual, plotting, stages, tracing
from twinvm.tools.display import duration, summarise
from twinvm.tools.highlighting import KEYWORDS
from twinvm.tools.terminal import OutputError, echo, progress, show_code, show_drawing, show_error
from twinvm.vm.options import VmOptions

SETTINGS = (*attrs.fields_dict(Limits), "target")

_PICTURE = re.compile(r"""("[^"]*\.png"|'[^']*\.png'|[^\s%@]\S*\.png)(?:\s+|\Z)""", re.IGNORECASE)
_LISTED = 12  # The most definitions that `:load` lists.
_TIMED_SECONDS = 0.3
_TAKE_EXPRESSIONS = (":type", ":show", ":check", ":time", ":trace", ":plot")
_BARE_COMMANDS = {"exit": ":quit", "quit": ":quit", "help": ":help"}
_BRACKET_OR_COMMENT = re.compile(rf"{STRING}|//.*|/\*|\*/|[][(){{}}]")


class Shell(Session):
    """Each `do_` method is a command. Its docstring gives its argument, and then its help."""

    def __init__(
        self,
        engine: str = "auto",
        *,
        limits: Limits | None = None,
        target: str | Target = "host",
        loading: LoadOptions | None = None,
    ) -> None:
        super().__init__(engine, limits=limits, target=target)
        self.has_quit = False
        self._loading = loading or LoadOptions()

    def reset(self) -> None:
        super().reset()
        self._loaded: dict[Path, None] = {}
        self._last_expression = ""

    @classmethod
    def commands(cls) -> dict[str, tuple[str, str]]:
        """What each command takes and does, by name."""
        docs = {name[3:]: inspect.getdoc(do) for name, do in vars(cls).items() if name[:3] == "do_"}
        parts = {name: (doc or "").rpartition(": ") for name, doc in docs.items()}
        return {name: (takes, does) for name, (takes, _, does) in parts.items()}

    @room_to_nest()
    def execute(self, text: str) -> bool:
        """Run an entry or a command and print what comes of it. Says whether it went well."""
        text = _BARE_COMMANDS.get(text.strip().removesuffix("()"), text)
        try:
            if not text.lstrip().startswith(":"):
                return self._evaluate(text)
            name, argument = [*text.strip()[1:].split(maxsplit=1), "", ""][:2]
            return getattr(self, f"do_{self._command(name)}")(argument) is not False
        except Error as error:
            show_error(error)
        except MemoryError as error:
            show_error(out_of_memory(error, "finish the entry"))
        except OutputError:
            raise
        except Exception:  # A plugin's fault, or ours, must not cost the session.
            echo(traceback.format_exc().rstrip(), err=True)
        return False

    def _evaluate(self, text: str) -> bool:
        with progress("running"):
            reply = self.run(text)
        if reply.type is not None:
            self._last_expression = text
        if shown := str(reply):
            show_code(shown)
        return True

    def _command(self, start: str) -> str:
        """The first command that begins like this, so that `:t` is `:type`."""
        for name in self.commands():
            if start and name.startswith(start):
                return name
        advice = suggest(f":{start}", (f":{name}" for name in self.commands()))
        raise ArgumentError(f"there is no command `:{start}`", help=advice or "`:help` lists them")

    def _expression(self, text: str) -> Prepared:
        return self._prepare_expression(text or self._last_expression)

    def do_type(self, text: str) -> None:
        """EXPR: show the type of an expression without running it"""
        if function := self._global(text):
            show_code(manual.function_heading(text[1:], function))
        else:
            show_code(printable(str(self._expression(text).types[-1])))

    def do_load(self, text: str) -> None:
        """FILE: add the definitions in a program or model, or the arrays in a file"""
        path = _path(text, "load")
        self._loaded[path] = None
        with progress(f"loading {path}"):
            reply = self.load(path, **self._loading.applying_to(Origin.of(path)))
        lines = [*reply.notes, *self._variable_lines(reply.bound)]
        more = [f"// and {len(lines) - _LISTED:,} more"] * (len(lines) > _LISTED)
        show_code("\n".join([*lines[:_LISTED], *more]) or "// nothing is defined in it")

    def do_reload(self, text: str) -> None:
        """load the same files again"""
        if not (paths := [path for path in self._loaded if path.exists()]):
            raise ArgumentError("no file has been loaded", help="use `:load FILE`")
        for path in paths:
            self.do_load(str(path))

    def do_reset(self, text: str) -> None:
        """forget every definition, variable and loaded file"""
        self.reset()

    def do_show(self, text: str) -> None:
        """STAGE [EXPR]: show an expression as typed, optimized, bytecode, kernels, llvm or asm"""
        stage, expression = [*text.split(maxsplit=1), "", ""][:2]
        if stage not in stages.STAGES:
            raise ArgumentError(f"`:show` needs a stage, one of: {', '.join(stages.STAGES)}")
        expression = expression or self._last_expression
        if function := self._global(expression):
            if function.type_params or is_generic(function):
                advice = f"show a call of it, or read it with `:doc {expression}`"
                raise ArgumentError(f"{expression} is generic", help=advice)
            module = self._state[0].program(self._resolved(expression), function)
        else:
            module = self._expression(expression).module if expression else self.module
        with progress("compiling"):
            shown = stages.stage_text(module, stage, VmOptions(target=self.target))
        show_code(shown, stages.STAGES[stage])

    def do_save(self, text: str) -> None:
        """FILE: write the definitions and variables as a program that `:load` restores"""
        path = _path(text, "save")
        is_loaded = any(is_same_file(path, each) for each in self._loaded)
        if is_loaded and path.suffix.lower() in TEXT_SUFFIXES and _has_comments(path):
            message = f"saving over {path} would lose the comments in it"
            raise ArgumentError(message, help="save under another name")
        left_out = self.save(path)
        without = f", without {', '.join(f'%{name}' for name in left_out)}" * bool(left_out)
        echo(printable(f"saved {path}{without}"))

    def do_env(self, text: str) -> None:
        """list the types, functions and variables"""
        module = self.defined
        lines = [*headings(module, module.types, module.definitions), *self._variable_lines(self)]
        show_code("\n".join(lines) or "// nothing is defined yet")

    def do_engine(self, text: str) -> None:
        """[NAME]: show the engine, or choose auto, interp, vm or step"""
        self.engine = text or self.engine
        echo(f"engine: {self.engine}")

    def do_set(self, text: str) -> None:
        """[NAME VALUE]: show the limits and the target, or set one"""
        if text:
            self._set(*[*text.replace("=", " ").split(maxsplit=1), "", ""][:2])
        for name, value in {**attrs.asdict(self.limits), "target": self.target.name}.items():
            echo(f"{name} {'none' if value is None else value}")

    def _set(self, name: str, value: str) -> None:
        if name not in SETTINGS or not value:
            message = f"`:set` needs one of {', '.join(SETTINGS)}, and then a value"
            raise ArgumentError(message, help="as in `:set timeout 5`, or `:set timeout none`")
        if name == "target":
            self.target = as_target(value)
            return
        limit: Any = None if value.lower() == "none" else value
        with suppress(TypeError, ValueError):  # `Limits` says what is wrong with other text.
            limit = float(limit)
        self.limits = attrs.evolve(self.limits, **{name: limit})

    def do_plot(self, text: str) -> None:
        """[FILE.png] [EXPR]: draw a vector or an image, here or in a file"""
        picture = _PICTURE.match(text)
        if expression := text[picture.end() if picture else 0 :]:
            with progress("running"):
                value = self._job(self._expression(expression)).run(self.engine)[0][-1]
        elif self._last:
            value = self._last[LAST].value
        else:
            raise ArgumentError("there is nothing to plot yet", help="write `:plot EXPR`")
        array = plotting.plotted(value)
        if picture:
            plotting.write_png(array, path := _path(picture[1], "plot"))
            echo(printable(f"saved {path}"))
        else:
            show_drawing(partial(plotting.drawing, array))

    def do_check(self, text: str) -> bool:
        """[EXPR]: run an expression on every engine and compare the bits"""
        prepared = self._expression(text)
        with progress("running every engine"):
            report = check(
                prepared.module,
                prepared.args,
                function=ENTRY,
                target=self.target,
                limits=self.limits,
            )
        echo(report)
        return report.ok

    def do_time(self, text: str) -> None:
        """[EXPR]: time an expression on the current engine"""
        job = self._job(self._expression(text))
        with progress("timing"), silenced():
            engine = job.run("auto")[1] if self.engine == "auto" else self.engine
            start = time.perf_counter()
            run = partial(job.prepare(engine), *job.args)
            ready, times = time.perf_counter(), [timeit.timeit(run, number=1)]
            while time.perf_counter() - ready < _TIMED_SECONDS:
                times.append(timeit.timeit(run, number=1))
        compiling = f", after {duration(ready - start)} to compile" * (engine != "interp")
        echo(f"{duration(min(times))} on {engine}, best of {len(times):,}{compiling}")

    def do_trace(self, text: str) -> None:
        """[EXPR]: show each operator, or on the VM each instruction, as it runs"""
        prepared = self._expression(text)
        if self.engine in ("auto", "interp"):
            traced = tracing.traced_operators(prepared.module, self.limits, echo)
        else:
            options = VmOptions(target=self.target)
            traced = tracing.traced_instructions(prepared.module, self.limits, echo, options)
        results = traced[ENTRY](*prepared.args)
        show_code(str(Reply(results[-1], prepared.types[-1])))

    def do_doc(self, text: str) -> None:
        """NAME: describe an operator, or show a @function or a type"""
        operators, namespace = known_operators(), namespace_of(self.defined)
        if text in operators:
            show_code(manual.operator_heading(operators[text]))
            echo(f"\n{manual.operator_description(operators[text])}")
        elif text in manual.DERIVATIVE_FORMS:
            show_code(manual.derivative_heading(text))
            echo(f"\n{inspect.getdoc(manual.DERIVATIVE_FORMS[text])}")
        elif function := self._global(name := "@" + text.removeprefix("@")):
            module = Module({self._resolved(name): function}, {})
            show_code(print_module(module, metadata=False, prelude=True).partition("\n")[2])
        elif text in namespace.types or text in namespace.constructors:
            found = (
                namespace.types.get(text) or self.defined.types[namespace.constructors[text].adt]
            )
            show_code(manual.type_heading(found))
        elif text in (*KEYWORDS, "range", "tensor", "Tensor", *dtypes.ALL):
            message = f"`{text}` is part of the language itself"
            raise ArgumentError(message, help="docs/language.md describes it")
        else:
            functions = (f"@{name}" for name in namespace.functions)
            known = [*operators, *manual.DERIVATIVE_FORMS, *namespace.types, *functions]
            advice = suggest(text, known) or "Tab completes the names"
            raise ArgumentError(f"there is no operator, function or type `{text}`", help=advice)

    def do_help(self, text: str) -> None:
        """show this"""
        echo("Enter an expression, a `let`, a `def` or a `type`, or one of these commands.")
        echo("Where EXPR is left out, it is the last one entered. `%_` is the last value.\n")
        for name, (takes, does) in self.commands().items():
            echo(f"  {f':{name} {takes}':26}{does}")

    def do_quit(self, text: str) -> None:
        """leave, as Ctrl-D does"""
        self.has_quit = True

    def _resolved(self, text: str) -> str:
        known = namespace_of(self.defined).functions
        return known.get(text[1:], "") if text.startswith("@") else ""

    def _global(self, text: str) -> Function | None:
        """The function that `text` names, if it is just a name."""
        name = self._resolved(text)
        return self.defined.definitions.get(name) or (prelude_function(name) if name else None)

    def _variable_lines(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            variable = self._state[1][name]
            yield printable(f"%{name}: {variable.type} = ") + summarise(variable.value)


def _path(text: str, command: str) -> Path:
    if not text:
        raise ArgumentError(f"`:{command}` needs the name of a file")
    return as_path(os.path.expanduser(text.strip("\"'")))


def _has_comments(path: Path) -> bool:
    scanner = Scanner(read_text(path), str(path))
    return not scanner.source.text.startswith(scanner.code)


def needs_more(text: str) -> bool:
    """Whether an entry, or a command's expression, goes on in the next line."""
    name, argument = [*text.split(maxsplit=1), "", ""][:2]
    if not name.startswith(":"):
        return is_incomplete(text)
    return any(each.startswith(name) for each in _TAKE_EXPRESSIONS) and is_incomplete(argument)


def entries(lines: Iterable[str]) -> Iterator[str]:
    """Group piped lines into entries."""
    pending: list[str] = []
    brackets = comments = 0
    for line in lines:
        pending.append(line)
        for mark in _BRACKET_OR_COMMENT.findall(line):
            comments += (mark == "/*") - (mark == "*/" or (comments > 0 and mark.endswith("*/")))
            brackets += 0 if comments else (mark in "([{") - (mark in ")]}")
        # Not reading the whole again at each line keeps a long entry's cost linear.
        if (len(pending) > 1 and brackets > 0) or needs_more("".join(pending)):
            continue
        yield "".join(pending)
        pending, brackets, comments = [], 0, 0
    if pending:
        yield "".join(pending)
