/* The jobs, as chains of stages. Each instruction set compiles this once, with its own TARGET. */
#include "stages.h"

static TARGET const dt_u32 *random_bits(const job *j, const dt_rule *rule, size_t index, size_t n,
                                        tile *space) {
    if (rule->rounding != DT_STOCHASTIC) return NULL;
    if (j->random) return j->random + index;
    draw(j->key, j->first_index + index, n, space->lanes);
    return space->lanes;
}

/* Converts a tile by the fastest path that applies. Gives the first lane refused, or n. */
static TARGET size_t run_step(const void *in, size_t n, dt_format from, const step *s,
                              const dt_u32 *random, void *out) {
    const dt_rule *r = &s->rule;
    dt_format to = r->format;
    tile floats;
    if (s->decodes && to.bits == 32 && can_widen(from)) {
        if (widen(in, n, from, out) != out) memcpy(out, in, 4 * n);
        return n;
    }
    if (dt_is_integer(from) && to.family == DT_INT && to.bits <= 32 && from.bits <= 32 &&
        from.max_code <= to.max_code && from.is_signed <= to.is_signed) {
        extend(in, n, from, to.bits, out);
        return n;
    }
    if (dt_can_narrow(to) && can_widen(from))
        narrow(widen(in, n, from, floats.lanes), n, r, random, out);
    else if (dt_can_narrow(to) && from.bits == 64 && from.family == DT_FLOAT)
        narrow_double(in, n, r, random, out);
    else
        return general(in, n, from, s, random, out);
    return r->refuses_nan || r->refuses_overflow ? find(out, n, DT_REFUSED) : n;
}

/* A task is one tile of one row. */
static TARGET size_t convert(const job *j, size_t first, size_t last) {
    const plan *p = &j->plan;
    size_t per_row = pieces(j->columns, TILE), row = first / per_row, column = first % per_row * TILE;
    tile loaded, results[2], drawn;
    for (size_t task = first; task < last; task++) {
        size_t n = least(TILE, j->columns - column), index = row * j->columns + column, fault = n;
        uint8_t *out = address(j->target, row, column);
        dt_format format = p->source;
        const void *lanes = load(address(j->source, row, column), n, j->source.width, loaded.lanes);
        if (format.bits < j->source.width) fault = find(lanes, n, ~(dt_u32)dt_mask(format.bits));
        for (int k = 0; k < p->step_count && fault == n; k++) {
            const step *s = &p->steps[k];
            void *result = k + 1 == p->step_count && j->target.width >= 32 ? (void *)out : &results[k];
            fault = run_step(lanes, n, format, s, random_bits(j, &s->rule, index, n, &drawn), result);
            lanes = result;
            format = s->rule.format;
        }
        if (fault < n) return index + fault;
        if (lanes != out) store(lanes, n, j->target.width, out);
        column += n;
        if (column == j->columns) {
            size_t used = pieces(column * (size_t)j->target.width, 8);
            if (used < j->target.row_bytes)
                memset(address(j->target, row, 0) + used, 0, j->target.row_bytes - used);
            column = 0;
            row++;
        }
    }
    return NO_FAULT;
}

static TARGET const dt_u32 *load_floats(const job *j, size_t row, size_t column, size_t n,
                                        tile space[2]) {
    const dt_u32 *lanes = load(address(j->source, row, column), n, j->source.width, space[0].lanes);
    return widen(lanes, n, j->plan.source, space[1].lanes);
}

/* A task is one tile of the only row. */
static TARGET size_t largest(const job *j, size_t first, size_t last) {
    tile space[2];
    dt_u32 found = 0;
    for (size_t column = first * TILE; column < least(last * TILE, j->columns); column += TILE) {
        size_t n = least(TILE, j->columns - column);
        measure(load_floats(j, 0, column, n, space), n, 0, TILE, &found);
    }
    return ~(size_t)found;
}

/* The task of a block job: one row of blocks, `span` columns wide. */
typedef struct {
    size_t first_row, last_row, column, columns, blocks;
    uint8_t *scales;
} region;

static TARGET region locate(const job *j, size_t task) {
    size_t per_band = pieces(j->columns, j->span), bands = pieces(j->batch_rows, j->block_rows);
    size_t band = task / per_band, batch_start = band / bands * j->batch_rows;
    region r;
    r.first_row = batch_start + band % bands * j->block_rows;
    r.last_row = least(r.first_row + j->block_rows, batch_start + j->batch_rows);
    r.column = task % per_band * j->span;
    r.columns = least(j->span, j->columns - r.column);
    r.blocks = pieces(r.columns, j->block_columns);
    r.scales = address(j->scales, band, r.column / j->block_columns);
    return r;
}

#define EACH_TILE(r) \
    for (size_t at = 0, n; n = least(TILE, r.columns - at), at < r.columns; at += n)
#define EACH_ROW(r) for (size_t row = r.first_row; row < r.last_row; row++)

static TARGET size_t quantize(const job *j, size_t first, size_t last) {
    const dt_blocks *b = &j->blocks;
    tile space[2], maxima, scales, factors, lane_factors, scaled, codes, drawn;
    dt_u32 overall = 0;
    for (size_t task = first; task < last; task++) {
        region r = locate(j, task);
        const dt_u32 *floats = NULL;
        memset(maxima.lanes, 0, 4 * r.blocks);
        EACH_TILE(r) EACH_ROW(r) {
            floats = load_floats(j, row, r.column + at, n, space);
            measure(floats, n, at, j->block_columns, maxima.lanes);
        }
        overall = largest_of(maxima.lanes, r.blocks, overall);
        choose_scales(maxima.lanes, r.blocks, b, scales.lanes, factors.lanes);
        store(scales.lanes, r.blocks, j->scales.width, r.scales);
        EACH_TILE(r) {
            spread(factors.lanes, n, at, j->block_columns, lane_factors.lanes);
            EACH_ROW(r) {
                size_t column = r.column + at, index = row * j->columns + column;
                if (j->block_rows > 1 || n < r.columns) floats = load_floats(j, row, column, n, space);
                apply(floats, lane_factors.lanes, n, b, scaled.lanes);
                narrow(scaled.lanes, n, &b->element, random_bits(j, &b->element, index, n, &drawn),
                       codes.lanes);
                store(codes.lanes, n, j->target.width, address(j->target, row, column));
            }
        }
    }
    return overall >= DT_INF ? 0 : NO_FAULT;
}

static TARGET size_t dequantize(const job *j, size_t first, size_t last) {
    tile space[2], scales, block_units, lane_units;
    for (size_t task = first; task < last; task++) {
        region r = locate(j, task);
        units(load(r.scales, r.blocks, j->scales.width, scales.lanes), r.blocks, &j->blocks,
              block_units.lanes);
        EACH_TILE(r) {
            spread(block_units.lanes, n, at, j->block_columns, lane_units.lanes);
            EACH_ROW(r)
                restore(load_floats(j, row, r.column + at, n, space), lane_units.lanes, n,
                        (dt_u32 *)address(j->target, row, r.column + at));
        }
    }
    return NO_FAULT;
}

const workers WORKERS = {convert, largest, quantize, dequantize};
