"""What a campaign has done and found."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Container, Sequence

import attrs

from twinvm.fuzz.campaign.findings import Finding
from twinvm.fuzz.campaign.workers import CampaignPlan
from twinvm.fuzz.judging.tally import Tally
from twinvm.ir.ops.catalogue import built_in_operators, find_operator
from twinvm.vm.bytecode.instructions import INSTRUCTIONS, mnemonic
from twinvm.vm.decisions import DECLARED
from twinvm.vm.llvm.machine import Machine, host_machine

_MISSES_NAMED = 8
_REASONS_NAMED = 20
_SHARES = {
    "failing": "of programs fail at run time, as they should",
    "collapsed": "of result tensors hold only NaN and zero",
    "folded": "of the operators that ran met no kernel",
    "confirmed": "of differentiated programs have a derivative, not 0, that differences confirm",
    "judged": "of the engines' elements were judged, and the others are open",
}


@attrs.define(repr=False)
class Campaign:
    """Each program passed, was inconclusive or unsupported, or showed a fault.

    It is true when `ok`, and prints as a summary.
    """

    _plan: CampaignPlan
    _tally: Tally
    programs: int = 0
    passed: int = 0
    reasons: Counter[str] = attrs.field(factory=Counter)
    """How many programs were inconclusive, for each reason."""
    unsupported: Counter[str] = attrs.field(factory=Counter)
    """How many models an ONNX engine did not support, for each reason that it gave."""
    known: int = 0
    """How many programs showed a fault that was to be passed over."""
    findings: list[Finding] = attrs.field(factory=list)
    """One for each kind of fault."""
    seconds: float = 0.0
    interrupted: bool = False

    @property
    def seed(self) -> int:
        return self._plan.seed

    @property
    def share(self) -> float:
        """Of the elements that ONNX engines gave, those that were judged and not left open."""
        events = self._tally.events
        return (events["elements"] - events["open elements"]) / max(events["elements"], 1)

    @property
    def inconclusive(self) -> int:
        return self.reasons.total()

    @property
    def ok(self) -> bool:
        """Whether some program passed on every engine, and none showed a new fault."""
        return self.passed > 0 and not self._faulty

    @property
    def _faulty(self) -> int:
        return (
            self.programs - self.passed - self.inconclusive - self.unsupported.total() - self.known
        )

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
            "unsupported": dict(self.unsupported),
            "known": self.known,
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
            f"{self.inconclusive:,} inconclusive, "
            + f"{self.unsupported.total():,} unsupported, " * self._plan.exports
            + f"{self.known:,} with a known fault, " * bool(self.known)
            + f"{self._faulty:,} with a fault",
            "findings": len(self.findings),
            **{name: _reached(*counts) for name, counts in coverage.items()},
            **({"never decided": _listed(undecided)} if len(undecided) > _MISSES_NAMED else {}),
            **{name: f"{share:.1%} {_SHARES[name]}" for name, share in shares.items()},
            "time": stages,
            "memory": f"at most {self._tally.peak_memory >> 20} MiB in a process",
        }
        lines = [f"{name:16}{text}" for name, text in rows.items()]
        lines += [f"{'inconclusive':16}{n:,} x {why}" for why, n in self.reasons.most_common()]
        refusals = self.unsupported.most_common()
        lines += [f"{'unsupported':16}{n:,} x {why}" for why, n in refusals[:_REASONS_NAMED]]
        if others := sum(n for _, n in refusals[_REASONS_NAMED:]):
            lines.append(f"{'unsupported':16}{others:,} for other reasons, which the JSON lists")
        if not self.passed and not self._faulty and not self.known:
            lines.append("inconclusive: no program was compared on every engine")
        return "\n".join(lines)

    def _coverage(self) -> dict[str, tuple[int, list[str]]]:
        calls, palette = self._tally.calls, self._plan.palette
        focus = list(map(find_operator, self._plan.operators)) or built_in_operators().values()
        operators = list(filter(palette.suits, focus))
        wanted_and_seen: dict[str, tuple[Sequence[str], Container[str]]] = {
            "operators": ([each.name for each in operators], {name for name, _ in calls}),
            "dtypes": ([*palette.dtypes], {dtype for _, dtype in calls}),
            "operator dtypes": (
                [f"{each.name}:{d}" for each in operators for d in palette.among(each.accepts)],
                {f"{name}:{dtype}" for name, dtype in calls},
            ),
        }
        if not self._plan.exports:
            instructions = list(map(mnemonic, INSTRUCTIONS))
            wanted_and_seen["instructions"] = instructions, self._tally.instructions
        if not self._plan.engines:
            wanted_and_seen["decisions"] = possible_decisions(), self._tally.decisions
        return {
            name: (len(wanted), sorted(each for each in wanted if each not in seen))
            for name, (wanted, seen) in wanted_and_seen.items()
        }

    def _shares(self) -> dict[str, float]:
        if self._plan.exports:
            return {"judged": self.share}
        events = self._tally.events
        return {
            "failing": events["failing programs"] / max(self.programs - self.inconclusive, 1),
            "collapsed": events["collapsed tensors"] / max(events["result tensors"], 1),
            "folded": events["operators without a kernel"] / max(events["operators run"], 1),
            "confirmed": events["confirmed derivatives"]
            / max(events["differentiated programs"], 1),
        }


def possible_decisions(machine: Machine | None = None) -> list[str]:
    """The names of those that the compiler can make for `machine`, or else for this one."""
    machine = machine or host_machine()
    return [
        each.name
        for each in DECLARED
        if not each.needs or any(n == machine.architecture or machine.has(n) for n in each.needs)
        if not any(map(machine.has, each.unless))
    ]


def _listed(names: list[str]) -> str:
    return f"\n{'':16}".join(textwrap.wrap("; ".join(names), 84))


def _reached(total: int, missed: list[str]) -> str:
    named = f" (not {', '.join(missed)})" if 0 < len(missed) <= _MISSES_NAMED else ""
    return f"{total - len(missed)} of {total}{named}"
