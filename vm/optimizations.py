"""What each optimisation level turns on. Any one can be left out, to see whether it is to blame."""

import enum
from typing import TypeAlias


class Optimization(enum.Enum):
    KNOWN_VALUES = "use known values"
    RESHAPES = "drop needless reshapes"
    FOLDING = "fold constants"
    SHAPE_VALUES = "follow shape values"
    SHARING = "share common work"
    DEAD_CODE = "drop dead code"
    FUSION = "fuse operators"
    INLINING = "inline"
    LAYOUT = "choose layouts"
    ROW_FUSION = "fuse rows"
    IN_PLACE = "update in place"


Optimizations: TypeAlias = frozenset[Optimization]

_ALL = frozenset(Optimization)
AT_LEVEL: tuple[Optimizations, ...] = (
    frozenset(),
    _ALL - {Optimization.INLINING, Optimization.LAYOUT, Optimization.ROW_FUSION},
    _ALL,
)
