"""The processor that code is generated for. It decides speed, never bits."""

import re
from functools import cache

import attrs

CACHE_LINE = 64

_AVX2 = "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt"
_AVX512 = _AVX2 + ",+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512cd"
_FEATURES = {
    "x86-64": "",
    "x86-64-v2": "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt",
    "x86-64-v3": _AVX2,
    "x86-64-v4": _AVX512,
    **dict.fromkeys(("haswell", "skylake", "znver2", "znver3"), _AVX2),
    "alderlake": _AVX2 + ",+avxvnni",
    **dict.fromkeys(("cascadelake", "sapphirerapids", "znver4"), _AVX512 + ",+avx512vnni"),
    **dict.fromkeys(("apple-m1", "cortex-a76", "neoverse-n1", "neoverse-v1"), "+dotprod"),
}


@attrs.frozen(cache_hash=True)
class Machine:
    """An LLVM triple, CPU name and feature string."""

    triple: str
    cpu: str
    features: str = ""

    @property
    def architecture(self) -> str:
        name = self.triple.partition("-")[0]
        return "aarch64" if name == "arm64" else name

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register, or 0 without a vector unit."""
        if self.architecture == "x86_64":
            return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16
        return 16 if self.architecture == "aarch64" else 0

    @property
    def vector_registers(self) -> int:
        return 32 if self.architecture == "aarch64" or self.has("avx512bw") else 16

    @property
    def converts_halves(self) -> bool:
        """Whether an instruction converts between float16 and float32."""
        return self.has("f16c") or self.architecture == "aarch64"

    @property
    def wants_stream_hints(self) -> bool:
        """Intel's prefetchers stop at each page. AMD's go on, and hints only slow them down."""
        return not self.cpu.startswith("znver")


@cache
def host_machine() -> Machine:
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def machine_for(triple: str | None = None, cpu: str | None = None) -> Machine:
    """This machine, or another by its triple, its CPU or both. A bare triple is its baseline."""
    if triple is None and cpu is None:
        return host_machine()
    # LLVM reads a triple by position, so one that leaves out the vendor would lose its ABI.
    triple = re.sub(r"^([^-]+)-(?=linux|none-e)", r"\1-unknown-", triple or host_machine().triple)
    cpu = cpu or ("x86-64" if triple.startswith("x86_64") else "generic")
    return Machine(triple, cpu, _FEATURES.get(cpu, ""))
