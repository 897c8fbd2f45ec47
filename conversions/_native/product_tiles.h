/* Computes tiles of a product. Compiled once for each instruction set, as PRODUCT with TARGET.
 *
 * A tile goes through K a slab at a time. Its columns are panels of DT_LANES, and each panel's slab
 * stays in the first-level cache while all the rows pass over it.
 */
#include <stdlib.h>

#include "product.h"

#define SLAB 32 /* products, or the nearest whole number of steps */

/* One matrix of a batch, from the first row that the tile needs. */
typedef struct {
    char *data;
    ptrdiff_t row_stride, column_stride;
    size_t block;
} matrix;

typedef struct {
    matrix values, extras, chain_scales;
    int lowest, scale_lowest;
    size_t rows;
} side;

typedef struct {
    const job *job;
    side a, b;
    matrix out;
    size_t panels;
    int slab, order[DT_MAX_TERMS];
    dt_line *b_slab;    /* [slab] */
    dt_sums *sums;      /* [panels][a.rows] */
    dt_element *a_slab; /* [a.rows][count] */
} tile;

static matrix matrix_of(const job *j, const array *x, size_t block, size_t batch, size_t row) {
    matrix m = {x->data, x->strides[j->batch_axes], x->strides[j->batch_axes + 1], block};
    for (int axis = j->batch_axes; axis--; batch /= j->batch_shape[axis])
        m.data += (ptrdiff_t)(batch % j->batch_shape[axis]) * x->strides[axis];
    m.data += (ptrdiff_t)row * m.row_stride;
    return m;
}

static side side_of(const job *j, const factor *f, size_t batch, size_t row, size_t rows) {
    return (side){matrix_of(j, &f->values.array, f->values.block, batch, row),
                  matrix_of(j, &f->extras.array, f->extras.block, batch, row),
                  matrix_of(j, &f->chain_scales.array, f->chain_scales.block, batch, row),
                  f->lowest, f->scale_lowest, rows};
}

DT_FN char *place(const matrix *m, size_t row, size_t k) {
    return m->data + (ptrdiff_t)row * m->row_stride + (ptrdiff_t)(m->block > 1 ? k / m->block : k) * m->column_stride;
}

DT_FN dt_u32 word_at(const char *address) {
    dt_u32 word;
    memcpy(&word, address, sizeof word);
    return word;
}

/* ---- Filling slabs ---- */

/* Copies one k of `rows` rows. Beyond K, they are `padding`. */
DT_FN void gather(const tile *t, const matrix *m, size_t row, size_t rows, size_t k, dt_u32 padding,
                  dt_u32 *restrict to) {
    const char *from = k < t->job->k ? place(m, row, k) : (const char *)&padding;
    const ptrdiff_t stride = k < t->job->k ? m->row_stride : 0;
    if (stride == 0) for (size_t i = 0; i < rows; i++) to[i] = word_at(from);
    else if (stride == 4) for (size_t i = 0; i < rows; i++) to[i] = word_at(from + 4 * i);
    else for (size_t i = 0; i < rows; i++) to[i] = word_at(from + (ptrdiff_t)i * stride);
}

/* Fills `count` lines from up to DT_LANES rows. Lanes without a row hold zeros. */
TARGET static void fill_lines(const tile *t, const side *s, size_t row, size_t first, int count,
                              dt_line *restrict lines) {
    const dt_unit u = t->job->unit;
    const size_t rows = least(DT_LANES, s->rows - row);
    const int lowest = s->lowest, scale_lowest = s->scale_lowest;
    for (int k = 0; k < count; k++) {
        dt_line *line = &lines[k];
        if (rows < DT_LANES) *line = (dt_line){0};
        gather(t, &s->values, row, rows, first + (size_t)t->order[k], 0, line->value);
        gather(t, &s->extras, row, rows, first + (size_t)t->order[k], DT_ONE, (dt_u32 *)line->exponent);
        if (dt_uses_exponents(u)) DT_EACH_LANE {
            dt_element e = dt_operand(u, line->value[j], lowest, (dt_u32)line->exponent[j], scale_lowest);
            line->value[j] = e.value, line->exponent[j] = e.exponent;
        }
        else if (u.flushes) DT_EACH_LANE line->value[j] = dt_plain_operand(u, line->value[j], lowest);
    }
}

/* The rows of a pass through b's slab, and are turned so that each one's elements lie together. */
TARGET static void fill_rows(const tile *t, size_t first, int count) {
    for (size_t row = 0; row < t->a.rows; row += DT_LANES) {
        fill_lines(t, &t->a, row, first, count, t->b_slab);
        for (size_t i = 0; i < least(DT_LANES, t->a.rows - row); i++) {
            dt_element *elements = &t->a_slab[(row + i) * (size_t)count];
            for (int k = 0; k < count; k++)
                elements[k] = (dt_element){t->b_slab[k].value[i], t->b_slab[k].exponent[i]};
        }
    }
}

/* ---- A tile ---- */

/* Gives 0 if the job was abandoned. */
TARGET static int run_chain(const tile *t, size_t first, size_t end) {
    for (; first < end; first += (size_t)t->slab) {
        const int count = (int)least((size_t)t->slab, end - first);
        fill_rows(t, first, count);
        for (size_t panel = 0; panel < t->panels; panel++) {
            if (atomic_load_explicit(t->job->stop, memory_order_relaxed)) return 0;
            fill_lines(t, &t->b, panel * DT_LANES, first, count, t->b_slab);
            for (size_t row = 0; row < t->a.rows; row++)
                dt_run_steps(t->job->unit, &t->a_slab[row * (size_t)count], t->b_slab, count,
                             t->sums[panel * t->a.rows + row].chain);
        }
    }
    return 1;
}

TARGET static void close_chain(const tile *t, size_t first, size_t end) {
    for (size_t panel = 0; panel < t->panels; panel++) {
        dt_u32 b_scales[DT_LANES] = {0};
        const size_t left = panel * DT_LANES;
        gather(t, &t->b.chain_scales, left, least(DT_LANES, t->b.rows - left), first, DT_ONE, b_scales);
        const char *a_scale = place(&t->a.chain_scales, 0, first);
        for (size_t row = 0; row < t->a.rows; row++)
            dt_close_chain(t->job->unit, t->job->schedule, end,
                           word_at(a_scale + (ptrdiff_t)row * t->a.chain_scales.row_stride), b_scales,
                           &t->sums[panel * t->a.rows + row]);
    }
}

/* Moves c into the totals, or the totals into the result. */
DT_FN void move_totals(const tile *t, int loads) {
    const int halves = t->job->unit.kind == DT_DOUBLE_FMA ? 2 : 1;
    for (size_t i = 0; i < t->panels * t->a.rows; i++) {
        const size_t left = i / t->a.rows * DT_LANES, columns = least(DT_LANES, t->b.rows - left);
        char *out = place(&t->out, i % t->a.rows, left);
        if (loads) memset(t->sums[i].total, 0, sizeof t->sums[i].total);
        for (int half = 0; half < halves; half++) {
            dt_u32 *totals = t->sums[i].total + half * DT_LANES;
            for (size_t j = 0; j < columns; j++) {
                char *sum = out + (ptrdiff_t)j * t->out.column_stride + 4 * half;
                if (loads) totals[j] = word_at(sum);
                else memcpy(sum, &totals[j], 4);
            }
        }
        if (loads) dt_open_sums(t->job->schedule, &t->sums[i]);
    }
}

TARGET static int run_tile(tile *t, size_t task) {
    const job *j = t->job;
    const size_t across = pieces(j->n, j->tile_n), down = pieces(j->m, j->tile_m);
    const size_t batch = task / across / down, top = task / across % down * j->tile_m;
    const size_t left = task % across * j->tile_n;
    t->a = side_of(j, &j->a, batch, top, least(j->tile_m, j->m - top));
    t->b = side_of(j, &j->b, batch, left, least(j->tile_n, j->n - left));
    t->out = matrix_of(j, &j->sums, 1, batch, top);
    t->out.data = place(&t->out, 0, left);
    t->panels = pieces(t->b.rows, DT_LANES);

    move_totals(t, 1);
    for (size_t first = 0, end; first < j->schedule.depth; first = end) {
        end = dt_chain_end(j->schedule, first);
        if (!run_chain(t, first, end)) return 0;
        close_chain(t, first, end);
    }
    move_totals(t, 0);
    return 1;
}

TARGET size_t PRODUCT(const job *j, size_t first, size_t last) {
    tile t = {j, .slab = dt_higher(SLAB / j->unit.terms, 1) * j->unit.terms};
    for (int k = 0; k < t.slab; k++) t.order[k] = dt_dealt(j->unit, k);

    const size_t rows = least(j->tile_m, j->m), sums = rows * pieces(least(j->tile_n, j->n), DT_LANES);
    const size_t bytes = (size_t)t.slab * (sizeof(dt_line) + rows * sizeof(dt_element)) + sums * sizeof(dt_sums);
    if (!(t.b_slab = aligned_alloc(64, pieces(bytes, 64) * 64))) return 0;
    t.sums = (dt_sums *)(t.b_slab + t.slab);
    t.a_slab = (dt_element *)(t.sums + sums);
    while (first < last && run_tile(&t, first)) first++;
    free(t.b_slab);
    return NO_FAULT;
}
