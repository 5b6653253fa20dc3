"""Where a piece of a program came from."""

import attrs


@attrs.frozen
class Source:
    """A file, model or REPL entry. `text` is empty where there is none to quote."""

    name: str
    text: str = attrs.field(default="", eq=False, repr=False)


@attrs.frozen
class Span:
    """A run of characters on one line (both count from 1), or a model's node, by `label`."""

    source: Source
    line: int = 0
    column: int = 0
    length: int = 1
    label: str = ""
    form: str = ""
    """The syntax, such as `&&`, or the model's operator that the node here was made for.

    Errors speak of that instead.
    """
    failure: str = attrs.field(default="", eq=False)
    """What to say when no clause fits a `match?` here that the user did not write."""

    def of_form(self, form: str) -> "Span":
        return attrs.evolve(self, form=form)

    def failing_with(self, message: str) -> "Span":
        return attrs.evolve(self, failure=message)

    def __str__(self) -> str:
        position = "".join(f":{number}" for number in (self.line, self.column) if number)
        return self.source.name + position + (f", node {self.label!r}" if self.label else "")


NOWHERE = Span(Source("<unknown>"))
