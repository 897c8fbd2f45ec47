/* Plain loops over one tile, written for the compiler to vectorize. A tile holds one dt_u32 a
 * lane, or one dt_u64 for a 64-bit format. A loop that is repeated under assignments such as
 * `r.rounding = DT_STOCHASTIC` is being specialized: the constant folds the codec's tests away. */
#include "jobs.h"

#define STAGE static TARGET __attribute__((noinline))
#define EACH(statement) for (size_t i = 0; i < n; i++) { statement; }

typedef union {
    dt_u64 wide[TILE];
    dt_u32 lanes[TILE];
    uint16_t pairs[TILE];
    uint8_t bytes[TILE];
} __attribute__((aligned(64))) tile;

DT_FN uint8_t *address(stream s, size_t row, size_t column) {
    return s.data + row * s.row_bytes + column * (size_t)s.width / 8;
}

/* ---- Between streams and tiles ---- */

/* Eight lanes of under 8 bits, from one a byte to dense and back, by halving their number. */
DT_FN dt_u64 repeat(int bits, int period) { return dt_mask(bits) * (~(dt_u64)0 / dt_mask(period)); }
DT_FN dt_u64 join(dt_u64 x, int bits, int gap) {
    return (x & repeat(bits, 2 * gap)) | (x >> gap & repeat(bits, 2 * gap)) << bits;
}
DT_FN dt_u64 split(dt_u64 x, int bits, int gap) {
    return (x & repeat(bits, 2 * gap)) | (x >> bits & repeat(bits, 2 * gap)) << gap;
}

STAGE void unpack_bytes(const uint8_t *restrict in, size_t count, int width, tile *restrict out) {
    size_t size = pieces(count * (size_t)width, 8), n = pieces(count, 8), whole = 0;
    if (width == 4) {
        for (size_t i = 0; i < size; i++) out->pairs[i] = (uint16_t)((in[i] | in[i] << 4) & 0x0f0f);
        return;
    }
    if (size >= 8) whole = (size - 8) / (size_t)width + 1;
#pragma GCC unroll 8
    for (size_t i = 0; i < whole; i++) memcpy(&out->wide[i], in + i * (size_t)width, 8);
    dt_u64 rest = 0; /* fewer than 8 bytes are left */
    for (size_t at = size; at > whole * (size_t)width; at--) rest = rest << 8 | in[at - 1];
    for (size_t i = whole; i < n; i++, rest >>= 8 * width) out->wide[i] = rest;
    EACH(out->wide[i] = split(split(split(out->wide[i], 4 * width, 32), 2 * width, 16), width, 8))
}

STAGE void pack_bytes(tile *restrict in, size_t count, int width, uint8_t *restrict out) {
    size_t size = pieces(count * (size_t)width, 8), n = pieces(count, 8), whole = 0;
    for (size_t i = count; i < 8 * n; i++) in->bytes[i] = 0;
    if (width == 4) {
        for (size_t i = 0; i < size; i++) out[i] = (uint8_t)(in->pairs[i] | in->pairs[i] >> 4);
        return;
    }
    EACH(in->wide[i] = join(join(join(in->wide[i], width, 8), 2 * width, 16), 4 * width, 32))
    if (size >= 8) whole = (size - 8) / (size_t)width + 1;
#pragma GCC unroll 8
    for (size_t i = 0; i < whole; i++) memcpy(out + i * (size_t)width, &in->wide[i], 8);
    for (size_t i = whole, at = whole * (size_t)width; i < n; i++)
        for (int byte = 0; byte < width && at < size; byte++) out[at++] = in->bytes[8 * i + (size_t)byte];
}

/* Gives the lanes, which stay where they are if they already have a tile's layout. */
STAGE const void *load(const uint8_t *restrict in, size_t n, int width, dt_u32 *restrict out) {
    if (width >= 32) return in;
    if (width == 16) {
        EACH(out[i] = ((const uint16_t *)in)[i])
    } else if (width <= 8) {
        tile bytes;
        const uint8_t *lanes = width < 8 ? bytes.bytes : in;
        if (width < 8) unpack_bytes(in, n, width, &bytes);
        EACH(out[i] = lanes[i])
    } else {
        dt_u64 held = 0;
        int count = 0;
        EACH(for (; count < width; count += 8) held |= (dt_u64)*in++ << count;
             out[i] = (dt_u32)(held & dt_mask(width)); held >>= width; count -= width)
    }
    return out;
}

STAGE void store(const dt_u32 *restrict in, size_t n, int width, uint8_t *restrict out) {
    if (width >= 32) {
        memcpy(out, in, n * (size_t)width / 8);
    } else if (width == 16) {
        EACH(((uint16_t *)out)[i] = (uint16_t)in[i])
    } else if (width <= 8) {
        tile bytes;
        uint8_t *lanes = width < 8 ? bytes.bytes : out;
        EACH(lanes[i] = (uint8_t)in[i])
        if (width < 8) pack_bytes(&bytes, n, width, out);
    } else {
        dt_u64 held = 0;
        int count = 0;
        EACH(held |= (dt_u64)in[i] << count;
             for (count += width; count >= 8; count -= 8, held >>= 8) *out++ = (uint8_t)held)
        if (count) *out = (uint8_t)held;
    }
}

/* The first lane with any of these bits, or n. */
STAGE size_t find(const dt_u32 *in, size_t n, dt_u32 bits) {
    dt_u32 seen = 0;
    EACH(seen |= in[i])
    if (seen & bits) EACH(if (in[i] & bits) return i)
    return n;
}

STAGE void draw(dt_u64 key, dt_u64 first, size_t n, dt_u32 *restrict out) {
    dt_u32 low = (dt_u32)first, high = (dt_u32)(first >> 32);
    for (dt_u32 i = 0; i < (dt_u32)n; i++) out[i] = dt_random(key, low + i, high + (low + i < low));
}

/* ---- Arithmetic ---- */

DT_FN int can_widen(dt_format f) { return dt_can_widen(f) || dt_is_cut_float(f); }

/* Gives float32 bits, which stay where they are if the lanes are float32. */
STAGE const dt_u32 *widen(const dt_u32 *restrict in, size_t n, dt_format f, dt_u32 *restrict out) {
    if (dt_is_cut_float(f)) {
        if (f.bits == 32) return in;
        EACH(out[i] = in[i] << (32 - f.bits))
    } else if (dt_is_integer(f)) {
        EACH(out[i] = dt_widen(in[i], f))
    } else if (f.family == DT_SCALE) {
        EACH(out[i] = dt_widen(in[i], f))
    } else {
        EACH(out[i] = dt_widen(in[i], f))
    }
    return out;
}

STAGE void extend(const dt_u32 *restrict in, size_t n, dt_format f, int bits, dt_u32 *restrict out) {
    EACH(out[i] = (dt_u32)dt_extend(in[i], f) & (dt_u32)dt_mask(bits))
}

#define BY_FAMILY(loop)                                                                  \
    if (r.format.family == DT_BOOL) { r.format.family = DT_BOOL; loop }                  \
    else if (r.format.family == DT_INT) { r.format.family = DT_INT; loop }               \
    else if (r.format.family == DT_SCALE) { r.format.family = DT_SCALE; r.format.is_signed = 0; loop } \
    else if (r.format.is_signed) { r.format.family = DT_FLOAT; r.format.is_signed = 1; loop } \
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
    if (!dt_can_narrow_even(r)) {
        NARROW(in[i], 0, 23)
    } else if (r.format.is_signed) {
        r.format.is_signed = 1;
        EACH(out[i] = dt_narrow_even(in[i], r))
    } else {
        EACH(out[i] = dt_narrow_even(in[i], r))
    }
}

STAGE void narrow_double(const dt_u32 *restrict in, size_t n, const dt_rule *rule,
                         const dt_u32 *restrict random, dt_u32 *restrict out) {
    dt_rule r = *rule;
    NARROW(in[2 * i + 1], in[2 * i], 20)
}

/* Any format to any other. Gives the first lane refused, or n. */
STAGE size_t general(const void *restrict in, size_t n, dt_format f, const step *s,
                     const dt_u32 *restrict random, void *restrict out) {
    dt_rule r = s->rule;
    for (size_t i = 0; i < n; i++) {
        dt_u64 code = f.bits > 32 ? ((const dt_u64 *)in)[i] : ((const dt_u32 *)in)[i];
        dt_result result = {0, 0};
        if (s->decodes) result.code = dt_decode_to(code, f, r.format.bits > 32 ? dt_ieee(64, 52) : dt_ieee(32, 23));
        else result = dt_round(dt_unpack(code, f), r, random ? random[i] : 0);
        if (result.refused) return i;
        if (r.format.bits > 32) ((dt_u64 *)out)[i] = result.code;
        else ((dt_u32 *)out)[i] = (dt_u32)result.code;
    }
    return n;
}

/* ---- Blocks. A tile starts `offset` lanes into a run of blocks of `size` lanes ---- */

DT_FN dt_u32 largest_of(const dt_u32 *in, size_t n, dt_u32 largest) {
    EACH(largest = dt_max(largest, in[i] & ~DT_SIGN))
    return largest;
}

DT_FN void fill(dt_u32 *out, size_t n, dt_u32 value) { EACH(out[i] = value) }

/* Runs `statement` on lanes [at, at + length) of each `block`, with the usual sizes unrolled. */
#define WHOLE_BLOCKS(known, statement)                                                   \
    if (size == known && offset == 0)                                                    \
        for (; at + known <= n; at += known, block++) { size_t length = known; statement; }
#define EACH_BLOCK(statement)                                                            \
    size_t at = 0, block = offset ? offset / size : 0;                                   \
    WHOLE_BLOCKS(1, statement) WHOLE_BLOCKS(16, statement) WHOLE_BLOCKS(32, statement)   \
    for (size_t length; at < n; at += length, block++) {                                 \
        length = least((block + 1) * size - offset, n) - at;                             \
        statement;                                                                       \
    }

STAGE void measure(const dt_u32 *restrict in, size_t n, size_t offset, size_t size,
                   dt_u32 *restrict largest) {
    EACH_BLOCK(largest[block] = largest_of(in + at, length, largest[block]))
}

STAGE void spread(const dt_u32 *restrict factors, size_t n, size_t offset, size_t size,
                  dt_u32 *restrict out) {
    EACH_BLOCK(fill(out + at, length, factors[block]))
}

#define BY_METHOD(loop)                                                                  \
    if (b.method <= DT_RCEIL) { loop }                                                   \
    else if (b.method == DT_PLAIN) { loop }                                              \
    else if (b.method == DT_MODELOPT) { loop }                                           \
    else if (b.method == DT_TORCHAO) { loop }                                            \
    else { b.method = DT_COMPRESSED_TENSORS; loop }

/* The scale of a two-level recipe is a narrow float, rounded to nearest. */
DT_FN dt_blocks with_float_scale(dt_blocks b) {
    b.scale.format.family = DT_FLOAT;
    b.scale.format.is_signed = 0;
    b.scale.rounding = DT_NEAREST_EVEN;
    return b;
}

STAGE void choose_scales(const dt_u32 *restrict largest, size_t n, const dt_blocks *blocks,
                         dt_u32 *restrict scales, dt_u32 *restrict factors) {
    dt_blocks b = with_float_scale(*blocks);
    BY_METHOD(EACH(scales[i] = dt_block_scale(largest[i], b))
              EACH(factors[i] = dt_block_factor(scales[i], b)))
}

STAGE void apply(const dt_u32 *restrict in, const dt_u32 *restrict factors, size_t n,
                 const dt_blocks *blocks, dt_u32 *restrict out) {
    dt_blocks b = *blocks;
    if (b.method <= DT_RCEIL && b.element.rounding > DT_TOWARD_ZERO) {
        EACH(out[i] = dt_block_apply(in[i], factors[i], b))
    } else {
        b.element.rounding = DT_NEAREST_EVEN;
        BY_METHOD(EACH(out[i] = dt_block_apply(in[i], factors[i], b)))
    }
}

STAGE void units(const dt_u32 *restrict scales, size_t n, const dt_blocks *blocks,
                 dt_u32 *restrict out) {
    dt_blocks b = *blocks;
    b.scale.format.family = DT_FLOAT;
    BY_METHOD(EACH(out[i] = dt_block_unit(scales[i], b)))
}

STAGE void restore(const dt_u32 *restrict in, const dt_u32 *restrict unit, size_t n,
                   dt_u32 *restrict out) {
    EACH(out[i] = dt_block_value(in[i], unit[i]))
}
