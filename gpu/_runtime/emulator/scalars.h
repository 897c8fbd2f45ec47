// Metal's scalar types and constants.
#pragma once

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = uchar;
using uint16_t = ushort;
using uint32_t = uint;
using uint64_t = ulong;
using size_t = ulong;
using ptrdiff_t = long;

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define MAXFLOAT FLT_MAX
#define HALF_MAX half(65504)
#define M_PI_F 3.14159265358979323846f
#define M_E_F 2.71828182845904523536f
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-2147483647 - 1)
#define UINT_MAX 4294967295u

template <class To, class From> To as_type(From value) {
    static_assert(sizeof(To) == sizeof(From), "as_type needs two types of one size");
    To result;
    __builtin_memcpy(&result, &value, sizeof result);
    return result;
}

struct half;

namespace metal_emulator {

// `number<T>::with_half` exists only for a built-in number; it is the type of `half + T`.
template <class T> struct number {};
template <class T> struct scalar {};
template <> struct scalar<half> { using type = half; };
#define EMULATOR_NUMBER(T, WITH_HALF)                              \
    template <> struct number<T> { using with_half = WITH_HALF; }; \
    template <> struct scalar<T> { using type = T; };
#define EMULATOR_INTEGER(T) EMULATOR_NUMBER(T, half)
#define EMULATOR_EACH_INTEGER(MACRO) \
    MACRO(char) MACRO(int8_t) MACRO(uchar) MACRO(short) MACRO(ushort) \
    MACRO(int) MACRO(uint) MACRO(long) MACRO(ulong)
EMULATOR_EACH_INTEGER(EMULATOR_INTEGER)
EMULATOR_INTEGER(bool)
EMULATOR_NUMBER(float, float)

inline ushort half_bits(float value) {
    const uint sign = as_type<uint>(value) >> 16 & 0x8000;
    const uint magnitude = as_type<uint>(value) & 0x7fffffff;
    if (magnitude > 0x7f800000) return sign | 0x7e00 | (magnitude >> 13 & 0x3ff);
    if (magnitude >= 0x477ff000) return sign | 0x7c00;  // 65520 and above round to infinity.
    // Beside 0.5 a float's last bit is worth 2^-24, so the addition rounds to a half subnormal.
    if (magnitude < 0x38800000)
        return sign | (as_type<uint>(as_type<float>(magnitude) + 0.5f) & 0x7ff);
    return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

inline float half_value(ushort bits) {
    const uint sign = uint(bits & 0x8000) << 16;
    const uint magnitude = bits & 0x7fff;
    if (magnitude < 0x400) return as_type<float>(sign | as_type<uint>(magnitude * 0x1p-24f));
    const uint rebias = magnitude < 0x7c00 ? 0x38000000 : 0x70000000;
    return as_type<float>(sign | ((magnitude << 13) + rebias));
}

}  // namespace metal_emulator

struct half {
    ushort bits;

    half() = default;
    template <class T, class = typename metal_emulator::number<T>::with_half>
    half(T value) : bits(metal_emulator::half_bits(value)) {}
    operator float() const { return metal_emulator::half_value(bits); }
    half operator-() const { return as_type<half>(ushort(bits ^ 0x8000)); }
};

// A float has over twice a half's digits, so rounding through it gives the exact half result.
#define EMULATOR_HALF_OPERATOR(OP)                                                \
    inline half operator OP(half a, half b) { return float(a) OP float(b); }      \
    template <class T, class R = typename metal_emulator::number<T>::with_half>   \
    R operator OP(half a, T b) { return float(a) OP float(R(b)); }                \
    template <class T, class R = typename metal_emulator::number<T>::with_half>   \
    R operator OP(T a, half b) { return float(R(a)) OP float(b); }                \
    template <class T> half &operator OP##=(half &a, T b) { return a = a OP b; }
EMULATOR_HALF_OPERATOR(+)
EMULATOR_HALF_OPERATOR(-)
EMULATOR_HALF_OPERATOR(*)
EMULATOR_HALF_OPERATOR(/)
