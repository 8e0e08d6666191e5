"""What a kernel's schedule needs to know about the machine."""

from typing import NamedTuple

from xlacore.pjrt import Processor


class Target(NamedTuple):
    vector_bits: int
    registers: int
    has_avx512: bool
    """With that, loading or storing some lanes of a vector costs no more than all of them."""
    threads: int

    @property
    def interleaving(self) -> int:
        """For how many vectors at a time to compute an elementary function.

        Each instruction of a polynomial waits for the one before, and a processor without AVX-512
        looks too little ahead to find those of the next vector.
        """
        return 1 if self.has_avx512 else 4

    def lanes(self, itemsize: int) -> int:
        return self.vector_bits // (8 * itemsize)


def target_for(processor: Processor, threads: int) -> Target | None:
    """Return None for a processor without vectors and fused multiply-add. It gets no kernel."""
    if processor.triple.startswith(("aarch64", "arm64")):
        return Target(128, 32, False, threads)
    if processor.features >= {"avx512f", "avx512bw", "avx512dq", "avx512vl"}:
        return Target(512, 32, True, threads)
    if processor.features >= {"avx2", "f16c", "fma"}:
        return Target(256, 16, False, threads)
    return None
