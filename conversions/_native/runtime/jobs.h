/* What module.c hands to the loops. A job is cut into numbered tasks that threads share out. */
#include "tasks.h"

#include "../portable/dt_codec.h"
#include "../portable/dt_blocks.h"

#define TILE 2048 /* lanes that pass through the stages together, in the first-level cache */

/* Rows of lanes. A lane is `width` bits of a little-endian stream, and a row starts on a byte. */
typedef struct {
    uint8_t *data;
    size_t row_bytes;
    int width;
} stream;

typedef struct {
    dt_rule rule;
    int decodes; /* the target is float32 or float64, and holds every value of the source */
} step;

/* Lanes of the source format go through no step (packing), one, or two (round_to). */
typedef struct {
    dt_format source;
    int step_count;
    step steps[2];
} plan;

/* A value overflows outside [low, high], or over 1 / `parts` beyond a result at its limit. */
typedef struct {
    float low, high, parts;
} bounds;

/* What a Steps of scaling.py has beside its arrays. */
enum { NEAREST, FLOOR, AWAY };
typedef struct {
    int divides, narrows, finish, shift;
} manner;

struct job {
    plan plan;
    stream source, target;
    size_t rows, columns;
    const dt_u32 *random; /* the caller's bits, or NULL to draw them from the key */
    dt_u64 key, first_index;

    /* Block jobs only. Blocks do not cross from one batch of `batch_rows` rows to the next. */
    dt_blocks blocks;
    stream scales;
    int chooses; /* `quantize` writes the scales; otherwise it reads them */
    stream levels, zero_points, offsets; /* for `dequantize`; those that a scheme lacks have no data */
    stream per_block[3]; /* float32s: what `extremes` finds, or the terms of `run_steps` */
    manner steps;
    size_t batch_rows, block_rows, block_columns;
    size_t span; /* columns in a task: whole blocks, and whole bytes of packed elements */

    /* `sum_errors` only, whose `target` holds the rounded values. */
    stream at_limit, sums;
    bounds bounds;
};

/* Conversions give the index of the first lane refused, quantize gives 0 if it met NaN or Inf, and
 * `largest` gives the complement of the largest float32 magnitude, so that the minimum over all
 * tasks is always the answer. */
typedef struct {
    worker convert, largest, quantize, dequantize, extremes, run_steps, sum_errors;
} workers;

extern const workers portable_workers, avx2_workers, avx512_workers;
