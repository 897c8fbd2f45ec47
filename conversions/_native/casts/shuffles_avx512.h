/* See shuffles.h. */
typedef __m512i vector;
#define V(operation) _mm512_##operation
#define FIRST_48_BYTES 0x0fff

INLINE vector load_vector(const void *in) { return _mm512_loadu_si512(in); }
INLINE void store_vector(void *out, vector x) { _mm512_storeu_si512(out, x); }
INLINE vector load_halves(const void *in) { return (vector)_mm512_cvtph_ps(_mm256_loadu_si256(in)); }
INLINE vector load_bytes(const void *in) { return _mm512_cvtepu8_epi16(_mm256_loadu_si256(in)); }

INLINE __m512 half_as_floats(vector x, size_t second) {
    return _mm512_cvtph_ps(second ? _mm512_extracti64x4_epi64(x, 1) : _mm512_castsi512_si256(x));
}

INLINE vector in_order(vector packed) {
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
}

INLINE vector load_rows(const void *first, const void *second) {
    vector x = _mm512_broadcast_i32x4(_mm_loadu_si128(first));
    return _mm512_mask_broadcast_i32x4(x, 0xff00, _mm_loadu_si128(second));
}

INLINE vector add_if_above(vector sum, vector amount, vector x, vector threshold) {
    return _mm512_mask_add_epi16(sum, _mm512_cmpgt_epi16_mask(x, threshold), sum, amount);
}

INLINE size_t pack_sixes(const uint8_t *in, size_t n, uint8_t *out) {
    const __m512i bytes = _mm512_set4_epi32(0, 0x0e0d0c0a, 0x09080605, 0x04020100);
    const __m512i words = _mm512_setr_epi32(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
    for (size_t i = 0; i < n / 64; i++) {
        __m512i x = _mm512_maddubs_epi16(_mm512_loadu_si512(in + 64 * i), _mm512_set1_epi16(0x4001));
        x = _mm512_shuffle_epi8(_mm512_madd_epi16(x, _mm512_set1_epi32(0x10000001)), bytes);
        _mm512_mask_storeu_epi32(out + 48 * i, FIRST_48_BYTES, _mm512_permutexvar_epi32(words, x));
    }
    return n / 64 * 64;
}

INLINE size_t unpack_sixes(const uint8_t *in, size_t n, uint8_t *out) {
    const __m512i words = _mm512_setr_epi32(0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0);
    const __m512i bytes = _mm512_set4_epi32(0x0b0a0a09, 0x08070706, 0x05040403, 0x02010100);
    for (size_t i = 0; i < n / 64; i++) {
        __m512i x = _mm512_maskz_loadu_epi32(FIRST_48_BYTES, in + 48 * i);
        x = _mm512_shuffle_epi8(_mm512_permutexvar_epi32(words, x), bytes);
        x = _mm512_srlv_epi16(x, _mm512_set1_epi32(4 << 16)); /* two lanes in each 16 bits */
        x = (x & _mm512_set1_epi16(0x3f)) | (_mm512_slli_epi16(x, 2) & _mm512_set1_epi16(0x3f00));
        _mm512_storeu_si512(out + 64 * i, x);
    }
    return n / 64 * 64;
}

INLINE void pick_nibbles(const uint8_t *in, const dt_u32 *table, dt_u32 *out) {
    /* Each byte goes to a pair of words, the second shifted; the permute reads only four bits. */
    __m512i pairs = _mm512_cvtepu8_epi64(_mm_loadl_epi64((const __m128i *)in));
    pairs |= _mm512_slli_epi64(pairs, 28);
    _mm512_storeu_si512(out, _mm512_permutexvar_epi32(pairs, _mm512_loadu_si512(table)));
}

INLINE __m512i larger(__m512i a, __m512i b, int width) {
    return width == 16 ? _mm512_max_epu16(a, b) : _mm512_max_epu32(a, b);
}

INLINE __m512i block_maxima(const uint8_t *in, int width, int bytes) {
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
