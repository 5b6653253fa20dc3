"""What a comparison of engines found."""

from collections.abc import Mapping

import attrs

from twinvm.base.errors import Error, RunError
from twinvm.fuzz.compare.bits import Difference
from twinvm.fuzz.compare.coverage import Coverage
from twinvm.fuzz.compare.engines import INTERPRETER, Outcome
from twinvm.fuzz.compare.locating import Culprit
from twinvm.ir.values.data import Value
from twinvm.ir.values.digests import digest


@attrs.frozen(repr=False)
class Report:
    """The verdict of `tw.check`. It is true when `ok`, and prints as an explanation."""

    inputs: Mapping[str, object]
    outcomes: Mapping[str, Outcome]
    """Each engine's `value` or `error`, by name."""
    differences: Mapping[str, Difference]
    """How each engine that disagrees with the interpreter does so."""
    culprit: Culprit | None = None
    notes: tuple[str, ...] = ()
    doubt: str | None = None
    """Why the engines' agreeing shows nothing, if it does not."""
    coverage: Coverage | None = None
    """What a sampled check compared."""

    @property
    def ok(self) -> bool:
        """Whether every engine gave the same bits, or failed in the same way at the same place."""
        return not self.differences and not self.inconclusive

    @property
    def inconclusive(self) -> bool:
        """Whether no engine disagreed, but one reached a limit or there was nothing to compare."""
        return not self.differences and self.doubt is not None

    @property
    def result(self) -> Value:
        """The interpreter's result, or `None` if it failed."""
        return self.outcomes[INTERPRETER.name].value

    @property
    def error(self) -> Error | None:
        """The interpreter's error, if it failed."""
        return self.outcomes[INTERPRETER.name].error

    def as_json(self) -> dict[str, object]:
        return {
            "ok": self.ok,
            "inconclusive": self.doubt if self.inconclusive else None,
            "engines": {name: self._finding(name) for name in (*self.outcomes, *self.differences)},
            "culprit": self.culprit and str(self.culprit),
            "notes": list(self.notes),
            "coverage": self.coverage
            and {"share": self.coverage.share, **attrs.asdict(self.coverage)},
        }

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        names = dict.fromkeys([*self.outcomes, *self.differences])
        width = max(map(len, names))
        rows = [f"  {name:{width}}  {self._finding(name)}" for name in names]
        details = self.culprit or (self.error if self._all_fail_alike else None)
        lines = [self._verdict(), *rows, self.coverage if self.ok else None, *self.notes, details]
        return "\n".join(str(line) for line in lines if line)

    @property
    def _all_fail_alike(self) -> bool:
        errors = (outcome.error for outcome in self.outcomes.values())
        return not self.differences and all(isinstance(each, RunError) for each in errors)

    def _verdict(self) -> str:
        if self.differences:
            return "mismatch: the engines disagree"
        if self.inconclusive:
            return f"inconclusive: {self.doubt}"
        agreement = "fail in the same way" if self.error else "agree"
        if self.coverage:
            return f"ok: the engines {agreement}, as far as they were compared"
        return f"ok: all {len(self.outcomes)} engines {agreement}"

    def _finding(self, name: str) -> str:
        if name in self.differences:
            return str(self.differences[name])
        outcome = self.outcomes[name]
        if outcome.error:
            name = type(outcome.error).__name__
            return name if self._all_fail_alike else f"{name}: {outcome.error.message}"
        return f"digest {digest(outcome.value)[:16]}"
