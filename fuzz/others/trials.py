"""Tries an ONNX engine on one model, and reduces a fault to the nodes that have it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Known
from twinvm.fuzz.bounds.judgement import Judgement, judge
from twinvm.fuzz.compare.bits import first_difference
from twinvm.fuzz.others.engines import EngineFailure, OnnxEngine
from twinvm.fuzz.others.parts import Part
from twinvm.ir.dtypes import FLOAT, DType
from twinvm.ir.module import Module
from twinvm.ir.values.data import Value

_WRONG_VALUE = "a wrong value"
_GIST_LENGTH = 300
_DTYPE = r"(u?int|b?float|[fiu])\d+\b"
_NUMBERED = r"-?\b\w*\d[\w.]*"
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")
_PARTICULARS = (
    r"""['"]?\S+ at \S+ #\d+['"]?""",  # The exporter's name for a node.
    r"\S+\.(cc|cpp|h|hpp):\d+\S*",
    r"\boutput\b",
    r"Offending call.*",  # TVM quotes whichever call it could not lower.
)


@attrs.frozen
class OnnxReader:
    """The importer's services, which come from the layer above."""

    module: Callable[[bytes], Module]
    expected: Callable[[bytes, Mapping[str, Value]], list[Known]]


@attrs.frozen
class Symptom:
    oracle: str
    text: str
    gist: str = ""
    """What it has in common with others of its cause, in any model."""


@attrs.frozen(eq=False)
class Trial:
    part: Part
    expected: Sequence[Known]
    judgement: Judgement = attrs.field(factory=Judgement)
    symptom: Symptom | None = None

    @property
    def says_nothing(self) -> bool:
        is_open = self.judgement.open or None in self.expected
        return bool(is_open) and not self.judgement.explained


@attrs.frozen
class OnnxSetup:
    engine: OnnxEngine
    reader: OnnxReader
    repeats: bool = True
    """Whether it runs each model twice, to see results that vary."""
    _narrows: dict[DType, bool] = attrs.field(factory=dict, eq=False)

    @property
    def name(self) -> str:
        return self.engine.name

    def tried(self, part: Part) -> Trial:
        """It raises `NotImplementedError` if the engine does not support the model."""
        content = part.content
        trial = Trial(part, self.reader.expected(content, part.inputs))
        try:
            return self._judged(trial, lambda: self.engine.run(content, part.inputs))
        except EngineFailure as failure:
            if None in trial.expected:  # Nobody need give a result where we have none.
                return trial
            # A crash's reason is our own words, and its signal tells one kind from another.
            cause = failure.reason if failure.kind == "crash" else gist(failure.reason)
            symptom = Symptom(failure.kind, str(failure), cause)
            return attrs.evolve(trial, symptom=symptom)

    def _judged(self, trial: Trial, run: Callable[[], Sequence[Value]]) -> Trial:
        names, found = trial.part.outputs, run()
        if len(found) != len(names):
            text = f"it gives {len(found)} outputs instead of {len(names)}"
            return attrs.evolve(trial, symptom=Symptom("result", text, "a wrong count of outputs"))
        judgement, symptom = sum(map(judge, trial.expected, found, names), Judgement()), None
        if fault := judgement.fault:
            symptom = Symptom("result", fault.text, f"a wrong {fault.kind}")
        elif self.repeats and (
            difference := first_difference(_defined(trial, found), _defined(trial, run()))
        ):
            symptom = Symptom("varies", f"on a second run, {difference}", "a result that varies")
        return attrs.evolve(trial, judgement=judgement, symptom=symptom)

    def reduced(self, trial: Trial) -> Trial:
        """The same symptom in fewer nodes."""
        from twinvm.fuzz.others.cutting import growing_parts, smallest_part

        symptom, trials = trial.symptom, {trial.part: trial}
        assert symptom
        setup = attrs.evolve(self, repeats=symptom.oracle == "varies")

        def shows(part: Part) -> bool:
            trials[part] = again = setup._tried_if_supported(part)
            return bool(again.symptom and again.symptom.gist == symptom.gist)

        every = trial.part.showing_all()
        known = zip(every.outputs, self.reader.expected(every.content, every.inputs), strict=True)
        values = {name: _value(each) for name, each in known if each is not None}
        if symptom.oracle == "hang":  # Each try that shows it takes as long as the limit.
            return trials[next(filter(shows, growing_parts(trial.part, values)), trial.part)]
        return trials[smallest_part(trial.part, values, shows)]

    def kind(self, trial: Trial) -> str:
        """Of a reduced fault. An exception tells its cause, and otherwise the operators do."""
        from twinvm.fuzz.others.widths import division, wide_dtypes

        assert trial.symptom
        symptom, part = trial.symptom, trial.part
        if symptom.oracle in ("exception", "hang"):
            return symptom.gist
        outputs = [_value(each) for each in trial.expected if each is not None]
        for dtype in wide_dtypes(part, outputs) if symptom.gist == _WRONG_VALUE else ():
            if dtype not in self._narrows:
                self._narrows[dtype] = bool(self._tried_if_supported(division(dtype, part)).symptom)
            if self._narrows[dtype]:
                return f"wide {'floats' if dtype in FLOAT else 'integers'} lose bits"
        return f"{symptom.gist} in {', '.join(part.operators)}"

    def blame(self, trial: Trial) -> str | None:
        """Whether the engine's optimisations are to blame for a fault, if that can be told."""
        if not self.engine.unoptimized:
            return None
        plain = attrs.evolve(self, engine=self.engine.unoptimized)._tried_if_supported(trial.part)
        if not plain.symptom and not plain.judgement.elements:
            return None
        how = "with or without" if plain.symptom else "only with"
        return f"it shows {how} the engine's optimisations"

    def _tried_if_supported(self, part: Part) -> Trial:
        try:
            return self.tried(part)
        except NotImplementedError:
            return Trial(part, ())


def _value(known: Bounded | list[Bounded]) -> Value:
    if isinstance(known, list):
        return list(map(_value, known))
    return np.asarray(known.value.astype(known.dtype))


def _defined(trial: Trial, outputs: Sequence[Value]) -> list[Value]:
    """Outputs without the elements that may be anything, and so may vary too."""

    def masked(expected: Known, found: Value) -> Value:
        if isinstance(expected, Bounded) and np.shape(found) == expected.shape:
            return np.where(np.isinf(expected.radii), np.zeros_like(found), found)
        return None if expected is None else found

    return list(map(masked, trial.expected, outputs))


def gist(message: str) -> str:
    """A message without the names, numbers, types and shapes of the model that it is about."""
    message = _masked(message, _NUMBERED)
    while _BRACKETED.search(message):
        message = _BRACKETED.sub("#", message)
    return _shortened(message)


def reason_for(refusal: NotImplementedError) -> str:
    """As a gist, but with the operators and dtypes that it names."""
    masked = _masked(str(refusal), rf"\[[^\[\]]*\]|(?!\b{_DTYPE}){_NUMBERED}")
    return _shortened(masked) or "no reason given"


def _masked(message: str, pattern: str) -> str:
    return re.sub("|".join((*_PARTICULARS, pattern)), "#", " ".join(message.split()))


def _shortened(message: str) -> str:
    return re.sub(r"#([ ,:#]*#|,)", "#", message)[:_GIST_LENGTH]
