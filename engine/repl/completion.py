"""What Tab offers: commands, files, variables, functions, operators and their attributes."""

import re
from collections.abc import Iterator

from prompt_toolkit.completion import CompleteEvent, Completion, PathCompleter
from prompt_toolkit.document import Document

from twinvm.ir import dtypes
from twinvm.ir.ops.catalogue import known_operators
from twinvm.ir.text.namespace import QUALIFIER
from twinvm.ir.text.prelude import namespace_of
from twinvm.ir.text.spelling import with_sigil
from twinvm.repl import ENGINES
from twinvm.repl.shell import SETTINGS, Shell
from twinvm.tools.highlighting import KEYWORDS
from twinvm.tools.manual import DERIVATIVE_FORMS, attribute_choices
from twinvm.tools.stages import STAGES

_WORD = re.compile(r"[%@]?[\w.]*\Z")
_BRACKET = re.compile(r"([\w.]*)\(|\)")
_IN_STRING = re.compile(r'(\w+)\s*=\s*"\w*\Z')
_LOOKBACK = 2000


def completions(shell: Shell, text: str) -> Iterator[Completion]:
    """The ways to go on from `text`, which ends at the cursor."""
    text = text[-_LOOKBACK:]
    if path := re.fullmatch(r":(?:load|save)\s+(.*)", text):
        yield from PathCompleter(expanduser=True).get_completions(
            Document(path[1]), CompleteEvent()
        )
        return
    word = _WORD.findall(text)[0]
    for candidate, about in _candidates(shell, text[: len(text) - len(word)], word).items():
        if candidate.startswith(word) and QUALIFIER not in candidate:
            yield Completion(candidate, -len(word), display_meta=about)


def _candidates(shell: Shell, before: str, word: str) -> dict[str, str]:
    match before.split():
        case [":"]:
            return {name: does for name, (_, does) in shell.commands().items()}
        case [":engine"]:
            return dict.fromkeys(ENGINES, "")
        case [":set"]:
            return dict.fromkeys(SETTINGS, "")
        case [":show"]:
            return dict.fromkeys(STAGES, "")
    namespace, operators = namespace_of(shell.defined), known_operators()
    if word.startswith("%"):
        names = [*(with_sigil("%", name) for name in shell), *re.findall(r"%\w+", before)]
        return dict.fromkeys(names, "")
    if word.startswith("@"):
        return {with_sigil("@", name): "" for name in sorted(namespace.functions)}
    called = operators.get(_innermost_call(before))
    attributes = called.attributes if called else {}
    if (assigned := _IN_STRING.search(before)) and assigned[1] in attributes:
        choices = attribute_choices(attributes[assigned[1]].annotation)
        return dict.fromkeys(map(str, choices or dtypes.ALL * ("dtype" in assigned[1])), "")
    own = {f"{name}=": "attribute" for name in attributes}
    if own and not word:
        return own
    return {
        **own,
        **dict.fromkeys((*KEYWORDS, *DERIVATIVE_FORMS), "keyword"),
        **dict.fromkeys(sorted(operators), "operator"),
        **dict.fromkeys(namespace.constructors, "constructor"),
        **dict.fromkeys(("Tensor", *dtypes.ALL, *namespace.types), "type"),
    }


def _innermost_call(text: str) -> str:
    unclosed: list[str] = []
    for bracket in _BRACKET.finditer(text):
        unclosed = unclosed[:-1] if bracket[0] == ")" else [*unclosed, bracket[1]]
    return unclosed[-1] if unclosed else ""
