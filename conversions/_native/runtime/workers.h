/* The jobs, as chains of stages. Each instruction set compiles this once, with its own TARGET. */
#include "../blocks/block_stages.h"
#include "../blocks/block_twins.h"

static TARGET const dt_u32 *random_bits(const job *j, const dt_rule *rule, size_t index, size_t n) {
    if (rule->rounding != DT_STOCHASTIC) return NULL;
    tile *space = &own.drawn;
    if (j->random) return load((const uint8_t *)(j->random + index), n, 32, space).data;
    draw(j->key, j->first_index + index, padded(n), space->words);
    return space->words;
}

/* Converts the tile at `index` by the fastest path that applies. The result goes to `place` if it
 * comes out `width` bits wide, else to `space`. Gives the first lane refused, or at least `count`. */
static TARGET size_t run_step(const job *j, size_t index, lanes *codes, size_t count, dt_format from,
                              const step *s, void *place, int width, tile *space) {
#define RESULT(bits) (*codes = (lanes){(bits) == width ? place : space, bits}, (void *)codes->data)
    const dt_rule *r = &s->rule;
    dt_format to = r->format;
    lanes in = *codes;
    size_t n = padded(count);
    if (s->decodes && to.bits == 32 && can_widen(from)) {
        const dt_u32 *decoded = widen(in.data, in.width, n, from, RESULT(32));
        codes->data = decoded;
        return n;
    }
    if (dt_is_integer(from) && in.width == 8 && to.family == DT_INT && to.bits == 8 &&
        from.max_code <= to.max_code && from.is_signed <= to.is_signed) {
        extend(in.data, n, from, RESULT(8));
        return n;
    }
    if ((is_double(to) || (dt_is_cut_float(to) && to.bits == 32)) && r->limit_inf == to.inf_code) {
        const void *exact = can_widen(from) ? widen(in.data, in.width, n, from, own.floats.words)
                          : is_double(from) && r->rounding == DT_NEAREST_EVEN ? in.data : NULL;
        if (exact && cast(exact, is_double(from) ? 64 : 32, n, to.bits, RESULT(to.bits))) return n;
    }
    if (dt_can_narrow(to) && can_widen(from)) {
        int shortcut = dt_shortcut_for(*r), bits = to.bits <= 8 ? 8 : 16;
        if (!is_float_or_bfloat(from))
            in = (lanes){widen(in.data, in.width, n, from, own.floats.words), 32};
        if (shortcut && encode_quickly(in.data, in.width, n, r, shortcut, RESULT(bits))) return n;
        if (r->rounding == DT_STOCHASTIC && !j->random &&
            encode_stochastically(in.data, in.width, n, r, j->key, j->first_index + index, RESULT(bits)))
            return n;
        narrow(in.data, in.width, n, r, random_bits(j, r, index, count), RESULT(32));
    } else if (dt_can_narrow(to) && is_double(from)) {
        narrow_double(in.data, n, r, random_bits(j, r, index, count), RESULT(32));
    } else {
        return general(in, n, from, s, random_bits(j, r, index, count), RESULT(to.bits > 32 ? 64 : 32));
    }
    return r->refuses_nan || r->refuses_overflow ? find_wider(*codes, n, 31) : n;
}

/* A task is one tile of one row. */
static TARGET size_t convert(const job *j, size_t first, size_t last) {
    const plan *p = &j->plan;
    size_t per_row = pieces(j->columns, TILE), row = first / per_row, column = first % per_row * TILE;
    workspace *w = &own;
    for (size_t task = first; task < last; task++) {
        size_t n = least(TILE, j->columns - column), index = row * j->columns + column, fault = n;
        uint8_t *out = address(j->target, row, column);
        dt_format format = p->source;
        lanes codes = load(address(j->source, row, column), n, j->source.width, &w->loaded);
        if (format.bits < j->source.width) fault = find_wider(codes, n, format.bits);
        for (int k = 0; k < p->step_count && fault >= n; k++) {
            const step *s = &p->steps[k];
            /* The last step writes straight to the target, or to the bytes that are packed into it. */
            int packs = j->target.width < 8, width = packs ? 8 : j->target.width;
            fault = run_step(j, index, &codes, n, format, s, packs ? w->packing.bytes : out,
                             k + 1 == p->step_count && n % GROUP == 0 ? width : 0, &w->results[k]);
            format = s->rule.format;
        }
        if (fault < n) return index + fault;
        store(codes, n, j->target.width, out, &w->packing);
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

/* A tile of a block job's source, as float32 or bfloat16. */
static TARGET lanes load_floats(const job *j, size_t row, size_t column, size_t n, workspace *w) {
    lanes in = load(address(j->source, row, column), n, j->source.width, &w->loaded);
    if (is_float_or_bfloat(j->plan.source)) return in;
    return (lanes){widen(in.data, in.width, padded(n), j->plan.source, w->widened.words), 32};
}

/* Float32 bits from lanes of float32 or bfloat16. */
static TARGET const dt_u32 *as_floats(lanes in, size_t n, tile *space) {
    return in.width == 32 ? in.data : widen(in.data, 16, n, dt_ieee(16, 7), space->words);
}

/* A task is one tile of the only row. */
static TARGET size_t largest(const job *j, size_t first, size_t last) {
    workspace *w = &own;
    dt_u32 seen[GROUP] = {0}, pair = 0;
    int is_short = is_half_or_bfloat(j->plan.source);
    for (size_t column = first * TILE; column < least(last * TILE, j->columns); column += TILE) {
        size_t n = least(TILE, j->columns - column);
        lanes in = is_short ? load(address(j->source, 0, column), n, 16, &w->loaded)
                            : load_floats(j, 0, column, n, w);
        if (is_short) pair = dt_max(pair, largest_pair(in.data, padded(n)));
        else watch(in.data, in.width, padded(n), seen);
    }
    return ~(size_t)(is_short ? dt_decode(pair, j->plan.source) : largest_of(seen, GROUP, 0));
}

/* The task of a block job: one row of blocks, `span` columns wide. */
typedef struct {
    size_t first_row, last_row, column, columns, band, first_block, blocks;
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
    r.band = band;
    r.first_block = r.column / j->block_columns;
    return r;
}

#define EACH_TILE(r) \
    for (size_t at = 0, n; n = least(TILE, r.columns - at), at < r.columns; at += n)
#define EACH_ROW(r) for (size_t row = r.first_row; row < r.last_row; row++)

static TARGET size_t quantize(const job *j, size_t first, size_t last) {
    const dt_blocks *b = &j->blocks;
    size_t size = j->block_columns, result = NO_FAULT;
    int shortcut = b->element.format.bits <= 8 ? dt_shortcut_for(b->element) : DT_NO_SHORTCUT;
    int twin = twin_for(j);
    workspace *w = &own;
    tile *scaled = &w->results[0], *codes = &w->results[1];
    for (size_t task = first; task < last; task++) {
        region r = locate(j, task);
        if (twin && quantize_tile(j, twin, r.first_row, r.column, r.columns, w)) continue;
        lanes in = {NULL, 0};
        memset(w->maxima.words, 0, 4 * r.blocks);
        EACH_TILE(r) EACH_ROW(r) {
            in = load_floats(j, row, r.column + at, n, w);
            if (j->block_rows > 1 || !measure_quickly(in, n, size, w->maxima.words))
                measure(as_floats(in, n, &w->floats), n, at, size, w->maxima.words);
        }
        int finite = largest_of(w->maxima.words, r.blocks, 0) < DT_INF;
        if (!finite) result = 0;
        uint8_t *stored = address(j->scales, r.band, r.first_block);
        if (!j->chooses) resize(stored, j->scales.width, r.blocks, 32, &w->scales);
        choose_scales(j->chooses ? w->maxima.words : NULL, r.blocks, b, w->scales.words,
                      w->factors.words);
        if (j->chooses) resize(&w->scales, 32, r.blocks, j->scales.width, stored);
        EACH_TILE(r) {
            spread(w->factors.words, n, at, size, w->spread.words);
            fill(w->spread.words + n, padded(n) - n, DT_ONE);
            EACH_ROW(r) {
                size_t column = r.column + at, index = row * j->columns + column;
                uint8_t *out = address(j->target, row, column);
                lanes made = {j->target.width == 8 && n % GROUP == 0 ? out : w->packing.bytes, 8};
                if (j->block_rows > 1 || n < r.columns) in = load_floats(j, row, column, n, w);
                if (shortcut && finite) {
                    quantize_quickly(in.data, in.width, w->spread.words, padded(n), b, shortcut,
                                     (uint8_t *)made.data);
                } else {
                    const dt_u32 *random = random_bits(j, &b->element, index, n);
                    apply(as_floats(in, padded(n), &w->floats), w->spread.words, padded(n), b,
                          scaled->words);
                    narrow(scaled, 32, padded(n), &b->element, random, codes->words);
                    made = (lanes){codes, 32};
                }
                store(made, n, j->target.width, out, &w->packing);
            }
        }
    }
    return result;
}

static TARGET terms load_terms(const job *j, region r, workspace *w) {
    terms t = {NULL, w->factors.words, NULL};
    units(address(j->scales, r.band, r.first_block), j->scales.width, r.blocks, &j->blocks,
          w->factors.words);
    if (j->offsets.data) {
        units(address(j->offsets, r.band, r.first_block), j->offsets.width, r.blocks, &j->blocks,
              w->spread.words);
        t.offsets = w->spread.words;
    }
    if (j->zero_points.data) {
        dt_format byte = j->plan.source; /* as signed as the element */
        byte.bits = 8;
        t.zero_points = widen(address(j->zero_points, r.band, r.first_block), 8, r.blocks, byte,
                              w->spread.words);
    }
    return t;
}

/* The float32 values of a tile that starts `at` lanes into its region, by the fastest path. */
static TARGET void restore_tile(const job *j, size_t row, size_t column, size_t n, size_t at,
                                const dt_u32 *levels, terms t, workspace *w, dt_u32 *out) {
    const uint8_t *in = address(j->source, row, column);
    dt_format f = j->plan.source;
    size_t size = j->block_columns;
    if (f.bits == 4 && at == 0 && restore_nibbles(in, n, size, levels, t, out)) return;
    if (f.family == DT_INT && f.bits == 8 && f.is_signed && f.bias == 0) {
        restore_bytes((const int8_t *)in, n, at, size, t, out);
    } else if (j->levels.data) {
        look_up(load(in, n, f.bits, &w->loaded).data, n, levels, w->widened.words);
        restore(w->widened.words, n, at, size, t, out);
    } else {
        restore(load_floats(j, row, column, n, w).data, n, at, size, t, out);
    }
}

static TARGET size_t dequantize(const job *j, size_t first, size_t last) {
    workspace *w = &own;
    dt_u32 nibbles[16];
    for (dt_u32 i = 0; i < 16; i++) nibbles[i] = dt_decode(i, j->plan.source);
    const dt_u32 *levels = j->levels.data ? (const dt_u32 *)j->levels.data : nibbles;
    for (size_t task = first; task < last; task++) {
        region r = locate(j, task);
        terms t = load_terms(j, r, w);
        EACH_ROW(r) EACH_TILE(r) {
            uint8_t *out = address(j->target, row, r.column + at);
            dt_u32 *floats = j->target.width == 32 ? (dt_u32 *)out : w->results[0].words;
            restore_tile(j, row, r.column + at, n, at, levels, t, w, floats);
            if (j->target.width == 32) continue;
            lanes values = {floats, 32};
            run_step(j, 0, &values, n, dt_ieee(32, 23), &j->plan.steps[0], out,
                     n % GROUP ? 0 : j->target.width, &w->results[1]);
            store(values, n, j->target.width, out, &w->packing);
        }
    }
    return NO_FAULT;
}

#include "../blocks/loss.h"
#include "../blocks/stepped.h"

const workers WORKERS = {convert, largest, quantize, dequantize, extremes, run_steps, sum_errors};
