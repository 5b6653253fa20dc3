"""What is checked at the end of a run with poison, in which each object has a block to itself."""

from collections import Counter
from collections.abc import Sequence

from twinvm.base.errors import InternalError
from twinvm.vm.runtime.layout import IMMORTAL, Object
from twinvm.vm.runtime.run import Run, count_of, words_of


def audit(run: Run, roots: Sequence[int] = ()) -> None:
    """The heap must hold just what `roots`, which each own a reference, lead to."""
    if damaged := run.context.damaged:
        raise InternalError(f"the run wrote outside a buffer, {damaged} time(s)")
    references: Counter[int] = Counter()
    pending = list(roots)
    while pending:
        if count_of(value := pending.pop()) != IMMORTAL:
            references[value] += 1
            if references[value] == 1:
                pending += words_of(value, Object.from_address(value).children)
    if leaked := len(run.blocks()) - len(references):
        raise InternalError(f"the run leaked {leaked} object(s)")
    if miscounted := sum(count_of(value) != count for value, count in references.items()):
        raise InternalError(f"the run miscounted the references to {miscounted} object(s)")
