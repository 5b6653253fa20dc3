"""Rounding to whole numbers without libm, for processors that have no instruction for it.

Their extrema are written out too, as LLVM 22 aborts on those of a float64.
"""

import re
from string import Template

_INTRINSIC = re.compile(r"@llvm\.(trunc|floor|ceil|rint|minimum|maximum)\.(\w+)\(")

# Adding and then subtracting the least power of two whose neighbours are all whole rounds to even.
_ROUTINES = Template("""
define internal $T @export.rint.$f($T %x) nounwind {
  %size = call $T @llvm.fabs.$f($T %x)
  %raised = fadd $T %size, $whole
  %rounded = fsub $T %raised, $whole
  %signed = call $T @llvm.copysign.$f($T %rounded, $T %x)
  %may_have_fraction = fcmp olt $T %size, $whole
  %result = select $B %may_have_fraction, $T %signed, $T %x
  ret $T %result
}
define internal $T @export.floor.$f($T %x) nounwind {
  %nearest = call $T @export.rint.$f($T %x)
  %below = fsub $T %nearest, $one
  %went_up = fcmp ogt $T %nearest, %x
  %result = select $B %went_up, $T %below, $T %nearest
  ret $T %result
}
define internal $T @export.ceil.$f($T %x) nounwind {
  %mirrored = fneg $T %x
  %floor = call $T @export.floor.$f($T %mirrored)
  %result = fneg $T %floor
  ret $T %result
}
define internal $T @export.trunc.$f($T %x) nounwind {
  %size = call $T @llvm.fabs.$f($T %x)
  %floor = call $T @export.floor.$f($T %size)
  %result = call $T @llvm.copysign.$f($T %floor, $T %x)
  ret $T %result
}

define internal $T @export.minimum.$f($T %a, $T %b) nounwind {
  %is_less = fcmp olt $T %a, %b
  %is_equal = fcmp oeq $T %a, %b
  %sign = call $T @llvm.copysign.$f($T $one, $T %a)
  %is_negative = fcmp olt $T %sign, $one
  %is_nan = fcmp uno $T %a, %a
  %wins_a_tie = and $B %is_equal, %is_negative
  %is_least = or $B %is_less, %wins_a_tie
  %wins = or $B %is_least, %is_nan
  %result = select $B %wins, $T %a, $T %b
  ret $T %result
}

define internal $T @export.maximum.$f($T %a, $T %b) nounwind {
  %mirrored_a = fneg $T %a
  %mirrored_b = fneg $T %b
  %least = call $T @export.minimum.$f($T %mirrored_a, $T %mirrored_b)
  %result = fneg $T %least
  ret $T %result
}
""")


def without_libm_rounding(text: str) -> str:
    """A module that calls these routines in place of LLVM's intrinsics."""
    rerouted = _INTRINSIC.sub(r"@export.\1.\2(", text)
    suffixes = sorted({suffix for _, suffix in _INTRINSIC.findall(text)})
    return "\n".join([rerouted, *map(_routines, suffixes)])


def _routines(suffix: str) -> str:
    """For the type that a suffix such as `f32` or `v2f64` names."""
    lanes, _, bits = suffix.removeprefix("v").partition("f")
    element, whole = ("float", 2**23) if bits == "32" else ("double", 2**52)
    type_, number = (f"<{lanes} x {{}}>", f"splat ({element} {{}}.0)") if lanes else ("{}", "{}.0")
    return _ROUTINES.substitute(
        f=suffix,
        T=type_.format(element),
        B=type_.format("i1"),
        whole=number.format(whole),
        one=number.format(1),
    )
