"""Rewrite docs/operators.md and the stubs, and record the digests of new operators and dtypes."""

import click
from operator_digests import CALLS, DIGESTS, digests_of, freeze_calls, read_table, write_table
from operator_reference import REFERENCE, reference_text
from stubs import STUB, stub_text

from twinvm.ir.ops.catalogue import built_in_operators


def updated(operators, calls, recorded, corrected=()):
    """The calls and digests with what is new added, unless that would lose or change a record."""
    wanted = [(name, dtype) for name, each in operators.items() for dtype in each.accepts]
    refuse(recorded.keys() - wanted, "these no longer take a dtype that has a digest: {}.")
    refuse(recorded.keys() - calls.keys(), "the frozen calls of these are missing: {}.")
    calls = {key: calls.get(key) or freeze_calls(operators[key[0]], key[1]) for key in wanted}
    digests = {key: digests_of(operators[key[0]], key[1], calls[key]) for key in wanted}
    changed = [key for key in recorded if digests[key] != recorded[key]]
    refuse(
        [key for key in changed if digests[key].split()[0] != recorded[key].split()[0]],
        f"the inputs are no longer those recorded for: {{}}. Neither {CALLS.name} nor the values "
        "that a seed gives in fuzz/operators/values.py may change.",
    )
    refuse(
        [key for key in changed if key[0] not in corrected],
        "the same inputs now give other bits for: {}. "
        "If the old results were wrong, name each with --corrected.",
    )
    return calls, digests


def refuse(keys, message):
    if keys:
        raise click.ClickException(message.format(" ".join(sorted({name for name, _ in keys}))))


@click.command(help=__doc__)
@click.option("--corrected", multiple=True, metavar="OPERATOR", help="Let its results change.")
def main(corrected):
    REFERENCE.write_text(reference_text(), "utf-8")
    STUB.write_text(stub_text(), "utf-8")
    calls, digests = updated(
        built_in_operators(), read_table(CALLS), read_table(DIGESTS), corrected
    )
    write_table(CALLS, calls)
    write_table(DIGESTS, digests)


if __name__ == "__main__":
    main()
