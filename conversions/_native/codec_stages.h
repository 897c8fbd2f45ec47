/* The codec's functions over a tile. */
#include "tiles.h"

STAGE void draw(dt_u64 key, dt_u64 first, size_t n, dt_u32 *restrict out) {
    dt_u32 low = (dt_u32)first, high = (dt_u32)(first >> 32);
    for (dt_u32 i = 0; i < (dt_u32)n; i++) out[i] = dt_random(key, low + i, high + (low + i < low));
}

DT_FN int can_widen(dt_format f) { return dt_can_widen(f) || dt_is_cut_float(f); }

/* Gives float32 bits, which stay where they are if the lanes are float32. */
STAGE const dt_u32 *widen(const void *restrict in, int width, size_t n, dt_format f,
                          dt_u32 *restrict out) {
#define WIDEN EACH(out[i] = dt_widen(get(in, width, i), f))
    if (dt_is_cut_float(f)) {
        if (f.bits == 32) return in;
        if (width == 16) EACH(out[i] = get(in, 16, i) << 16)
        else EACH(out[i] = get(in, 32, i) << (32 - f.bits))
    } else if (dt_is_integer(f)) {
        BY_WIDTH(width, WIDEN)
    } else if (f.family == DT_SCALE) {
        BY_WIDTH(width, WIDEN)
    } else if (f.keeps_payload) {
        f.has_negative_zero = f.nan_code = 1;
        BY_WIDTH(width, WIDEN)
    } else if (f.nan_code == 0) {
        f.has_negative_zero = 1;
        BY_WIDTH(width, WIDEN)
    } else if (f.is_signed && !f.has_negative_zero) {
        BY_WIDTH(width, WIDEN)
    } else {
        f.has_negative_zero = 1;
        BY_WIDTH(width, WIDEN)
    }
    return out;
}

STAGE void extend(const uint8_t *restrict in, size_t n, dt_format f, uint8_t *restrict out) {
    EACH(out[i] = (uint8_t)dt_extend(in[i], f))
}

#define BY_FAMILY(loop)                                                                  \
    if (r.format.family == DT_BOOL) { r.format.family = DT_BOOL; loop }                  \
    else if (r.format.family == DT_INT) { r.format.family = DT_INT; loop }               \
    else if (r.format.family == DT_SCALE) { r.format.family = DT_SCALE; r.format.is_signed = 0; loop } \
    else if (r.format.is_signed) { r.format.family = DT_FLOAT; r.format.is_signed = 1; EITHER(r.format.has_negative_zero, loop) } \
    else { r.format.family = DT_FLOAT; r.format.is_signed = 0; loop }

#define NARROW(high, low, width)                                                         \
    if (r.rounding == DT_STOCHASTIC) {                                                   \
        BY_FAMILY(EACH(out[i] = dt_narrow(high, low, width, r, random[i])))              \
    } else {                                                                             \
        r.rounding = DT_UP; /* any fixed mode: the rule's constants tell them apart */   \
        BY_FAMILY(EACH(out[i] = dt_narrow(high, low, width, r, 0)))                      \
    }

STAGE void narrow(const dt_u32 *restrict in, size_t n, const dt_rule *rule,
                  const dt_u32 *restrict random, dt_u32 *restrict out) {
    dt_rule r = *rule;
    NARROW(in[i], 0, 23)
}

STAGE void narrow_double(const dt_u32 *restrict in, size_t n, const dt_rule *rule,
                         const dt_u32 *restrict random, dt_u32 *restrict out) {
    dt_rule r = *rule;
    NARROW(in[2 * i + 1], in[2 * i], 20)
}

/* Any format to any other, as dt_u32 or dt_u64. Gives the first lane refused, or n. */
STAGE size_t general(lanes in, size_t n, dt_format f, const step *s, const dt_u32 *random, void *out) {
    dt_rule r = s->rule;
    dt_format decoded = r.format.bits > 32 ? dt_ieee(64, 52) : dt_ieee(32, 23);
    for (size_t i = 0; i < n; i++) {
        dt_u64 code = in.width > 32 ? ((const dt_u64 *)in.data)[i] : get(in.data, in.width, i);
        dt_result result = {0, 0};
        if (s->decodes) result.code = dt_decode_to(code, f, decoded);
        else result = dt_round(dt_unpack(code, f), r, random ? random[i] : 0);
        if (result.refused) return i;
        if (r.format.bits > 32) ((dt_u64 *)out)[i] = result.code;
        else ((dt_u32 *)out)[i] = (dt_u32)result.code;
    }
    return n;
}

/* ---- The hot loops: float32 or bfloat16 to codes of 8 or 16 bits, with no stop in between ---- */

#define GROUP 64 /* lanes between prefetches; a tile is whole groups, or it goes the long way */

DT_FN int is_float_or_bfloat(dt_format f) { return dt_is_cut_float(f) && is_container(f.bits); }
DT_FN dt_u32 get_float(const void *in, int width, size_t i) { return get(in, width, i) << (32 - width); }

/* Runs `statement` on each lane, and meanwhile fetches the next tile, which other stages of a
 * block job would otherwise wait for. */
#define EACH_PREFETCHING(in, width, statement)                                           \
    for (size_t group = 0; group < n; group += GROUP) {                                  \
        for (size_t line = 0; line < GROUP * (size_t)width / 8; line += 64)              \
            __builtin_prefetch((void *)((uintptr_t)in + (TILE + group) * (size_t)width / 8 + line), 0, 2); \
        for (size_t i = group, k = 0; k < GROUP; i++, k++) { statement; }                \
    }

#define BY_SOURCE(width, loop) if (width == 16) { loop } else { width = 32; loop }

#define BY_SIGNED_SHORTCUT(loop)                                                         \
    if (shortcut == DT_ADD_INTEGER) { loop }                                             \
    else { shortcut = DT_ADD_FLOAT; r.format.is_signed = 1; EITHER(r.format.has_negative_zero, loop) }

/* Gives 0 if a lane was out of the shortcut's reach, and the tile must be done again. */
STAGE int encode_quickly(const void *restrict in, int width, size_t n, const dt_rule *rule,
                         int shortcut, void *restrict out) {
    dt_rule r = *rule;
    /* Negative values are beyond an unsigned integer's reach, so there the sign is watched too. */
    dt_u32 reach = r.refuses_overflow ? dt_bits((float)r.format.max_code) : DT_INF, largest = 0;
    dt_u32 sign = r.refuses_overflow && !r.format.is_signed ? DT_SIGN : 0;
#define ENCODE(to)                                                                       \
    BY_SOURCE(width, EACH(dt_u32 bits = get_float(in, width, i);                         \
                          dt_u32 watched = shortcut == DT_ADD_INTEGER ? ~DT_SIGN | sign : ~DT_SIGN; \
                          largest = dt_max(largest, bits & watched);                     \
                          put(out, to, i, dt_shortcut(bits, shortcut, r))))
#define ENCODE_EITHER if (r.format.bits <= 8) { ENCODE(8) } else { ENCODE(16) }
    if (shortcut == DT_CUT_EXPONENT) { ENCODE(8) }
    else if (shortcut == DT_CUT_MANTISSA) { ENCODE(16) }
    else if (shortcut == DT_ADD_FLOAT && !r.format.is_signed) { ENCODE_EITHER }
    else { BY_SIGNED_SHORTCUT(ENCODE_EITHER) }
    return largest <= reach;
}
