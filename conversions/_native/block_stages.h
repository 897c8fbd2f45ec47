/* The block functions over a tile, which starts `offset` lanes into a run of blocks of `size`. */
#include "codec_stages.h"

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

#ifdef HAS_AVX512
#include <immintrin.h>
#define INLINE static inline TARGET __attribute__((always_inline))

INLINE __m512i larger(__m512i a, __m512i b, int width) {
    return width == 16 ? _mm512_max_epu16(a, b) : _mm512_max_epu32(a, b);
}

/* The maxima of 16 blocks. Compilers reduce each short block on its own, with a shuffle for every
 * halving; folding neighbouring lanes of two vectors into one shares those shuffles. */
INLINE __m512i measure_16_blocks(const uint8_t *in, int width, int bytes) {
    const __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const __m512i odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
    const __m512i magnitude = _mm512_set1_epi32(width == 16 ? 0x7fff7fff : 0x7fffffff);
    int levels = bytes < 64 ? 3 : 4, count = 1 << levels, step = bytes < 64 ? 64 : bytes;
    __m512i v[16];
#pragma GCC unroll 16
    for (int i = 0; i < count; i++) {
        v[i] = _mm512_loadu_si512(in + i * step) & magnitude;
        if (step > 64) v[i] = larger(v[i], _mm512_loadu_si512(in + i * step + 64) & magnitude, width);
    }
#pragma GCC unroll 4
    for (int level = 1; level <= levels; level++)
#pragma GCC unroll 8
        for (int i = 0; i < count >> level; i++)
            v[i] = larger(_mm512_permutex2var_epi32(v[2 * i], even, v[2 * i + 1]),
                          _mm512_permutex2var_epi32(v[2 * i], odd, v[2 * i + 1]), width);
    if (width == 32) return v[0];
    return _mm512_max_epu32(_mm512_slli_epi32(v[0], 16), v[0] & _mm512_set1_epi32(0x7fff0000));
}

/* `measure` for blocks of 16 or 32 float32s or bfloat16s. Gives whether it could. */
STAGE int measure_quickly(lanes in, size_t count, size_t size, dt_u32 *largest) {
    if ((size != 16 && size != 32) || count % 512) return 0;
    size_t n = size == 16 ? count / 256 : count / 512;
#define MEASURE(width, bytes) EACH(_mm512_storeu_si512(largest + 16 * i, \
    measure_16_blocks((const uint8_t *)in.data + 16 * bytes * i, width, bytes)))
    if (in.width == 16) { if (size == 16) MEASURE(16, 32) else MEASURE(16, 64) }
    else { if (size == 16) MEASURE(32, 64) else MEASURE(32, 128) }
    return 1;
}
#else
#define measure_quickly(...) 0
#endif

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
    b.scale.format.keeps_payload = 0;
    b.scale.rounding = DT_NEAREST_EVEN;
    return b;
}

STAGE void choose_scales(const dt_u32 *restrict largest, size_t n, const dt_blocks *blocks,
                         dt_u32 *restrict scales, dt_u32 *restrict factors) {
    dt_blocks b = with_float_scale(*blocks);
    if (!b.scale.format.nan_code) __builtin_unreachable(); /* every scale type has a NaN */
    BY_METHOD(EACH(scales[i] = dt_block_scale(largest[i], b))
              EACH(factors[i] = dt_block_factor(scales[i], b)))
}

STAGE void apply(const dt_u32 *restrict in, const dt_u32 *restrict factors, size_t n,
                 const dt_blocks *blocks, dt_u32 *restrict out) {
    dt_blocks b = *blocks;
    BY_METHOD(EITHER(b.element.rounding > DT_TOWARD_ZERO,
                     EACH(out[i] = dt_block_apply(in[i], factors[i], b))))
}

#define GROUP 64

/* Runs `statement` on whole groups of lanes, and meanwhile fetches the next tile, which `measure`
 * would otherwise wait for. */
#define EACH_PREFETCHING(in, width, statement)                                           \
    for (size_t group = 0; group < n; group += GROUP) {                                  \
        uintptr_t ahead = (uintptr_t)in + (TILE + group) * (size_t)width / 8;            \
        for (size_t line = 0; line < GROUP * (size_t)width / 8; line += 64)              \
            __builtin_prefetch((void *)(ahead + line), 0, 2);                            \
        for (size_t i = group, k = 0; k < GROUP; i++, k++) { statement; }                \
    }

/* `apply` and a shortcut in one loop, for finite blocks of elements that fit a byte. */
STAGE void quantize_quickly(const void *restrict in, int width, const dt_u32 *restrict factors,
                            size_t n, const dt_blocks *blocks, int shortcut, uint8_t *restrict out) {
    dt_blocks b = *blocks;
    dt_rule r = b.element;
    b.element.rounding = DT_NEAREST_EVEN;
#define QUANTIZE(as)                                                                     \
    b.method = as;                                                                       \
    BY_SOURCE(width, BY_SIGNED_SHORTCUT(EACH_PREFETCHING(in, width,                      \
        dt_u32 scaled = dt_block_scaled(get_float(in, width, i), factors[i], b);         \
        out[i] = (uint8_t)dt_shortcut(scaled, shortcut, r))))
    if (!dt_block_divides(b)) { QUANTIZE(DT_FLOOR) }
    else if (b.method == DT_PLAIN) { QUANTIZE(DT_PLAIN) }
    else { QUANTIZE(DT_MODELOPT) }
}

STAGE void units(const void *restrict scales, int width, size_t n, const dt_blocks *blocks,
                 dt_u32 *restrict out) {
    dt_blocks b = *blocks;
    b.scale.format.family = DT_FLOAT;
    EACH(out[i] = get(scales, width, i))
    BY_METHOD(EACH(out[i] = dt_block_unit(out[i], b)))
}

STAGE void restore(const dt_u32 *restrict in, const dt_u32 *restrict unit, size_t n,
                   dt_u32 *restrict out) {
    EACH(out[i] = dt_block_value(in[i], unit[i]))
}
