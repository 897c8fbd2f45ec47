// Metal's math, integer and relational functions, on scalars and lane by lane on vectors.
#pragma once

#include "vectors.h"

// Later arguments do not take part in deduction, so a scalar there is spread over the lanes.
#define EMULATOR_LIKE typename metal_emulator::same<vec<T, N>>::type
#define EMULATOR_VECTOR_1(NAME, RESULT) \
    template <class T, int N> vec<RESULT, N> NAME(vec<T, N> x) EMULATOR_LANEWISE(RESULT, NAME(x[i]))
#define EMULATOR_VECTOR_2(NAME)                                             \
    template <class T, int N> vec<T, N> NAME(vec<T, N> x, EMULATOR_LIKE y)  \
        EMULATOR_LANEWISE(T, NAME(x[i], y[i]))                              \
    template <class T, int N> vec<T, N> NAME(T x, vec<T, N> y) { return NAME(vec<T, N>(x), y); }
#define EMULATOR_VECTOR_3(NAME)                                                             \
    template <class T, int N> vec<T, N> NAME(vec<T, N> x, EMULATOR_LIKE y, EMULATOR_LIKE z) \
        EMULATOR_LANEWISE(T, NAME(x[i], y[i], z[i]))

#define EMULATOR_MATH_1(NAME, EXPRESSION)               \
    inline float NAME(float x) { return EXPRESSION; }   \
    inline half NAME(half x) { return NAME(float(x)); } \
    EMULATOR_VECTOR_1(NAME, T)
#define EMULATOR_MATH_2(NAME, EXPRESSION)                                 \
    inline float NAME(float x, float y) { return EXPRESSION; }            \
    inline half NAME(half x, half y) { return NAME(float(x), float(y)); } \
    EMULATOR_VECTOR_2(NAME)
#define EMULATOR_MATH_3(NAME, EXPRESSION)                                                   \
    inline float NAME(float x, float y, float z) { return EXPRESSION; }                     \
    inline half NAME(half x, half y, half z) { return NAME(float(x), float(y), float(z)); } \
    EMULATOR_VECTOR_3(NAME)
#define EMULATOR_LIBM_1(NAME) EMULATOR_MATH_1(NAME, __builtin_##NAME##f(x))
#define EMULATOR_LIBM_2(NAME) EMULATOR_MATH_2(NAME, __builtin_##NAME##f(x, y))
#define EMULATOR_TEST(NAME)                                   \
    inline bool NAME(float x) { return __builtin_##NAME(x); } \
    EMULATOR_VECTOR_1(NAME, bool)

// One overload a type, as in Metal, where min(uint, int) is ambiguous too.
#define EMULATOR_INTEGER_FUNCTIONS(T)                                                       \
    inline T min(T x, T y) { return y < x ? y : x; }                                        \
    inline T max(T x, T y) { return x < y ? y : x; }                                        \
    inline T clamp(T x, T low, T high) { return min(max(x, low), high); }                   \
    inline T abs(T x) { return x < 0 ? -x : x; }                                            \
    inline T select(T x, T y, bool second) { return second ? y : x; }                       \
    inline T mulhi(T x, T y) { return (unsigned __int128)x * y >> 8 * sizeof x; }           \
    inline T popcount(T x) { return __builtin_popcountl(ulong(x) << (64 - 8 * sizeof x)); } \
    inline T ctz(T x) { return x ? __builtin_ctzl(x) : 8 * sizeof x; }                      \
    inline T clz(T x) { return x ? __builtin_clzl(ulong(x) << (64 - 8 * sizeof x)) : 8 * sizeof x; }

namespace metal {

EMULATOR_EACH_INTEGER(EMULATOR_INTEGER_FUNCTIONS)
EMULATOR_VECTOR_1(popcount, T) EMULATOR_VECTOR_1(clz, T) EMULATOR_VECTOR_1(ctz, T)
EMULATOR_VECTOR_2(mulhi)

EMULATOR_LIBM_1(exp) EMULATOR_LIBM_1(exp2) EMULATOR_LIBM_1(sqrt) EMULATOR_LIBM_1(fabs)
EMULATOR_LIBM_1(log) EMULATOR_LIBM_1(log2) EMULATOR_LIBM_1(log10)
EMULATOR_LIBM_1(sin) EMULATOR_LIBM_1(cos) EMULATOR_LIBM_1(tan)
EMULATOR_LIBM_1(asin) EMULATOR_LIBM_1(acos) EMULATOR_LIBM_1(atan)
EMULATOR_LIBM_1(sinh) EMULATOR_LIBM_1(cosh) EMULATOR_LIBM_1(tanh)
EMULATOR_LIBM_1(floor) EMULATOR_LIBM_1(ceil) EMULATOR_LIBM_1(trunc)
EMULATOR_LIBM_1(round) EMULATOR_LIBM_1(rint)
EMULATOR_LIBM_2(fmin) EMULATOR_LIBM_2(fmax) EMULATOR_LIBM_2(fmod) EMULATOR_LIBM_2(copysign)
EMULATOR_LIBM_2(pow) EMULATOR_LIBM_2(atan2)
EMULATOR_MATH_1(exp10, __builtin_pow(10, x))
EMULATOR_MATH_1(fract, fmin(x - floor(x), 0x1.fffffep-1f))
EMULATOR_MATH_2(powr, x < 0 ? NAN : pow(x, y))
EMULATOR_MATH_1(abs, fabs(x))
EMULATOR_MATH_1(rsqrt, 1.0 / __builtin_sqrt(x))
EMULATOR_MATH_1(saturate, fmin(fmax(x, 0.0f), 1.0f))
EMULATOR_MATH_1(sign, x != x ? 0.0f : x == 0 ? x : copysign(1.0f, x))
EMULATOR_MATH_2(min, fmin(x, y))
EMULATOR_MATH_2(max, fmax(x, y))
EMULATOR_MATH_2(divide, x / y)
EMULATOR_MATH_2(step, y < x ? 0.0f : 1.0f)
EMULATOR_MATH_3(fma, __builtin_fmaf(x, y, z))
EMULATOR_MATH_3(clamp, fmin(fmax(x, y), z))
EMULATOR_MATH_3(mix, x + (y - x) * z)
EMULATOR_TEST(isnan) EMULATOR_TEST(isinf) EMULATOR_TEST(isfinite) EMULATOR_TEST(signbit)

inline float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
inline float frexp(float x, int &exponent) { return __builtin_frexpf(x, &exponent); }

inline uint extract_bits(uint x, uint offset, uint bits) {
    return ulong(x) >> offset & ((1ul << bits) - 1);
}
inline int extract_bits(int x, uint offset, uint bits) {
    return bits ? x << (32 - offset - bits) >> (32 - bits) : 0;
}

inline uint insert_bits(uint base, uint field, uint offset, uint bits) {
    const uint mask = ((1ul << bits) - 1) << offset;
    return (base & ~mask) | (ulong(field) << offset & mask);
}
template <class T> T min3(T x, T y, T z) { return min(min(x, y), z); }
template <class T> T max3(T x, T y, T z) { return max(max(x, y), z); }

inline bool select(bool x, bool y, bool second) { return second ? y : x; }
inline half select(half x, half y, bool second) { return second ? y : x; }
inline float select(float x, float y, bool second) { return second ? y : x; }
template <class T, int N>
vec<T, N> select(vec<T, N> x, EMULATOR_LIKE y,
                 typename metal_emulator::same<vec<bool, N>>::type second)
    EMULATOR_LANEWISE(T, second[i] ? y[i] : x[i])

inline bool any(bool x) { return x; }
inline bool all(bool x) { return x; }
template <int N> bool any(vec<bool, N> x) { return x[0] || x[1] || x[N - 2] || x[N - 1]; }
template <int N> bool all(vec<bool, N> x) { return !any(!x); }

template <class T, int N> T dot(vec<T, N> x, EMULATOR_LIKE y) {
    T sum = x[0] * y[0];
    for (int i = 1; i < N; i++) sum += x[i] * y[i];
    return sum;
}
template <class T, int N> T length(vec<T, N> x) { return sqrt(dot(x, x)); }

namespace precise = ::metal;
namespace fast = ::metal;

}  // namespace metal
