"""What it takes, beside the module, to compile an executable again."""

import attrs

from twinvm.ir.target import Target


@attrs.frozen
class Recipe:
    opt_level: int = 2
    target: Target = attrs.field(factory=Target)
    has_users_implementations: bool = False
