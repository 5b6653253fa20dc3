"""Judges programs in sandboxes on this machine."""

import os
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from random import Random
from typing import TypeAlias

import attrs
import psutil

from twinvm.base.host import check_platform
from twinvm.fuzz.campaign import rotas
from twinvm.fuzz.campaign.rotas import Kind, Rota
from twinvm.fuzz.generation.gradients import generate_differentiable
from twinvm.fuzz.generation.networks.miniatures import (
    AVX2_MINIATURES,
    MINIATURES,
    QUANTISED_MINIATURES,
)
from twinvm.fuzz.generation.networks.models import generate_miniature, generate_network
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.programs import Sample, generate
from twinvm.fuzz.generation.themes import THEMES, THEMES_FOR_C, generate_on_a_theme
from twinvm.fuzz.judging.against import AnySetup, judge_any
from twinvm.fuzz.judging.oracles import Fault, Verdict, judge, with_derivatives
from twinvm.fuzz.judging.setups import ANY_CPU, FOR_BYTES, WITH_AVX2, VmSetup
from twinvm.fuzz.judging.survey import ModelWanted, is_fit
from twinvm.fuzz.judging.tally import Tally
from twinvm.fuzz.others.engines import ExternalEngine
from twinvm.fuzz.others.isolation import isolated
from twinvm.fuzz.others.trials import OnnxSetup
from twinvm.fuzz.sandbox import Death, Request, Sandbox, next_to_answer
from twinvm.ir.ops.catalogue import built_in_operators

_MINIATURES = {
    Kind.MINIATURE: MINIATURES,
    Kind.QUANTISED: QUANTISED_MINIATURES,
    Kind.FOR_AVX2: AVX2_MINIATURES,
}
_CPUS = {Kind.QUANTISED: FOR_BYTES, Kind.FOR_AVX2: WITH_AVX2}
_CACHE_BYTES = 16 << 20
_ATTEMPTS = 100
_MOST_NODES = (150, 150, 20, 20, 20, 20, 20, 20)
"""For each model in turn. A long one is slow to judge, and is mostly arithmetic on indices."""
_REPEAT_PERIOD = 3
_HASTY_AND_SAVED = 0.25
_MEMORY = 4 << 30
SECONDS_TO_HANG = 50
"""For a program of an unfocused campaign: time for a run to reach its timeout twice."""
_SECONDS_WITH_ENGINES = 3600
"""Other engines have processes and limits of their own, and a program may take many runs."""


@attrs.frozen
class Turn:
    """A program's number in its campaign, and the earlier network that it is to be like."""

    index: int
    like: int | None = None
    avoided: frozenset[str] = frozenset()
    """The features of a model that an engine seems not to support."""


@attrs.frozen
class CampaignPlan:
    """Everything that decides a campaign's programs, and the engines that each is tried on."""

    seed: int = 0
    operators: tuple[str, ...] = ()
    graphs_only: bool = False
    engines: tuple[ExternalEngine | OnnxSetup, ...] = ()
    palette: Palette = attrs.field(factory=Palette)
    gradients: bool = False

    @property
    def exports(self) -> bool:
        return any(isinstance(each, OnnxSetup) for each in self.engines)

    @property
    def is_focused(self) -> bool:
        return bool(self.operators or self.graphs_only or self.gradients)

    @property
    def is_steered(self) -> bool:
        """Only the VM says what it decided."""
        return not (self.is_focused or self.engines)

    @property
    def rota(self) -> Rota:
        if self.is_focused:
            return rotas.GRADIENTS if self.gradients else rotas.FOCUSED
        return rotas.FOR_ONNX if self.exports else rotas.FOR_OTHERS if self.engines else rotas.USUAL

    def network_number(self, index: int) -> int | None:
        return self.rota.number(index) if self.rota.kind(index) is Kind.NETWORK else None

    def sample(self, turn: Turn, attempt: int = 0) -> Sample:
        seed, palette = self.seed + (attempt << 64), self.palette
        number, kind = self.rota.number(turn.index), self.rota.kind(turn.index)
        if kind is Kind.GRADIENT:
            return generate_differentiable(seed, number, self.operators, self.graphs_only, palette)
        if self.is_focused:
            return generate(seed, turn.index, self.operators, self.graphs_only, palette=palette)
        extensions = not (self.engines or palette.is_narrowed)
        if kind is Kind.LANGUAGE:
            number = turn.index if self.exports else number
            return generate(seed, number, extensions=extensions, palette=palette)
        if kind in (Kind.THEME, Kind.FOR_C):
            themes = THEMES if kind is Kind.THEME else THEMES_FOR_C
            sample = generate_on_a_theme(seed, number, themes) if extensions else None
        elif kind in _MINIATURES:
            sample = generate_miniature(seed, number, palette, _MINIATURES[kind])
        else:
            sample = generate_network(seed, number, turn.like, palette)
        # If the palette suits no such program, it is one that no other turn gives.
        return sample or generate(seed, ~turn.index, palette=palette)

    def fit_sample(self, turn: Turn) -> Sample | None:
        """The first attempt that keeps to the palette, and that the engines can be given."""
        if not (self.engines or self.palette.is_narrowed):
            return self.sample(turn)
        most_nodes = _MOST_NODES[turn.index % len(_MOST_NODES)]
        wanted = ModelWanted(turn.avoided, most_nodes) if self.exports else None
        for attempt in range(_ATTEMPTS):
            # A focus may allow no such model. If the engine then refuses, the summary says why.
            wanted = ModelWanted() if wanted and attempt == _ATTEMPTS // 4 else wanted
            if is_fit(
                sample := self.sample(turn, attempt), self.palette, bool(self.engines), wanted
            ):
                return sample
        return None

    def formula_sample(self, index: int) -> Sample:
        """Calls of each operator in turn. With no VM to compile for, formulas are cheap to try."""
        names = self.operators or sorted(built_in_operators())
        return generate(
            ~self.seed, index, [names[index % len(names)]], graphs_only=True, palette=self.palette
        )

    def setups(self, index: int) -> Sequence[AnySetup]:
        return self.engines or self.vm_setups(index)

    def vm_setups(self, index: int) -> Sequence[VmSetup]:
        rng = Random(f"{self.seed}/{index}/vm")
        if self.rota.is_interpreted(index):
            return ()
        if self.rota.is_hasty(index):
            kind = self.rota.kind(index)
            setup = VmSetup.drawn_hasty(rng, kind is Kind.FOR_C, _CPUS.get(kind, ANY_CPU))
            # Derivatives are long, and slow to translate.
            twin = kind is not Kind.GRADIENT and setup.native_twin
            if not twin:
                return (setup,)
            return setup, attrs.evolve(twin, saved=rng.random() < _HASTY_AND_SAVED)
        return VmSetup(), VmSetup.drawn(rng)


Judged: TypeAlias = tuple[Turn, Verdict]
NextTurn: TypeAlias = Callable[[], Turn | None]
"""Gives None at the end, or while the next turn depends on a verdict that is still to come."""


def judge_all(plan: CampaignPlan, next_turn: NextTurn, jobs: int) -> Generator[Judged, None, None]:
    """Each program's turn and verdict, as they come."""
    check_platform()
    generate(0, 0)  # Loads the operators once, rather than in every child.
    with ExitStack() as stack:
        work, seconds = partial(judge_turn, plan), SECONDS_TO_HANG if plan.is_steered else None
        idle = [stack.enter_context(sandboxed(work, plan.engines, seconds)) for _ in range(jobs)]
        busy: dict[Sandbox[Turn, Verdict], Turn] = {}
        while True:
            while idle and (turn := next_turn()):
                idle[-1].submit(turn)
                busy[idle.pop()] = turn
            if not busy:
                return
            idle.append(done := next_to_answer(list(busy)))
            yield busy.pop(done), verdict_of(done.answer())


@contextmanager
def sandboxed(
    work: Callable[[Sequence[AnySetup], Request], Verdict],
    setups: Sequence[AnySetup],
    seconds: float | None = None,
) -> Iterator[Sandbox[Request, Verdict]]:
    """A sandbox with a compile cache of its own, so that it does not flush the user's.

    `work` is given `setups`, of which other people's engines are isolated in turn.
    """
    with tempfile.TemporaryDirectory(prefix="twinvm-fuzz-") as cache, ExitStack() as stack:
        safe = [_isolated(each, stack) for each in setups]

        def work_apart(request: Request) -> Verdict:
            _cap_memory()
            os.environ.update(TWINVM_CACHE_DIR=cache, TWINVM_CACHE_SIZE=str(_CACHE_BYTES))
            return work(safe, request)

        if not all(isinstance(each, VmSetup) for each in setups):
            seconds = _SECONDS_WITH_ENGINES
        yield stack.enter_context(closing(Sandbox(work_apart, seconds=seconds)))


def _cap_memory() -> None:
    """A fork starts with all that its parent holds, which must not count against a program."""
    if sys.platform == "linux":
        import resource

        cap = psutil.Process().memory_info().data + _MEMORY
        with suppress(ValueError):  # A lower cap is already in force.
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))


def _isolated(setup: AnySetup, stack: ExitStack) -> AnySetup:
    if isinstance(setup, OnnxSetup):
        return attrs.evolve(
            setup, engine=stack.enter_context(isolated(setup.engine, setup.engine.timeout))
        )
    return setup if isinstance(setup, VmSetup) else stack.enter_context(isolated(setup))


def verdict_of(answer: Verdict | Death) -> Verdict:
    if isinstance(answer, Verdict):
        return answer
    if answer.cause == "hang":
        return Verdict(Fault("hang", "", f"the process hung\n{answer.last_words}"))
    return Verdict(Fault("crash", "", f"the process died ({answer.cause})\n{answer.last_words}"))


def sample_run_in(plan: CampaignPlan, turn: Turn) -> Sample:
    """For a process that died or hung, and so could not say."""
    sample = plan.sample(turn)
    if plan.rota.kind(turn.index) is not Kind.GRADIENT:
        return sample

    def work(_: object, sample: Sample) -> Verdict:
        return Verdict(None, sample=with_derivatives(sample))

    with sandboxed(work, ()) as sandbox:
        return verdict_of(sandbox.ask(sample)).sample or sample


def judge_turn(plan: CampaignPlan, engines: Sequence[AnySetup], turn: Turn) -> Verdict:
    tally = Tally()
    with tally.timing("generate"):
        sample = plan.fit_sample(turn)
    if sample is None:
        return Verdict(None, tally, "no program that was drawn suits the options and the engines")
    tally.note_text(sample.text)
    # An ONNX engine's faults are told apart without being explained.
    explain = not engines or not all(isinstance(each, OnnxSetup) for each in engines)
    if turn.index % _REPEAT_PERIOD:
        engines = [
            attrs.evolve(x, repeats=False) if isinstance(x, OnnxSetup) else x for x in engines
        ]
    if plan.rota.kind(turn.index) is Kind.GRADIENT:
        verdict = judge(sample, plan.vm_setups(turn.index), differentiated=True)
    else:
        verdict = judge_any(sample, engines or plan.setups(turn.index), explain)
    if verdict.fault:
        verdict = attrs.evolve(verdict, sample=verdict.sample or sample)
    number, skipped = divmod(turn.index, 1 if plan.is_focused else 2)
    if not (verdict.fault or plan.engines or plan.gradients or skipped):
        with tally.timing("formulas"):
            extra = plan.formula_sample(number)
            if (found := judge(extra, setups=(), explain=False)).fault:
                verdict = Verdict(found.fault, verdict.tally, sample=found.sample)
    verdict.tally.add(tally)
    import resource  # Not on Windows, where the command line must still load.

    unit = 1 if sys.platform == "darwin" else 1024
    verdict.tally.peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return verdict
