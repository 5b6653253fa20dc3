"""What a campaign has done and found."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Container, Sequence

import attrs

from twinvm.fuzz.campaign.findings import Finding
from twinvm.fuzz.judging.tally import Tally
from twinvm.ir import dtypes
from twinvm.ir.operator import Operator
from twinvm.vm.bytecode.instructions import INSTRUCTIONS, mnemonic
from twinvm.vm.decisions import DECLARED
from twinvm.vm.llvm.machine import Machine, host_machine

_MISSES_NAMED = 8


@attrs.define(repr=False)
class Campaign:
    """Each program passed, was inconclusive, or showed a fault.

    It is true when `ok`, and prints as a summary.
    """

    seed: int
    _operators: Sequence[Operator]
    _tally: Tally
    _tries_the_vm: bool
    programs: int = 0
    passed: int = 0
    reasons: Counter[str] = attrs.field(factory=Counter)
    """How many programs were inconclusive, for each reason."""
    findings: list[Finding] = attrs.field(factory=list)
    """One for each kind of fault."""
    seconds: float = 0.0
    interrupted: bool = False

    @property
    def inconclusive(self) -> int:
        return self.reasons.total()

    @property
    def ok(self) -> bool:
        """Whether some program passed on every engine, and none showed a fault."""
        return self.passed > 0 and not self._faulty

    @property
    def _faulty(self) -> int:
        return self.programs - self.passed - self.inconclusive

    def __bool__(self) -> bool:
        return self.ok

    def as_json(self) -> dict[str, object]:
        return {
            "ok": self.ok,
            "seed": self.seed,
            "programs": self.programs,
            "passed": self.passed,
            "inconclusive": self.inconclusive,
            "reasons": dict(self.reasons),
            "findings": [
                {"oracle": f.oracle, "summary": f.summary, "program": f.code, "replay": f.command}
                for f in self.findings
            ],
            "seconds": round(self.seconds, 3),
            "interrupted": self.interrupted,
            "fingerprint": f"{self._tally.fingerprint:016x}",
            "coverage": {
                name: {"reached": total - len(missed), "total": total, "missed": missed}
                for name, (total, missed) in self._coverage().items()
            },
            "shares": {name: round(share, 4) for name, share in self._shares().items()},
            "cpu_seconds": {
                k: round(ns / 1e9, 3) for k, ns in self._tally.nanoseconds.most_common()
            },
            "peak_memory": self._tally.peak_memory,
        }

    def __repr__(self) -> str:
        spent = self._tally.nanoseconds
        stages = ", ".join(f"{k} {ns / spent.total():.0%}" for k, ns in spent.most_common())
        shares, coverage = self._shares(), self._coverage()
        undecided = coverage.get("decisions", (0, []))[1]
        rows = {
            "seed": self.seed,
            "programs": f"{self.programs:,} in {self.seconds:.1f} s: {self.passed:,} passed, "
            f"{self.inconclusive:,} inconclusive, {self._faulty:,} with a fault",
            "findings": len(self.findings),
            **{name: _reached(*counts) for name, counts in coverage.items()},
            **({"never decided": _listed(undecided)} if len(undecided) > _MISSES_NAMED else {}),
            "failing": f"{shares['failing']:.1%} of programs fail at run time, as they should",
            "collapsed": f"{shares['collapsed']:.1%} of result tensors hold only NaN and zero",
            "folded": f"{shares['folded']:.1%} of the operators that ran met no kernel",
            "time": stages,
            "memory": f"at most {self._tally.peak_memory >> 20} MiB in a process",
        }
        lines = [f"{name:16}{text}" for name, text in rows.items()]
        lines += [f"{'inconclusive':16}{n:,} x {why}" for why, n in self.reasons.most_common()]
        if not self.passed and not self._faulty:
            lines.append("inconclusive: no program was compared on every engine")
        return "\n".join(lines)

    def _coverage(self) -> dict[str, tuple[int, list[str]]]:
        calls = self._tally.calls
        wanted_and_seen: dict[str, tuple[Sequence[str], Container[str]]] = {
            "operators": ([each.name for each in self._operators], {name for name, _ in calls}),
            "dtypes": (dtypes.ALL, {dtype for _, dtype in calls}),
            "operator dtypes": (
                [f"{each.name}:{dtype}" for each in self._operators for dtype in each.accepts],
                {f"{name}:{dtype}" for name, dtype in calls},
            ),
            "instructions": (list(map(mnemonic, INSTRUCTIONS)), self._tally.instructions),
        }
        if self._tries_the_vm:
            wanted_and_seen["decisions"] = possible_decisions(), self._tally.decisions
        return {
            name: (len(wanted), sorted(each for each in wanted if each not in seen))
            for name, (wanted, seen) in wanted_and_seen.items()
        }

    def _shares(self) -> dict[str, float]:
        events = self._tally.events
        return {
            "failing": events["failing programs"] / max(self.programs - self.inconclusive, 1),
            "collapsed": events["collapsed tensors"] / max(events["result tensors"], 1),
            "folded": events["operators without a kernel"] / max(events["operators run"], 1),
        }


def possible_decisions(machine: Machine | None = None) -> list[str]:
    """The names of those that the compiler can make for `machine`, or else for this one."""
    machine = machine or host_machine()
    return [
        each.name
        for each in DECLARED
        if not each.needs or any(n == machine.architecture or machine.has(n) for n in each.needs)
    ]


def _listed(names: list[str]) -> str:
    return f"\n{'':16}".join(textwrap.wrap("; ".join(names), 84))


def _reached(total: int, missed: list[str]) -> str:
    named = f" (not {', '.join(missed)})" if 0 < len(missed) <= _MISSES_NAMED else ""
    return f"{total - len(missed)} of {total}{named}"
