/* The limit: a loop that reads and writes the bytes of a conversion and computes nothing, on the
 * native engine's own threads. */
#include "jobs.h"
#include "threads.h"

typedef uint8_t line __attribute__((vector_size(64), aligned(1)));

#define PARTS (TILE / 512) /* 512 lanes of any width are whole cache lines */

/* A task covers TILE lanes, and reads and writes take turns within it. */
static size_t move_tasks(const job *j, size_t first, size_t last) {
    size_t reads = TILE * (size_t)j->source.width / 512, writes = TILE * (size_t)j->target.width / 512;
    const line *in = (const line *)j->source.data + first * reads;
    line *out = (line *)j->target.data + first * writes, seen = {0};
    for (size_t part = PARTS * first; part < PARTS * last; part++) {
        for (size_t i = 0; i < reads / PARTS; i++) {
            __builtin_prefetch(in + reads); /* a tile ahead, as the engine does */
            seen ^= *in++;
        }
        for (size_t i = 0; i < writes / PARTS; i++) *out++ = seen;
    }
    size_t sum = 0;
    for (int i = 0; i < 64; i++) sum += seen[i];
    return sum;
}

size_t move(uint8_t *in, int in_bits, uint8_t *out, int out_bits, size_t count, size_t threads) {
    job j = {.source = {in, 0, in_bits}, .target = {out, 0, out_bits}};
    return run_job(move_tasks, &j, count / TILE, threads);
}
