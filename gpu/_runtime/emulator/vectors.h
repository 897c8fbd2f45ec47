// Vectors of two to four lanes, with Metal's sizes and alignments.
#pragma once

#include "scalars.h"

namespace metal_emulator {

template <class T, int N> struct lanes;
template <class T> struct lanes<T, 2> {
    union { T x, r; };
    union { T y, g; };
};
template <class T> struct lanes<T, 3> : lanes<T, 2> {
    union { T z, b; };
};
template <class T> struct lanes<T, 4> : lanes<T, 3> {
    union { T w, a; };
};

template <class T> struct same { using type = T; };

}  // namespace metal_emulator

// The body of a function whose result is a vector of RESULT with EXPRESSION in lane `i`.
#define EMULATOR_LANEWISE(RESULT, EXPRESSION)           \
    {                                                   \
        metal::vec<RESULT, N> result;                   \
        for (int i = 0; i < N; i++) result[i] = EXPRESSION; \
        return result;                                  \
    }
#define EMULATOR_ARITHMETIC(OP)                                            \
    friend vec operator OP(vec p, vec q) EMULATOR_LANEWISE(T, p[i] OP q[i]) \
    friend vec &operator OP##=(vec &p, vec q) { return p = p OP q; }
#define EMULATOR_COMPARISON(OP) \
    friend vec<bool, N> operator OP(vec p, vec q) EMULATOR_LANEWISE(bool, p[i] OP q[i])

namespace metal {

template <class T, int N> struct packed_vec;

template <class T, int N>
struct alignas(sizeof(T) * (N == 3 ? 4 : N)) vec : metal_emulator::lanes<T, N> {
    vec() = default;
    template <class S, class = typename metal_emulator::scalar<S>::type> vec(S value) {
        for (int i = 0; i < N; i++) (*this)[i] = T(value);
    }
    template <class S> explicit vec(vec<S, N> other) { fill<0>(other); }
    template <class A, class B, class... Rest> vec(A first, B second, Rest... rest) {
        fill<0>(first, second, rest...);
    }
    vec(const packed_vec<T, N> &packed) { __builtin_memcpy(this, &packed, sizeof packed); }

    T &operator[](int i) { return (&this->x)[i]; }
    const T &operator[](int i) const { return (&this->x)[i]; }

    // The result is const so that assigning to it fails to build instead of doing nothing.
    template <int... Lane> const vec<T, sizeof...(Lane)> swizzle() const {
        static_assert(((Lane < N) && ...), "a swizzle names a lane that the vector lacks");
        return {(*this)[Lane]...};
    }

    EMULATOR_ARITHMETIC(+) EMULATOR_ARITHMETIC(-) EMULATOR_ARITHMETIC(*) EMULATOR_ARITHMETIC(/)
    EMULATOR_ARITHMETIC(%) EMULATOR_ARITHMETIC(&) EMULATOR_ARITHMETIC(|) EMULATOR_ARITHMETIC(^)
    EMULATOR_ARITHMETIC(<<) EMULATOR_ARITHMETIC(>>)
    EMULATOR_COMPARISON(==) EMULATOR_COMPARISON(!=) EMULATOR_COMPARISON(<) EMULATOR_COMPARISON(>)
    EMULATOR_COMPARISON(<=) EMULATOR_COMPARISON(>=) EMULATOR_COMPARISON(&&) EMULATOR_COMPARISON(||)
    vec operator-() const EMULATOR_LANEWISE(T, -(*this)[i])
    vec operator~() const EMULATOR_LANEWISE(T, ~(*this)[i])
    vec<bool, N> operator!() const EMULATOR_LANEWISE(bool, !(*this)[i])

  private:
    template <int At> void fill() { static_assert(At == N, "wrong number of lanes for a vector"); }
    template <int At, class S, class... Rest> void fill(S value, Rest... rest) {
        (*this)[At] = T(value);
        fill<At + 1>(rest...);
    }
    template <int At, class S, int M, class... Rest> void fill(vec<S, M> part, Rest... rest) {
        for (int i = 0; i < M; i++) (*this)[At + i] = T(part[i]);
        fill<At + M>(rest...);
    }
};

// Storage with no padding and the alignment of one lane. To compute, convert it to a vector.
template <class T, int N> struct packed_vec : metal_emulator::lanes<T, N> {
    packed_vec() = default;
    packed_vec(vec<T, N> whole) { __builtin_memcpy(this, &whole, sizeof *this); }
    template <class A, class B, class... Rest>
    packed_vec(A first, B second, Rest... rest) : packed_vec(vec<T, N>(first, second, rest...)) {}
    T &operator[](int i) { return (&this->x)[i]; }
    const T &operator[](int i) const { return (&this->x)[i]; }
};

}  // namespace metal

#define EMULATOR_VECTOR(T, N)     \
    using T##N = metal::vec<T, N>; \
    using packed_##T##N = metal::packed_vec<T, N>;
#define EMULATOR_VECTORS(T) EMULATOR_VECTOR(T, 2) EMULATOR_VECTOR(T, 3) EMULATOR_VECTOR(T, 4)
EMULATOR_VECTORS(bool) EMULATOR_VECTORS(half) EMULATOR_VECTORS(float)
EMULATOR_VECTORS(char) EMULATOR_VECTORS(short) EMULATOR_VECTORS(int) EMULATOR_VECTORS(long)
EMULATOR_VECTORS(uchar) EMULATOR_VECTORS(ushort) EMULATOR_VECTORS(uint) EMULATOR_VECTORS(ulong)
