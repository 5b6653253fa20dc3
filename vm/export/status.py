"""What an exported function returns."""

import enum

from twinvm.base.errors import BoundsError, MatchError, RunError, ShapeError


class Status(enum.IntEnum):
    OK = 0
    SHAPE_ERROR = 1
    BOUNDS_ERROR = 2
    MATCH_ERROR = 3
    RUN_ERROR = 4
    TOO_DEEP = 5
    OUT_OF_MEMORY = 6
    NULL_VALUE = 7


FAILURES = {
    ShapeError: Status.SHAPE_ERROR,
    BoundsError: Status.BOUNDS_ERROR,
    MatchError: Status.MATCH_ERROR,
}


def status_of(error: type[RunError]) -> Status:
    return FAILURES.get(error, Status.RUN_ERROR)
