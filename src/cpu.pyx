"""What this processor and this build can do."""

cdef extern from "cpu.h":
    const bint GD_OPENMP
    bint gd_has_avx2()
    bint gd_has_avx512()
    int gd_thread_limit()

OPENMP = GD_OPENMP


def instruction_sets():
    """The builds of the kernels that can run here, best first."""
    return ["avx512"] * gd_has_avx512() + ["avx2"] * gd_has_avx2() + ["baseline"]


def thread_limit():
    """OpenMP's limit for the calling thread, which OMP_NUM_THREADS and threadpoolctl set."""
    return gd_thread_limit()
