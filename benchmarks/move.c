/* The limit: a loop that reads and writes the bytes of a conversion and computes nothing, on the
 * native engine's kind of threads. */
#include "jobs.h"
#include "threads.h"

/* A vector wider than the registers would be kept in memory, which makes this slower than a codec. */
#if defined __AVX512BW__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
typedef uint8_t vector __attribute__((vector_size(VECTOR_BYTES), aligned(1)));
typedef vector line[64 / VECTOR_BYTES];
#define ACROSS_LINE(statement) for (int k = 0; k < 64 / VECTOR_BYTES; k++) statement

#define PARTS (TILE / 512) /* 512 lanes of any width are whole cache lines */

/* A task covers TILE lanes, and reads and writes take turns within it. */
static size_t move_tasks(const job *j, size_t first, size_t last) {
    size_t reads = TILE * (size_t)j->source.width / 512, writes = TILE * (size_t)j->target.width / 512;
    const line *in = (const line *)j->source.data + first * reads;
    line *out = (line *)j->target.data + first * writes;
    vector seen = {0};
    for (size_t part = PARTS * first; part < PARTS * last; part++) {
        for (size_t i = 0; i < reads / PARTS; i++, in++) {
            __builtin_prefetch(in + reads); /* a tile ahead, as the engine does */
            ACROSS_LINE(seen ^= (*in)[k]);
        }
        for (size_t i = 0; i < writes / PARTS; i++, out++) ACROSS_LINE((*out)[k] = seen);
    }
    size_t sum = 0;
    for (int i = 0; i < VECTOR_BYTES; i++) sum += seen[i];
    return sum;
}

size_t move(uint8_t *in, int in_bits, uint8_t *out, int out_bits, size_t count, size_t threads) {
    job j = {.source = {in, 0, in_bits}, .target = {out, 0, out_bits}};
    return run_job(move_tasks, &j, count / TILE, threads);
}
