"""The processors that LLVM can be asked to compile for, and what the schedules may know about each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from nbtensor.codegen.program import Target

_SECOND_LEVEL_CACHE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


@dataclass(frozen=True)
class Machine:
    """A processor in LLVM's terms. Each feature starts with + or -."""

    triple: str
    cpu: str
    features: tuple[str, ...]
    cache_bytes: int = Target.cache_bytes

    @staticmethod
    def host() -> Machine:
        features = tuple(llvm.get_host_cpu_features().flatten().split(","))
        machine = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
        try:
            return replace(machine, cache_bytes=1024 * int(_SECOND_LEVEL_CACHE.read_text().strip().removesuffix("K")))
        except (OSError, ValueError):
            return machine

    def without(self, *prefixes: str) -> Machine:
        """The same processor, with the features switched off whose names start with one of these."""
        features = (f"-{each[1:]}" if each[1:].startswith(prefixes) else each for each in self.features)
        return replace(self, features=tuple(features))

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def target(self) -> Target:
        vector_bytes = 64 if "+avx512bw" in self.features else 32 if "+avx2" in self.features else 16
        return Target(
            vector_bytes,
            registers=32 if self.is_arm or vector_bytes == 64 else 16,
            cache_bytes=self.cache_bytes,
            has_fma=self.is_arm or "+fma" in self.features,
            converted_bits=64 if self.is_arm or "+avx512dq" in self.features else 32,
        )


AARCH64 = Machine("aarch64-unknown-linux-gnu", "generic", ("+neon",))
