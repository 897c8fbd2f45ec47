/* The shuffles that compilers do not find from plain loops. An instruction set's SHUFFLES has:
 *
 * V  The intrinsic of this name for its vectors.
 * load_halves  Half values as a vector of float32s.
 * load_bytes  Bytes as a vector of 16-bit lanes.
 * half_as_floats  The first or the second half of a vector of Half values.
 * load_rows  A 16-byte table for byte shuffles, one for each 16 lanes of 16 bits.
 * in_order  Undoes the interleaving of a pack, which works within each 16 bytes.
 * add_if_above  In signed 16-bit lanes.
 * pack_sixes, unpack_sixes  Six-bit lanes, a vector of bytes at a time. Two multiply-adds join them
 *     in fours, and the gaps are closed. They say how many they did; the plain loop does the rest.
 * pick_nibbles  Sixteen packed 4-bit codes to their entries in a table, which stays in registers.
 * block_maxima  The largest magnitudes of as many blocks as a vector has words. Compilers reduce each
 *     short block on its own, with a shuffle for every halving; folding neighbouring lanes of two
 *     vectors into one shares those shuffles. */
#ifndef SHUFFLES
#define pack_sixes(...) 0
#define unpack_sixes(...) 0
#define measure_quickly(...) 0
#else
#include <immintrin.h>
#define INLINE static inline TARGET __attribute__((always_inline))
#include SHUFFLES

/* `measure` for blocks of 16 or 32 float32s or bfloat16s. Gives whether it could. */
STAGE int measure_quickly(lanes in, size_t count, size_t size, dt_u32 *largest) {
    const size_t words = sizeof(vector) / 4;
    if ((size != 16 && size != 32) || count % (32 * words)) return 0;
    size_t n = size == 16 ? count / (16 * words) : count / (32 * words);
#define MEASURE(width, bytes) EACH(                                                      \
    vector x = block_maxima((const uint8_t *)in.data + words * bytes * i, width, bytes); \
    memcpy(largest + words * i, &x, sizeof x))
    if (in.width == 16) { if (size == 16) MEASURE(16, 32) else MEASURE(16, 64) }
    else { if (size == 16) MEASURE(32, 64) else MEASURE(32, 128) }
    return 1;
}
#endif
