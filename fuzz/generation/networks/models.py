"""Every kind of network, and the program that each number gets."""

from collections.abc import Sequence
from contextlib import suppress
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
_FEW_ELEMENTS = 30_000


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
    def network(variant: int) -> Network:
        net = Network(palette, Random(plan), seed, Random(f"{seed}/lengths {variant}"))
        net.be_dynamic(DYNAMIC)
        net.output(model(net))
        while net.flag(0.25):
            net.output_another()
        return net

    first = network(0)
    # Machine code costs far more than a run, so kernels for symbolic sizes are run at several.
    is_small = sum(each.size for each in first.inputs.values()) <= _FEW_ELEMENTS
    others = map(network, range(1, 5 if is_small else 2)) if first.is_dynamic else ()
    variants = [each for each in others if each.has_the_code_of(first)]
    return Sample(first.text(variants), first.inputs, [each.inputs for each in variants])
