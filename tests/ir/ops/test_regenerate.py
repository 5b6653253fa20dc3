"""Nothing but `--corrected` lets a recorded digest change."""

import attrs
import click
import pytest
from operator_digests import CALLS, DIGESTS, read_table
from regenerate import updated

from twinvm.fuzz.operators import registry, values
from twinvm.ir.ops.catalogue import built_in_operators

ABS = built_in_operators()["abs"]
WRONG = attrs.evolve(built_in_operators()["negative"], name="abs", accepts=ABS.accepts)


@pytest.fixture
def tables():
    return [
        {k: v for k, v in read_table(path).items() if k[0] == "abs"} for path in (CALLS, DIGESTS)
    ]


def test_a_changed_recipe_neither_changes_a_digest_nor_excuses_one(monkeypatch, tables):
    monkeypatch.setitem(registry.RECIPES, "abs", lambda draw: draw.call(draw.tensor([2])))
    assert list(updated({"abs": ABS}, *tables)) == tables
    with pytest.raises(click.ClickException, match="other bits for: abs"):
        updated({"abs": WRONG}, *tables)
    assert updated({"abs": WRONG}, *tables, corrected=["abs"])[1] != tables[1]


def test_changed_inputs_are_refused_even_for_a_corrected_operator(monkeypatch, tables):
    monkeypatch.setattr(values, "_EDGE_SHARES", (1,))
    with pytest.raises(click.ClickException, match="no longer those recorded"):
        updated({"abs": ABS}, *tables, corrected=["abs"])


def test_a_record_cannot_be_dropped(tables):
    with pytest.raises(click.ClickException, match="no longer take"):
        updated({"abs": attrs.evolve(ABS, accepts=("int8",))}, *tables)


def test_what_is_new_is_recorded_and_then_holds():
    operators = {name: built_in_operators()[name] for name in ("clip", "concatenate", "take")}
    recorded = updated(operators, {}, {})
    assert len(recorded[1]) == sum(len(each.accepts) for each in operators.values())
    assert updated(operators, *recorded) == recorded
