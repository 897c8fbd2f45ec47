/* See shuffles.h. */
typedef __m256i vector;
#define V(operation) _mm256_##operation

INLINE vector load_vector(const void *in) { return _mm256_loadu_si256(in); }
INLINE void store_vector(void *out, vector x) { _mm256_storeu_si256(out, x); }
INLINE vector load_halves(const void *in) { return (vector)_mm256_cvtph_ps(_mm_loadu_si128(in)); }
INLINE vector load_bytes(const void *in) { return _mm256_cvtepu8_epi16(_mm_loadu_si128(in)); }
INLINE vector in_order(vector packed) { return _mm256_permute4x64_epi64(packed, 0xd8); }

INLINE __m256 half_as_floats(vector x, size_t second) {
    return _mm256_cvtph_ps(second ? _mm256_extracti128_si256(x, 1) : _mm256_castsi256_si128(x));
}

INLINE vector load_rows(const void *first, const void *second) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(first));
}

INLINE vector add_if_above(vector sum, vector amount, vector x, vector threshold) {
    return _mm256_add_epi16(sum, amount & _mm256_cmpgt_epi16(x, threshold));
}

INLINE size_t pack_sixes(const uint8_t *in, size_t n, uint8_t *out) {
    const vector bytes = _mm256_setr_epi32(0x04020100, 0x09080605, 0x0e0d0c0a, 0,
                                           0x04020100, 0x09080605, 0x0e0d0c0a, 0);
    const vector words = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0);
    for (size_t i = 0; i < n / 32; i++) {
        vector x = _mm256_maddubs_epi16(load_vector(in + 32 * i), _mm256_set1_epi16(0x4001));
        x = _mm256_shuffle_epi8(_mm256_madd_epi16(x, _mm256_set1_epi32(0x10000001)), bytes);
        x = _mm256_permutevar8x32_epi32(x, words);
        memcpy(out + 24 * i, &x, 24);
    }
    return n / 32 * 32;
}

INLINE size_t unpack_sixes(const uint8_t *in, size_t n, uint8_t *out) {
    /* The upper half is read four bytes early, so that it ends where the 24 bytes do. */
    const vector bytes = _mm256_setr_epi32(0x02010100, 0x05040403, 0x08070706, 0x0b0a0a09,
                                           0x06050504, 0x09080807, 0x0c0b0b0a, 0x0f0e0e0d);
    for (size_t i = 0; i < n / 32; i++) {
        vector x = _mm256_loadu2_m128i((const __m128i *)(in + 24 * i + 8), (const __m128i *)(in + 24 * i));
        x = _mm256_shuffle_epi8(x, bytes);
        x = _mm256_blend_epi16(x, _mm256_srli_epi16(x, 4), 0xaa); /* two lanes in each 16 bits */
        x = (x & _mm256_set1_epi16(0x3f)) | (_mm256_slli_epi16(x, 2) & _mm256_set1_epi16(0x3f00));
        _mm256_storeu_si256((vector *)(out + 32 * i), x);
    }
    return n / 32 * 32;
}

INLINE void pick_nibbles(const uint8_t *in, const dt_u32 *table, dt_u32 *out) {
    const __m256 low = _mm256_loadu_ps((const float *)table), high = _mm256_loadu_ps((const float *)table + 8);
    for (int half = 0; half < 2; half++) {
        int word;
        memcpy(&word, in + 4 * half, 4);
        /* The permutes read three bits of a code, and the blend its fourth. */
        vector x = _mm256_srlv_epi32(_mm256_set1_epi32(word), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
        _mm256_storeu_ps((float *)out + 8 * half,
                         _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, x), _mm256_permutevar8x32_ps(high, x),
                                          (__m256)_mm256_slli_epi32(x, 28)));
    }
}

INLINE vector larger(vector a, vector b, int width) {
    return width == 16 ? _mm256_max_epu16(a, b) : _mm256_max_epu32(a, b);
}

/* Within each half, the larger of each two neighbouring words of a, then of b. */
INLINE vector fold(vector a, vector b, int width) {
    return larger((vector)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88),
                  (vector)_mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd), width);
}

INLINE vector block_maxima(const uint8_t *in, int width, int bytes) {
    const vector magnitude = _mm256_set1_epi32(width == 16 ? 0x7fff7fff : 0x7fffffff);
    vector v[8] = {0};
#pragma GCC unroll 32
    for (int at = 0; at < 8 * bytes; at += 32)
        v[at / bytes] = larger(v[at / bytes], load_vector(in + at) & magnitude, width);
    vector low = fold(fold(v[0], v[1], width), fold(v[2], v[3], width), width);
    vector high = fold(fold(v[4], v[5], width), fold(v[6], v[7], width), width);
    vector x = larger(_mm256_permute2x128_si256(low, high, 0x21), _mm256_blend_epi32(low, high, 0xf0), width);
    if (width == 32) return x;
    return _mm256_max_epu32(_mm256_slli_epi32(x, 16), x & _mm256_set1_epi32(0x7fff0000));
}
