"""Every kind of network, and the program that each number gets."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from random import Random

from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.generation.networks.corners import CORNERS
from twinvm.fuzz.generation.networks.miniatures import MINIATURES
from twinvm.fuzz.generation.networks.movement import MOVEMENT
from twinvm.fuzz.generation.networks.network import DYNAMIC, Model, Network
from twinvm.fuzz.generation.networks.products import PRODUCTS
from twinvm.fuzz.generation.networks.reductions import REDUCTIONS
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.operators.cases import Unfit

MODELS = PRODUCTS | REDUCTIONS | MOVEMENT | CORNERS
_FEW_ELEMENTS = 60_000
_VERY_FEW_ELEMENTS = 6000
_ATTEMPTS = 6


@ieee_environment()
def generate_network(
    seed: int, number: int, like: int | None = None, palette: Palette | None = None
) -> Sample | None:
    """Network `number` of the campaign `seed`, unless the palette suits no model.

    The models take turns, in a new order each time round. One that is `like` an earlier network
    has its model and its plan, with other sizes and values.
    """
    palette, ancestor = palette or Palette(), number if like is None else like
    lap, place = divmod(ancestor, len(MODELS))
    order = Random(f"{seed}/lap {lap}").sample(list(MODELS.values()), len(MODELS))
    for attempt, model in enumerate(order[place:] + order[:place]):
        plan = f"{seed}/plan {ancestor}/{attempt}"
        with suppress(Unfit):
            return _written(model, palette, plan, f"{seed}/network {number}")
    return None


@ieee_environment()
def generate_miniature(
    seed: int, number: int, palette: Palette | None = None, models: Sequence[Model] = MINIATURES
) -> Sample | None:
    """Their models take turns too. None if the palette does not suit this one."""
    model, name = models[number % len(models)], f"{seed}/miniature {number} of {len(models)}"
    with suppress(Unfit):
        return _written(model, palette or Palette(), f"{name}/plan", name)
    return None


def _written(model: Model, palette: Palette, plan: str, seed: str) -> Sample:
    def network(variant: int, is_stretched: bool = False) -> Network:
        net = Network(palette, Random(plan), seed, variant, is_stretched)
        net.be_dynamic(DYNAMIC)
        net.output(model(net))
        while net.flag(0.25):
            net.output_another()
        return net

    def variants(numbers: range, is_stretched: bool = False) -> Iterator[Network]:
        for number in numbers:
            with suppress(Unfit):
                other = network(number, is_stretched)
                if other.has_the_code_of(first) and other.open_lengths != first.open_lengths:
                    yield other

    first = network(0)
    # Machine code costs far more than a run, so kernels for symbolic sizes are run at several.
    if not first.open_lengths:
        return first.sample()
    if first.elements > _FEW_ELEMENTS:
        return first.sample([*islice(variants(range(1, 3)), 1)])
    most = 4 if first.elements <= _VERY_FEW_ELEMENTS else 2
    usual = islice(variants(range(1, 1 + _ATTEMPTS)), most)
    stretched = islice(variants(range(-_ATTEMPTS, 0), is_stretched=True), 2)
    return first.sample([*usual, *stretched])
