"""Runs a program again in a fork of this process, where the runtime's threads are gone."""

from collections.abc import Mapping
from contextlib import closing

from twinvm.fuzz.compare.engines import Outcome
from twinvm.fuzz.sandbox import Death, Sandbox
from twinvm.ir.values.data import Value
from twinvm.ir.values.digests import digest
from twinvm.ir.values.program import Program

_SECONDS = 25
"""Time for a run to reach its timeout."""


def complaint_about_fork(program: Program, inputs: Mapping[str, Value]) -> str | None:
    """For a program whose result holds no closure."""

    def result(_: None) -> str | None:
        outcome = Outcome.of(lambda: program(**inputs))
        return None if outcome.error else digest(outcome.value)

    if (here := result(None)) is None:
        return None
    with closing(Sandbox(result, seconds=_SECONDS)) as child:
        there = child.ask(None)
    if isinstance(there, Death):
        return f"after a fork, the process does not answer ({there.cause})\n{there.last_words}"
    return None if there == here else "after a fork, the outcome is another"
