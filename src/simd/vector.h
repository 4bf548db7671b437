/* Vector primitives, for one instruction set and one precision. No loop over data lives here.
 *
 * GD_DOUBLE chooses the precision. GD_AVX512 or GD_AVX2 chooses intrinsics. Otherwise GCC and Clang
 * get 16-byte vectors (SSE2 or NEON), and any other compiler, or GD_PLAIN, gets one lane of plain C.
 * vmax and vmin may drop a NaN, so no kernel relies on them to carry one.
 */
#ifndef GDCORE_VECTOR_H
#define GDCORE_VECTOR_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#if GD_DOUBLE
typedef double gd_real;
typedef int64_t gd_bits;
#define BY_PRECISION(in_float, in_double) in_double
#else
typedef float gd_real;
typedef int32_t gd_bits;
#define BY_PRECISION(in_float, in_double) in_float
#endif
#define MANTISSA_BITS BY_PRECISION(23, 52)

/* Return types that decide inlining: a register tile must see its sizes as constants. */
#if defined(__GNUC__)
#define gd_unrolled __attribute__((always_inline)) void
#define gd_outlined __attribute__((noinline)) void
#define prefetch(p) __builtin_prefetch((p), 0, 3)
#else
#define gd_unrolled void
#define gd_outlined void
#if defined(GD_AVX512) || defined(GD_AVX2)
#define prefetch(p) _mm_prefetch((const char *)(p), _MM_HINT_T0)
#else
#define prefetch(p) ((void)(p))
#endif
#endif

#if defined(GD_AVX512) || defined(GD_AVX2)
#include <immintrin.h>

#if defined(GD_AVX512)
#define LANES BY_PRECISION(16, 8)
#define REGISTERS 32
typedef BY_PRECISION(__m512, __m512d) vec;
#define OP(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#define SHIFT(name, v) BY_PRECISION( \
    _mm512_castsi512_ps(_mm512_##name##_epi32(_mm512_castps_si512(v), MANTISSA_BITS)), \
    _mm512_castsi512_pd(_mm512_##name##_epi64(_mm512_castpd_si512(v), MANTISSA_BITS)))
#define vif_less(a, b, x, y) OP(mask_blend)( \
    BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_LT_OQ), y, x)
#define vload_first(p, n) OP(maskz_loadu)((1u << (n)) - 1, p)
#define vload_float(p) BY_PRECISION(_mm512_loadu_ps(p), _mm512_cvtps_pd(_mm256_loadu_ps(p)))
#define FOLD_TO_256(v) BY_PRECISION( \
    _mm256_add_ps(_mm512_castps512_ps256(v), _mm512_extractf32x8_ps(v, 1)), \
    _mm256_add_pd(_mm512_castpd512_pd256(v), _mm512_extractf64x4_pd(v, 1)))
#else
#define LANES BY_PRECISION(8, 4)
#define REGISTERS 16
typedef BY_PRECISION(__m256, __m256d) vec;
#define OP(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#define SHIFT(name, v) BY_PRECISION( \
    _mm256_castsi256_ps(_mm256_##name##_epi32(_mm256_castps_si256(v), MANTISSA_BITS)), \
    _mm256_castsi256_pd(_mm256_##name##_epi64(_mm256_castpd_si256(v), MANTISSA_BITS)))
#define vif_less(a, b, x, y) OP(blendv)(y, x, OP(cmp)(a, b, _CMP_LT_OQ))
#define vwhere_less(a, b, x) OP(and)(OP(cmp)(a, b, _CMP_LT_OQ), x)
#define vunless_less(a, b, x) OP(andnot)(OP(cmp)(a, b, _CMP_LT_OQ), x)
#define vload_first(p, n) OP(maskload)(p, _mm256_cmpgt_epi32( \
    _mm256_set1_epi32((int)(n) * BY_PRECISION(1, 2)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)))
#define vload_float(p) BY_PRECISION(_mm256_loadu_ps(p), _mm256_cvtps_pd(_mm_loadu_ps(p)))
#define FOLD_TO_256(v) (v)
#endif

#define vset(x) OP(set1)((gd_real)(x))
#define vload OP(loadu)
#define vstore OP(storeu)
#define vadd OP(add)
#define vsub OP(sub)
#define vmul OP(mul)
#define vdiv OP(div)
#define vfma OP(fmadd)
#define vmax OP(max)
#define vmin OP(min)
#define vand OP(and)
#define vor OP(or)
#define vshift_up(v) SHIFT(slli, v)
#define vshift_down(v) SHIFT(srli, v)

/* out[0..3] += the sums across the lanes of a, b, c and d. */
static inline void vsum4(vec a, vec b, vec c, vec d, gd_real *out) {
    vec ab = vadd(OP(unpacklo)(a, b), OP(unpackhi)(a, b));
    vec cd = vadd(OP(unpacklo)(c, d), OP(unpackhi)(c, d));
#if GD_DOUBLE
    __m256d p = FOLD_TO_256(ab), q = FOLD_TO_256(cd);
    __m256d sums = _mm256_add_pd(_mm256_blend_pd(p, q, 0xC), _mm256_permute2f128_pd(p, q, 0x21));
    _mm256_storeu_pd(out, _mm256_add_pd(_mm256_loadu_pd(out), sums));
#else
    vec abcd = vadd(OP(shuffle)(ab, cd, 0x44), OP(shuffle)(ab, cd, 0xEE));
    __m256 p = FOLD_TO_256(abcd);
    __m128 sums = _mm_add_ps(_mm256_castps256_ps128(p), _mm256_extractf128_ps(p, 1));
    _mm_storeu_ps(out, _mm_add_ps(_mm_loadu_ps(out), sums));
#endif
}

/* out[j] = the numbers p[j], p[stride + j], p[2 * stride + j] ... for j = 0 to 3: four columns of LANES rows.
 * Each 16 bytes of a vector is loaded from its own row, so the shuffles stay within those 16 bytes. */
#define ROW(i) _mm_loadu_ps((const float *)(p + (i) * stride))
#define TWO_ROWS(i, step) _mm256_insertf128_ps(_mm256_castps128_ps256(ROW(i)), ROW(i + step), 1)
#define FOUR_ROWS(i, step) _mm512_insertf32x4(_mm512_insertf32x4(_mm512_insertf32x4( \
    _mm512_castps128_ps512(ROW(i)), ROW(i + step), 1), ROW(i + 2 * step), 2), ROW(i + 3 * step), 3)
#define ONE_ROW(i, step) ROW(i)
#define FLOAT_COLUMNS(type, op, rows, finish) { \
    type a = rows(0, 4), b = rows(1, 4), c = rows(2, 4), d = rows(3, 4); \
    type ab = op##unpacklo_ps(a, b), cd = op##unpacklo_ps(c, d); \
    out[0] = finish(op##shuffle_ps(ab, cd, 0x44)), out[1] = finish(op##shuffle_ps(ab, cd, 0xEE)); \
    ab = op##unpackhi_ps(a, b), cd = op##unpackhi_ps(c, d); \
    out[2] = finish(op##shuffle_ps(ab, cd, 0x44)), out[3] = finish(op##shuffle_ps(ab, cd, 0xEE)); }

static inline void vload_float_columns(const float *p, ptrdiff_t stride, vec *out)
#if defined(GD_AVX512) && !GD_DOUBLE
    FLOAT_COLUMNS(__m512, _mm512_, FOUR_ROWS, )
#elif defined(GD_AVX512)
    FLOAT_COLUMNS(__m256, _mm256_, TWO_ROWS, _mm512_cvtps_pd)
#elif !GD_DOUBLE
    FLOAT_COLUMNS(__m256, _mm256_, TWO_ROWS, )
#else
    FLOAT_COLUMNS(__m128, _mm_, ONE_ROW, _mm256_cvtps_pd)
#endif

#if GD_DOUBLE
#if defined(GD_AVX512)
#define PAIRS(i) _mm512_castps_pd(FOUR_ROWS(i, 2))
#else
#define PAIRS(i) _mm256_castps_pd(TWO_ROWS(i, 2))
#endif
static inline void vload_columns(const double *p, ptrdiff_t stride, vec *out) {
    vec even = PAIRS(0), odd = PAIRS(1);
    out[0] = OP(unpacklo)(even, odd), out[1] = OP(unpackhi)(even, odd);
    p += 2, even = PAIRS(0), odd = PAIRS(1);
    out[2] = OP(unpacklo)(even, odd), out[3] = OP(unpackhi)(even, odd);
}
#else
#define vload_columns vload_float_columns
#endif

#else /* no intrinsics: C's own operators, on a vector type or on one number */

#define vadd(a, b) ((a) + (b))
#define vsub(a, b) ((a) - (b))
#define vmul(a, b) ((a) * (b))
#define vdiv(a, b) ((a) / (b))
#define vfma(a, b, c) ((a) * (b) + (c))

#if defined(__GNUC__) && !defined(GD_PLAIN)
#define LANES BY_PRECISION(4, 2)
typedef gd_real vec __attribute__((vector_size(16)));
typedef gd_real unaligned_vec __attribute__((vector_size(16), aligned(4), may_alias));
typedef gd_bits ivec __attribute__((vector_size(16)));
#define EACH_LANE(f) BY_PRECISION(((vec){f(0), f(1), f(2), f(3)}), ((vec){f(0), f(1)}))
#define LANE_SUM(v) BY_PRECISION((v[0] + v[1]) + (v[2] + v[3]), v[0] + v[1])
#define vload(p) ((vec) * (const unaligned_vec *)(p))
#define vstore(p, v) (*(unaligned_vec *)(p) = (v))
#define vand(a, b) ((vec)((ivec)(a) & (ivec)(b)))
#define vor(a, b) ((vec)((ivec)(a) | (ivec)(b)))
#define vshift_down(v) ((vec)((ivec)(v) >> MANTISSA_BITS))
typedef BY_PRECISION(uint32_t, uint64_t) uvec __attribute__((vector_size(16)));
#define vshift_up(v) ((vec)((uvec)(v) << MANTISSA_BITS))
static inline vec vif_less(vec a, vec b, vec x, vec y) {
    ivec less = (ivec)(a < b);
    return (vec)((less & (ivec)x) | (~less & (ivec)y));
}
#else
#define LANES 1
typedef gd_real vec;
#define EACH_LANE(f) ((vec)f(0))
#define LANE_SUM(v) (v)
#define vload(p) (*(p))
#define vstore(p, v) (*(p) = (v))
static inline vec vif_less(vec a, vec b, vec x, vec y) { return a < b ? x : y; }
#endif

#if defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define SAME(i) x
#define NTH(i) p[i]
#define NTH_OR_ZERO(i) (i < n ? p[i] : 0)
static inline vec vset(gd_real x) { return EACH_LANE(SAME); }
static inline vec vload_float(const float *p) { return EACH_LANE(NTH); }
static inline vec vload_first(const gd_real *p, int n) { return EACH_LANE(NTH_OR_ZERO); }
#define NTH_ROW(i) p[i * stride]
#define COLUMNS { \
    out[0] = EACH_LANE(NTH_ROW), p++, out[1] = EACH_LANE(NTH_ROW), p++; \
    out[2] = EACH_LANE(NTH_ROW), p++, out[3] = EACH_LANE(NTH_ROW); }
static inline void vload_columns(const gd_real *p, ptrdiff_t stride, vec *out) COLUMNS
static inline void vload_float_columns(const float *p, ptrdiff_t stride, vec *out) COLUMNS
static inline vec vmax(vec a, vec b) { return vif_less(b, a, a, b); }
static inline vec vmin(vec a, vec b) { return vif_less(a, b, a, b); }
static inline void vsum4(vec a, vec b, vec c, vec d, gd_real *out) {
    out[0] += LANE_SUM(a), out[1] += LANE_SUM(b), out[2] += LANE_SUM(c), out[3] += LANE_SUM(d);
}
#endif

#ifndef vwhere_less
#define vwhere_less(a, b, x) vif_less(a, b, x, vset(0))
#define vunless_less(a, b, x) vif_less(a, b, vset(0), x)
#endif

#if LANES == 1
#define vexp BY_PRECISION(expf, exp)
#define vexp_nonpositive vexp
#define vlog BY_PRECISION(logf, log)
#define vlog1p BY_PRECISION(log1pf, log1p)
static inline vec vexp_and_excess(vec x, vec *excess) {
    double series = 1 + x / 3.0 * (1 + x / 4.0 * (1 + x / 5.0 * (1 + x / 6.0 * (1 + x / 7.0))));
    *excess = (vec)(fabs(x) < 0.01 ? series * x * x / 2 : expm1(x) - x);
    return vexp(x);
}
#else
#define HORNER(sum, x, coefficient) sum = vfma(sum, x, vset(coefficient))
#define TWO_TO_MANTISSA BY_PRECISION(8388608.0, 4503599627370496.0)
#define EXPONENT_BIAS BY_PRECISION(127.0, 1023.0)

/* Exponentials are 0 well before they would be subnormal, because arithmetic on subnormals is slow. */
#define LEAST_EXPONENT vset(BY_PRECISION(-70.0, -680.0))
#define MOST_EXPONENT vset(BY_PRECISION(88.0, 709.0))

/* Between those, exp(x) = power (1 + r + r^2 series), for a power of 2 and |r| <= ln(2) / 2.
 * The series stops below half a rounding error. */
typedef struct { vec power, r, series; } exp_terms;

static inline exp_terms vexp_terms(vec x) {
    /* Adding this rounds to a whole number, and leaves k + bias in the lowest bits. */
    const vec rounder = vset(1.5 * TWO_TO_MANTISSA + EXPONENT_BIAS);
    vec biased = vfma(x, vset(1.4426950408889634), rounder), k = vsub(biased, rounder);
    /* ln(2) in two parts, the first so short that k times it is exact. */
    vec r = vfma(k, vset(BY_PRECISION(-0.693359375, -0.6931471803691238)), x);
    r = vfma(k, vset(BY_PRECISION(2.1219444005469057e-4, -1.9082149292705877e-10)), r);
    /* Terms go in pairs, which halves the chain of steps that wait for one another. */
#define TERMS(factorial, next) vfma(r, vset(1.0 / next), vset(1.0 / factorial))
    vec r2 = vmul(r, r), sum = BY_PRECISION(TERMS(720, 5040), TERMS(479001600, 6227020800.0));
#if GD_DOUBLE
    sum = vfma(vfma(sum, r2, TERMS(3628800, 39916800)), r2, TERMS(40320, 362880));
    sum = vfma(sum, r2, TERMS(720, 5040));
#endif
    sum = vfma(vfma(sum, r2, TERMS(24, 120)), r2, TERMS(2, 6));
    exp_terms terms = {vshift_up(biased), r, sum};
    return terms;
}

static inline vec vexp_nonpositive(vec x) {
    exp_terms e = vexp_terms(x);
    return vunless_less(x, LEAST_EXPONENT, vfma(vfma(e.series, vmul(e.r, e.r), e.r), e.power, e.power));
}

static inline vec vexp(vec x) { return vif_less(MOST_EXPONENT, x, vset(INFINITY), vexp_nonpositive(x)); }

/* exp(x), and exp(x) - 1 - x. Near 0 the power is 1 and r is x, so only the series is left of that. */
static inline vec vexp_and_excess(vec x, vec *excess) {
    exp_terms e = vexp_terms(x);
    vec linear = vsub(vfma(e.power, e.r, vsub(e.power, vset(1))), x);
    vec inside = vfma(vmul(e.series, vmul(e.r, e.r)), e.power, linear);
    *excess = vif_less(MOST_EXPONENT, x, vset(INFINITY), vif_less(x, LEAST_EXPONENT, vsub(vset(-1), x), inside));
    return vexp(x);
}

#define ROOT_TWO vset(1.4142135623730951)

/* log(x) = k ln(2) + 2 atanh(s), for the nearest power = 2^k, and s = (x - power) / (x + power) within 0.172. */
static inline vec vlog_from(vec power, vec s) {
    vec k = vsub(vor(vshift_down(power), vset(TWO_TO_MANTISSA)), vset(TWO_TO_MANTISSA + EXPONENT_BIAS));
    vec s2 = vmul(s, s), sum = vset(BY_PRECISION(2.0 / 9, 2.0 / 19));
#if GD_DOUBLE
    HORNER(sum, s2, 2.0 / 17); HORNER(sum, s2, 2.0 / 15); HORNER(sum, s2, 2.0 / 13);
    HORNER(sum, s2, 2.0 / 11); HORNER(sum, s2, 2.0 / 9);
#endif
    HORNER(sum, s2, 2.0 / 7); HORNER(sum, s2, 2.0 / 5); HORNER(sum, s2, 2.0 / 3); HORNER(sum, s2, 2.0);
    return vfma(sum, s, vmul(k, vset(0.6931471805599453)));
}

static inline vec vlog(vec x) {
    vec power = vand(vmul(x, ROOT_TWO), vset(INFINITY));
    return vlog_from(power, vdiv(vsub(x, power), vadd(x, power)));
}

/* log(1 + u) for u >= 0. A tiny u keeps all its digits. */
static inline vec vlog1p(vec u) {
    vec one = vset(1), power = vand(vfma(u, ROOT_TWO, ROOT_TWO), vset(INFINITY));
    return vlog_from(power, vdiv(vadd(u, vsub(one, power)), vadd(u, vadd(one, power))));
}
#endif

#endif
