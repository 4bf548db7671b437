/* Which instruction sets both the processor and the operating system support. */
#ifndef GDCORE_CPU_H
#define GDCORE_CPU_H

#if defined(__GNUC__) && defined(__x86_64__)
static int gd_has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
static int gd_has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")
        && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
}
#elif defined(_MSC_VER) && defined(_M_X64)
#include <intrin.h>
/* CPUID leaf 1 tells of FMA and XSAVE, leaf 7 of the vector sets, and XCR0 of the registers that are saved. */
static int gd_has(unsigned features, unsigned registers) {
    const unsigned fma_and_xsave = 1u << 12 | 1u << 27;
    int first[4], seventh[4];
    __cpuid(first, 1);
    __cpuidex(seventh, 7, 0);
    return (first[2] & fma_and_xsave) == fma_and_xsave && (seventh[1] & features) == features
        && (_xgetbv(0) & registers) == registers;
}
static int gd_has_avx2(void) { return gd_has(1u << 5, 0x06); }
static int gd_has_avx512(void) { return gd_has(1u << 16 | 1u << 17 | 1u << 30 | 1u << 31, 0xE6); }
#else
static int gd_has_avx2(void) { return 0; }
static int gd_has_avx512(void) { return 0; }
#endif

#ifdef _OPENMP
#include <omp.h>
#define GD_OPENMP 1
#define gd_thread_limit omp_get_max_threads
#else
#define GD_OPENMP 0
#define gd_thread_limit() 1
#endif

#endif
