"""Rounding to whole numbers without libm, for processors that have no instruction for it."""

import re
from string import Template

_INTRINSIC = re.compile(r"@llvm\.(trunc|floor|ceil|rint)\.(\w+)\(")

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
