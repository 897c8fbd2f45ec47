/* The codec that the native engine and every GPU language share.
 *
 * A format is a record of constants and every function works on bits, so one text serves all
 * formats, and a compiler folds it to a few instructions when the record is a literal. The `if`s
 * test those constants; data only ever selects between results.
 *
 * A prelude for another language defines DT_FN and the names in the C prelude below. Its
 * DT_FLOAT_UNIT says how far float arithmetic can be trusted. All levels give the same bits:
 *   0  only where the result is exact and normal
 *   1  add and multiply round to nearest even; subnormals may be flushed
 *   2  IEEE 754 throughout
 */
#ifndef DT_CODEC_H
#define DT_CODEC_H

#ifndef DT_FN
#include <stdint.h>
#include <string.h>
typedef uint32_t dt_u32;
typedef uint64_t dt_u64;
#ifdef __GNUC__
#define DT_FN static inline __attribute__((always_inline, unused))
#else
#define DT_FN static inline
#endif
DT_FN float dt_float(dt_u32 bits) { float x; memcpy(&x, &bits, 4); return x; }
DT_FN dt_u32 dt_bits(float x) { dt_u32 bits; memcpy(&bits, &x, 4); return bits; }
/* Reads the exponent of an exact conversion to double, which vectorizes where the builtin does not. */
DT_FN int dt_clz64(dt_u64 x) {
    dt_u64 dropped = (dt_u64)(x >> 52 != 0) * 12, bits = x >> dropped | (dt_u64)0x433 << 52;
    double value;
    memcpy(&value, &bits, 8);
    value -= 4503599627370496.0; /* 2^52 */
    memcpy(&bits, &value, 8);
    return (int)(1086 - (bits >> 52) - dropped);
}
#endif

#ifndef DT_FLOAT_UNIT
#define DT_FLOAT_UNIT 0
#endif

#define DT_SIGN 0x80000000u
#define DT_INF 0x7f800000u
#define DT_NAN 0x7fc00000u
#define DT_ONE 0x3f800000u
#define DT_REFUSED 0x80000000u /* set in a result of dt_narrow that the host would raise on */

enum { DT_FLOAT, DT_SCALE, DT_INT, DT_BOOL };
enum { DT_NEAREST_EVEN, DT_NEAREST_AWAY, DT_TOWARD_ZERO, DT_UP, DT_DOWN, DT_TO_ODD, DT_STOCHASTIC };
enum { DT_NAN_RAISE, DT_NAN_ZERO, DT_NAN_MAX };

/* An integer's bias counts its fraction bits. A special code of 0 means that there is none. */
typedef struct {
    int family, bits, mantissa_bits, bias, is_signed, has_negative_zero;
    int keeps_payload; /* of a NaN that is decoded */
    dt_u64 max_code, inf_code, nan_code;
} dt_format;

/* The options of `encode` that go beside a rounding mode. */
typedef struct {
    int saturate, on_nan, flushes_inputs, flushes_results, wraps;
} dt_options;

/* A target format with those options worked out. */
typedef struct {
    dt_format format;
    int rounding, refuses_nan, refuses_overflow, wraps;
    dt_u32 add_positive, add_negative, add_odd;        /* see dt_rounds_up */
    dt_u64 limit_positive, limit_negative, limit_inf;  /* the magnitude that overflow gives */
    dt_u64 nan_code, nan_sign, zero_code;
} dt_rule;

/* An exact value: significand * 2^(exponent - 63), with the top bit set unless it is zero. */
typedef struct {
    dt_u64 significand, payload;
    int exponent, negative, is_inf, is_nan;
} dt_number;

typedef struct {
    dt_u64 code;
    int refused;
} dt_result;

DT_FN dt_u32 dt_min(dt_u32 a, dt_u32 b) { return a < b ? a : b; }
DT_FN dt_u32 dt_max(dt_u32 a, dt_u32 b) { return a > b ? a : b; }
/* `a` where the mask has ones, else `b`. Compilers turn nested `?:` into copies of later code. */
DT_FN dt_u32 dt_blend(dt_u32 mask, dt_u32 a, dt_u32 b) { return b ^ ((a ^ b) & mask); }
DT_FN dt_u32 dt_if(int test, dt_u32 a, dt_u32 b) { return dt_blend(0 - (dt_u32)test, a, b); }
DT_FN dt_u64 dt_mask(int bits) { return bits < 64 ? ((dt_u64)1 << bits) - 1 : ~(dt_u64)0; }
DT_FN dt_u64 dt_sign_bit(dt_format f) { return (dt_u64)f.is_signed << (f.bits - 1); }
DT_FN int dt_is_integer(dt_format f) { return f.family >= DT_INT; }

/* The exponents of the lowest binade that has a leading one, and of the highest. */
DT_FN int dt_min_exponent(dt_format f) {
    return (dt_is_integer(f) ? f.bits : f.family == DT_FLOAT) - f.bias;
}
DT_FN int dt_max_exponent(dt_format f) {
    return (dt_is_integer(f) ? f.bits - 1 : (int)(f.max_code >> f.mantissa_bits)) - f.bias;
}

DT_FN dt_format dt_ieee(int bits, int mantissa_bits) {
    int exponent_bits = bits - 1 - mantissa_bits;
    dt_u64 inf = dt_mask(exponent_bits) << mantissa_bits;
    dt_format f = {DT_FLOAT, bits, mantissa_bits, (1 << (exponent_bits - 1)) - 1, 1, 1, 1,
                   inf - 1, inf, inf | (dt_u64)1 << (mantissa_bits - 1)};
    return f;
}

DT_FN dt_rule dt_make_rule(dt_format f, int rounding, int saturate, int on_nan) {
    dt_rule r;
    int integer = dt_is_integer(f);
    /* The significand of a scale is always 1, which is odd, so its ties go up. */
    if (f.family == DT_SCALE && rounding == DT_NEAREST_EVEN) rounding = DT_NEAREST_AWAY;
    dt_u32 add = rounding == DT_NEAREST_EVEN ? 0x7fffffffu
               : rounding == DT_NEAREST_AWAY ? 0x80000000u
               : rounding == DT_TO_ODD       ? 0xffffffffu : 0u;
    /* Whatever stands for overflow, be it Inf or NaN, is the code after the largest number. */
    dt_u64 overflow = f.max_code + (!saturate && f.nan_code != 0);
    int truncates = rounding == DT_TOWARD_ZERO || rounding == DT_TO_ODD;
    r.format = f;
    r.rounding = rounding;
    r.refuses_nan = f.nan_code == 0 && on_nan == DT_NAN_RAISE;
    r.refuses_overflow = integer && !saturate;
    r.wraps = 0;
    r.add_positive = rounding == DT_UP ? 0xffffffffu : add;
    r.add_negative = rounding == DT_DOWN ? 0xffffffffu : add;
    r.add_odd = rounding == DT_NEAREST_EVEN || rounding == DT_TO_ODD;
    r.limit_positive = truncates || rounding == DT_DOWN ? f.max_code : overflow;
    r.limit_negative = integer ? dt_sign_bit(f) : truncates || rounding == DT_UP ? f.max_code : overflow;
    r.limit_inf = overflow;
    r.nan_code = f.nan_code != 0 ? f.nan_code : on_nan == DT_NAN_MAX ? f.max_code : 0;
    r.nan_sign = f.nan_code != 0 ? dt_sign_bit(f) : 0;
    r.zero_code = f.family == DT_SCALE && !saturate ? f.nan_code : 0;
    return r;
}

DT_FN dt_rule dt_rule_for(dt_format f, int rounding, dt_options options) {
    dt_rule r = dt_make_rule(f, rounding, options.saturate, options.on_nan);
    r.wraps = options.wraps;
    return r;
}

/* The code of the largest subnormal, or 0 if there is none. */
DT_FN dt_u64 dt_last_subnormal(dt_format f) {
    dt_u64 last = dt_mask(f.mantissa_bits);
    return f.family != DT_FLOAT ? 0 : last < f.max_code ? last : f.max_code;
}

/* A subnormal's code becomes that of a zero, with its sign if the format has -0. These are macros
 * so that a loop can work in `type`, the narrowest integer that holds its codes. */
#define DT_IS_SUBNORMAL(type, code, f) \
    ((type)(((code) & (type)~dt_sign_bit(f)) - 1) < (type)dt_last_subnormal(f))
#define DT_FLUSH(type, code, f) \
    (DT_IS_SUBNORMAL(type, code, f) ? (code) & (type)(dt_sign_bit(f) * (dt_u64)(f).has_negative_zero) : (code))

/* Each rounding mode adds a constant to the dropped 32-bit fraction and keeps the carry. An odd
 * code adds one more, which breaks a tie upward for nearest_even and wraps to_odd's to zero.
 * `minus` is all ones for a negative value. */
DT_FN dt_u32 dt_rounds_up(dt_u32 fraction, dt_u32 code, dt_u32 minus, dt_rule r, dt_u32 random) {
    dt_u32 add = dt_blend(minus, r.add_negative, r.add_positive) + (code & r.add_odd);
    return fraction > ~(r.rounding == DT_STOCHASTIC ? random : add);
}

/* ---- Random bits: a function of the seed and the index alone ---- */

/* The SplitMix64 output function. */
DT_FN dt_u64 dt_key(dt_u64 seed) {
    seed += (dt_u64)0x9e3779b9u << 32 | 0x7f4a7c15u;
    seed = (seed ^ seed >> 30) * ((dt_u64)0xbf58476du << 32 | 0x1ce4e5b9u);
    seed = (seed ^ seed >> 27) * ((dt_u64)0x94d049bbu << 32 | 0x133111ebu);
    return seed ^ seed >> 31;
}

/* A bijection with the constants of Chris Wellons' lowbias32. */
DT_FN dt_u32 dt_fold(dt_u32 x) { return x ^ x >> 16; }
DT_FN dt_u32 dt_mix(dt_u32 x) {
    x *= 0x7feb352du;
    return (x ^ x >> 15) * 0x846ca68bu;
}
DT_FN dt_u32 dt_scramble(dt_u32 x) { return dt_fold(dt_mix(dt_fold(x))); }

DT_FN dt_u32 dt_random(dt_u64 key, dt_u32 index_low, dt_u32 index_high) {
    return dt_scramble((dt_scramble(index_low ^ (dt_u32)key) + index_high) ^ (dt_u32)(key >> 32));
}

/* The same for an index below 2^32. A fold is linear and undoes itself, so the middle two cancel. */
DT_FN dt_u32 dt_random_near(dt_u64 key, dt_u32 index) {
    dt_u32 first = dt_mix(dt_fold(index) ^ dt_fold((dt_u32)key));
    return dt_fold(dt_mix(first ^ dt_fold((dt_u32)(key >> 32))));
}

/* ---- The general path: any format to any other, on 64-bit integers ---- */

DT_FN dt_u64 dt_if64(int test, dt_u64 a, dt_u64 b) { return b ^ ((a ^ b) & (0 - (dt_u64)test)); }

/* Shifts that give zero for a distance outside 0 to 63. */
DT_FN dt_u64 dt_left(dt_u64 x, int by) { return dt_if64((dt_u32)by < 64, x << (by & 63), 0); }
DT_FN dt_u64 dt_right(dt_u64 x, int by) { return dt_if64((dt_u32)by < 64, x >> (by & 63), 0); }

#define DT_BELOW_ALL (-4096) /* added to a zero's exponent, which is then out of every format's range */

DT_FN dt_number dt_unpack(dt_u64 code, dt_format f) {
    dt_number x;
    dt_u64 magnitude = code & ~dt_sign_bit(f), integer;
    int quantum = -f.bias;
    x.negative = magnitude != code;
    if (dt_is_integer(f)) {
        integer = dt_if64(x.negative, dt_sign_bit(f) - magnitude, magnitude);
    } else {
        int field = (int)(magnitude >> f.mantissa_bits);
        int normal = (field != 0) | (f.family == DT_SCALE);
        integer = (magnitude & dt_mask(f.mantissa_bits)) | (dt_u64)normal << f.mantissa_bits;
        quantum += field + (normal ^ 1) - f.mantissa_bits;
    }
    int zeros = dt_clz64(integer | 1);
    x.significand = integer << zeros;
    x.exponent = quantum + 63 - zeros + DT_BELOW_ALL * (integer == 0);
    x.is_inf = (f.inf_code != 0) & (magnitude == f.inf_code);
    x.is_nan = (f.nan_code != 0) & (x.is_inf ^ 1) & ((magnitude > f.max_code) | (code == f.nan_code));
    x.payload = dt_if64(f.keeps_payload & x.is_nan, dt_left(magnitude, 64 - f.mantissa_bits), 0);
    return x;
}

/* The value that goes into a cast. A flushed one keeps its sign, whether or not `f` has -0. */
DT_FN dt_number dt_unpack_input(dt_u64 code, dt_format f, dt_options options) {
    dt_number x = dt_unpack(code, f);
    int is_flushed = options.flushes_inputs & DT_IS_SUBNORMAL(dt_u64, code, f);
    x.significand = dt_if64(is_flushed, 0, x.significand);
    x.exponent += DT_BELOW_ALL * is_flushed;
    return x;
}

DT_FN dt_result dt_round(dt_number x, dt_rule r, dt_u32 random) {
    dt_format f = r.format;
    dt_result out;
    int integer = dt_is_integer(f), lowest = dt_min_exponent(f), nonzero = x.significand != 0;
    int binade = x.exponent > lowest ? x.exponent : lowest;
    int dropped = 63 - x.exponent + (integer ? -f.bias : binade - f.mantissa_bits);

    dt_u64 magnitude = dt_right(x.significand, dropped);
    dt_u64 rest = dt_left(x.significand, 64 - dropped) | dt_right(x.significand, dropped - 64) |
                  (dt_u64)(nonzero & (dropped > 64));
    if (integer && r.wraps) magnitude |= dt_left(x.significand, -dropped);
    if (!integer) magnitude += (dt_u64)(binade - lowest) << f.mantissa_bits;
    if (f.family == DT_SCALE) { /* no zero below the first binade: clamp to it */
        rest = dt_if64(x.exponent < lowest, 0, rest);
        magnitude = (dt_u64)(binade - lowest);
    }
    dt_u32 sticky = (r.rounding != DT_STOCHASTIC) & ((dt_u32)rest != 0);
    dt_u32 fraction = (dt_u32)(rest >> 32) | sticky, minus = 0 - (dt_u32)x.negative;
    magnitude += dt_rounds_up(fraction, (dt_u32)magnitude, minus, r, random);

    dt_u64 limit = dt_if64(x.negative, r.limit_negative, r.limit_positive);
    if (!integer) limit = dt_if64(x.is_inf, r.limit_inf, limit);
    int overflows = x.is_inf | (((dropped < 0) | (magnitude > limit)) & !(integer && r.wraps));
    magnitude = dt_if64(overflows, limit, magnitude);
    if (integer) {
        out.code = dt_if64(x.negative, 0 - magnitude, magnitude) & dt_mask(f.bits);
    } else if (f.is_signed) {
        int has_sign = x.negative & ((magnitude != 0) | f.has_negative_zero);
        out.code = magnitude | dt_if64(has_sign, dt_sign_bit(f), 0);
    } else {
        out.code = dt_if64(nonzero, dt_if64(x.negative, f.nan_code, magnitude), r.zero_code);
    }
    out.code = dt_if64(x.is_nan, r.nan_code | dt_if64(x.negative, r.nan_sign, 0), out.code);
    out.refused = (x.is_nan & r.refuses_nan) | ((x.is_nan ^ 1) & overflows & r.refuses_overflow);
    if (f.family == DT_BOOL) {
        out.code = (dt_u64)(x.is_nan | nonzero);
        out.refused = 0;
    }
    return out;
}

/* The bits of a code's value in the IEEE format `to`, rounded to nearest if that is narrower. */
DT_FN dt_u64 dt_decode_to(dt_u64 code, dt_format f, dt_format to) {
    dt_number x = dt_unpack(code, f);
    dt_u64 bits = dt_round(x, dt_make_rule(to, DT_NEAREST_EVEN, 0, DT_NAN_RAISE), 0).code;
    dt_u64 payload = x.payload >> (64 - to.mantissa_bits);
    return dt_if64(payload != 0, (bits & ~dt_mask(to.mantissa_bits)) | payload, bits);
}

/* ---- The fast paths: between float32 and a format within its range, on 32-bit integers ---- */

/* Can dt_narrow serve this format, from float32 or the upper word of a float64? */
DT_FN int dt_can_narrow(dt_format f) {
    return (dt_is_integer(f) ? f.bits <= 16 : f.mantissa_bits <= 19 && f.bits <= 31) &&
           f.bias <= 127 && dt_min_exponent(f) <= 127 && dt_max_exponent(f) <= 127;
}

/* How far a is above b, both below 2^31. The unsigned form becomes an intrinsic that Oclgrind lacks. */
DT_FN dt_u32 dt_excess(dt_u32 a, dt_u32 b) { return (int)(a - b) > 0 ? a - b : 0; }

/* Makes exponent field 0 an ordinary binade, by doubling subnormals; smaller values become 0. */
DT_FN dt_u32 dt_extend_down(dt_u32 x, dt_u32 unit) { return dt_excess(x, dt_excess(unit, x)); }

DT_FN dt_u32 dt_narrow_nan(dt_u32 bits, dt_rule r) {
    dt_u32 sign = (0 - (bits >> 31)) & (dt_u32)r.nan_sign;
    return (dt_u32)r.nan_code | sign | (dt_u32)r.refuses_nan << 31;
}

/* `high` holds a sign, an exponent and `width` mantissa bits (23, or 20 for float64), and `low`
 * any further mantissa bits. */
DT_FN dt_u32 dt_narrow(dt_u32 high, dt_u32 low, int width, dt_rule r, dt_u32 random) {
    dt_format f = r.format;
    int integer = dt_is_integer(f);
    dt_u32 minus = 0 - (high >> 31);
    dt_u32 inf = ~DT_SIGN >> width << width, unit = 1u << width;
    dt_u32 lowest = (inf >> (width + 1)) + (dt_u32)dt_min_exponent(f); /* as an exponent field */
    dt_u32 x = high & ~DT_SIGN, marked = x | dt_min(low, 1), dropped, fraction;

    if (f.family == DT_SCALE) {
        x = dt_extend_down(x, unit);
        low = dt_if(x < lowest << width, 0, low);
        x = dt_excess(x, lowest << width);
        dropped = (dt_u32)width;
    } else {
        /* Subtracting the field rebiases a normal result and exposes a subnormal one's leading 1. */
        dt_u32 field = dt_min(dt_max(x >> width, 1), lowest);
        x -= (field - 1) << width;
        dropped = (dt_u32)(width - (integer ? f.bits : f.mantissa_bits)) + lowest - field;
    }
    dt_u32 shift = dt_min(dropped, 31), magnitude = x >> shift;
    fraction = x << (32 - shift);
    if (r.rounding == DT_STOCHASTIC) fraction = (fraction | low >> shift) >> dt_min(dropped - shift, 31);
    else fraction |= dt_min(low, 1);
    magnitude += dt_rounds_up(fraction, magnitude, minus, r, random);

    dt_u32 limit = dt_blend(minus, (dt_u32)r.limit_negative, (dt_u32)r.limit_positive), code;
    if (integer) {
        code = ((dt_min(magnitude, limit) ^ minus) - minus) & (dt_u32)dt_mask(f.bits);
        code |= (limit - magnitude) & (dt_u32)r.refuses_overflow << 31;
    } else {
        code = dt_min(magnitude, dt_if(marked == inf, (dt_u32)r.limit_inf, limit));
        dt_u32 sign = minus & (dt_u32)dt_sign_bit(f);
        if (f.is_signed) code |= f.has_negative_zero ? sign : dt_if(code != 0, sign, 0);
        else code = dt_if(marked == 0, (dt_u32)r.zero_code, dt_blend(minus, (dt_u32)f.nan_code, code));
    }
    if (f.family == DT_BOOL) return dt_min(marked, 1);
    return marked > inf ? dt_narrow_nan(high, r) : code;
}

/* Is this format float32 with the low mantissa bits cut off? */
DT_FN int dt_is_cut_float(dt_format f) {
    return f.bias == 127 && f.is_signed && f.bits == f.mantissa_bits + 9 && f.keeps_payload;
}

/* Rounding float32 to nearest has shortcuts that take half the work of dt_narrow. */
enum { DT_NO_SHORTCUT, DT_ADD_FLOAT, DT_ADD_INTEGER, DT_CUT_MANTISSA, DT_CUT_EXPONENT };

DT_FN int dt_shortcut_for(dt_rule r) {
    dt_format f = r.format;
    if (f.family == DT_SCALE)
        return r.rounding == DT_NEAREST_AWAY && f.bias == 127 && f.bits == 8 ? DT_CUT_EXPONENT : 0;
    if (r.rounding != DT_NEAREST_EVEN || f.bits > 16) return DT_NO_SHORTCUT;
    if (dt_is_cut_float(f)) return DT_CUT_MANTISSA;
    if (DT_FLOAT_UNIT < 1 || f.family == DT_BOOL) return DT_NO_SHORTCUT;
    if (f.family == DT_INT) return DT_ADD_INTEGER;
    /* The sum must stay finite, and float32 subnormals must be too small to matter. */
    return f.mantissa_bits >= 1 && f.max_code >> f.mantissa_bits != 0 &&
           f.bias + f.mantissa_bits <= 126 && dt_max_exponent(f) <= 100 ? DT_ADD_FLOAT : 0;
}

/* The code of any float32 but NaN. An integer saturates, whatever the rule says. */
DT_FN dt_u32 dt_shortcut(dt_u32 bits, int shortcut, dt_rule r) {
    dt_format f = r.format;
    dt_u32 x = bits & ~DT_SIGN, mask = (dt_u32)dt_mask(f.bits), limit = (dt_u32)r.limit_inf;
    dt_u32 dropped = (dt_u32)(23 - f.mantissa_bits), sign = bits & DT_SIGN;
    if (shortcut == DT_CUT_MANTISSA) {
        dt_u32 carried = x + (~DT_SIGN >> (32 - dropped)) + (x >> dropped & 1);
        return (dt_min(carried, limit << dropped) | sign) >> dropped;
    }
    if (shortcut == DT_CUT_EXPONENT) {
        dt_u32 code = dt_min((dt_extend_down(x, 1u << 23) + (1u << 22)) >> 23, limit);
        return dt_if(x == 0, (dt_u32)r.zero_code, dt_max(code, (0 - (bits >> 31)) & mask));
    }
    /* Adding a float whose last place is the target's quantum makes the adder do the rounding, and
     * leaves the rounded significand in the low bits of the sum. */
    if (shortcut == DT_ADD_INTEGER) {
        float quantum = dt_float((dt_u32)(127 - f.bias) << 23), value = dt_float(bits);
        float low = -(float)(int)dt_sign_bit(f) * quantum, high = (float)(int)f.max_code * quantum;
        value = value > low ? value : low;
        value = value < high ? value : high;
        return dt_bits(value + dt_float((dt_u32)(150 - f.bias) << 23 | 1u << 22)) & mask;
    }
    dt_u32 lowest = (dt_u32)(128 - f.bias) << 23;
    dt_u32 clamped = dt_min(x, (limit << dropped) + lowest - (1u << 23));
    dt_u32 binade = dt_max(clamped & DT_INF, lowest);
    /* The addend's low bits cancel the bias of the exponent that is added back afterwards. */
    dt_u32 addend = binade + (dropped << 23) + ((0 - (lowest >> dropped)) & mask);
    dt_u32 code = (dt_bits(dt_float(clamped) + dt_float(addend)) + (binade >> dropped)) << (32 - f.bits);
    if (!f.is_signed) code = bits > DT_SIGN ? (dt_u32)f.nan_code << (32 - f.bits) : code;
    else code |= f.has_negative_zero || code != 0 ? sign : 0;
    return code >> (32 - f.bits);
}

/* Can dt_widen serve this format? */
DT_FN int dt_can_widen(dt_format f) {
    if (dt_is_integer(f)) return f.bits <= 24;
    return f.mantissa_bits <= 23 && f.bias + f.mantissa_bits <= 127 && dt_max_exponent(f) <= 127 &&
           dt_min_exponent(f) <= 127;
}

/* An integer's code as a two's complement int. */
DT_FN int dt_extend(dt_u32 code, dt_format f) {
    return (int)((code ^ (dt_u32)dt_sign_bit(f)) - (dt_u32)dt_sign_bit(f));
}

DT_FN dt_u32 dt_widen(dt_u32 code, dt_format f) {
    if (dt_is_integer(f))
        return dt_bits((float)dt_extend(code, f) * dt_float((dt_u32)(127 - f.bias) << 23));
    dt_u32 magnitude = code & ~(dt_u32)dt_sign_bit(f), moved = magnitude << (23 - f.mantissa_bits);
    dt_u32 bits = moved + ((dt_u32)(127 - f.bias) << 23);
    if (f.family == DT_SCALE) return code > (dt_u32)f.max_code ? DT_NAN : dt_max(bits, 1u << 22);

    /* Converting a small integer is exact, and normalizes a subnormal without counting zeros. */
    float quantum = dt_float((dt_u32)(128 - f.bias - f.mantissa_bits) << 23);
    dt_u32 subnormal = dt_bits((float)(int)magnitude * quantum);
    dt_u32 special = f.keeps_payload ? DT_INF | moved : magnitude == (dt_u32)f.inf_code ? DT_INF : DT_NAN;
    bits = moved < 1u << 23 ? subnormal : bits;
    if (f.nan_code != 0) bits = magnitude > (dt_u32)f.max_code ? special : bits;
    if (f.is_signed && !f.has_negative_zero) bits = code == (dt_u32)f.nan_code ? DT_NAN : bits;
    return bits | (code ^ magnitude) << (32 - f.bits);
}

/* ---- What kernels call: float32 bits to a code and back, by the fastest path that applies ---- */

DT_FN dt_result dt_encode(dt_u32 bits, dt_rule r, dt_u32 random) {
    if (!dt_can_narrow(r.format) || r.wraps) return dt_round(dt_unpack(bits, dt_ieee(32, 23)), r, random);
    int shortcut = r.refuses_overflow ? DT_NO_SHORTCUT : dt_shortcut_for(r);
    dt_u32 code = shortcut ? dt_shortcut(bits, shortcut, r) : dt_narrow(bits, 0, 23, r, random);
    if (shortcut) code = (bits & ~DT_SIGN) > DT_INF ? dt_narrow_nan(bits, r) : code;
    dt_result out = {code & ~DT_REFUSED, (int)(code >> 31)};
    return out;
}

DT_FN dt_u32 dt_decode(dt_u64 code, dt_format f) {
    if (dt_is_cut_float(f)) return (dt_u32)code << (32 - f.bits);
    if (dt_can_widen(f)) return dt_widen((dt_u32)code, f);
    return (dt_u32)dt_decode_to(code, f, dt_ieee(32, 23));
}

/* dt_unpack_input for a format whose values float32 holds. */
DT_FN dt_u32 dt_input_bits(dt_u64 code, dt_format f, dt_options options) {
    dt_u32 bits = dt_decode(code, f);
    return options.flushes_inputs && DT_IS_SUBNORMAL(dt_u64, code, f) ? bits & DT_SIGN : bits;
}

DT_FN dt_result dt_flush_result(dt_result result, dt_format f, dt_options options) {
    if (options.flushes_results) result.code = DT_FLUSH(dt_u64, result.code, f);
    return result;
}

#endif
