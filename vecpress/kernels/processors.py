"""The processor that Numba compiles for, and its instruction level. NUMBA_CPU_FEATURES can force a lower level."""

from typing import NamedTuple

from numba.core.registry import cpu_target


class Processor(NamedTuple):
    """As LLVM names it."""

    name: str
    features: str  # such as "+avx2,-avx512f"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make Numba compile for it."""
        return {"NUMBA_CPU_NAME": self.name, "NUMBA_CPU_FEATURES": self.features}


_X86_64_V3 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt"
# What all processors of a level have in common.
BASELINES = {
    "avx512-vnni": Processor("x86-64-v4", f"{_X86_64_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl,+avx512vnni"),
    "avx2": Processor("x86-64-v3", _X86_64_V3),
    "neon-dot": Processor("generic", "+neon,+dotprod"),
    "neon": Processor("generic", "+neon"),
    "portable": Processor("generic", ""),
}

TRIPLE, _name, _listed = cpu_target.target_context.codegen().magic_tuple()
HOST = Processor(_name, _listed)
_features = set(_listed.split(","))
if TRIPLE.startswith(("aarch64", "arm64")):
    # Every Apple processor has the dot product, though LLVM lists no features for them.
    _features |= {"+neon", "+dotprod"} if "apple" in TRIPLE else {"+neon"}

# The levels whose code runs here, best first.
LEVELS = [level for level, it in BASELINES.items() if _features.issuperset(filter(None, it.features.split(",")))]
LEVEL = LEVELS[0]
