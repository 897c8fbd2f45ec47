// From a run of values and its block's scale to stored elements or, where RESTORES is set, to the
// values that those elements stand for.
#include "blocks.inc"
#include "restore.inc"

typedef struct {
    Rounding rounding;
    Walk walk;
    Form source, target, clips;
    Blocking blocking;
    uint blocks;
    uint team, repeats;  // threads for each block, a power of two, and runs for each thread
    int is_wide;         // a power-of-two scale meets values that float32 does not hold
    int is_shared;       // all blocks share a scale, which a NaN or Inf would spoil
    int is_even;         // no block is cut short by the tensor's edge
    int is_whole;        // the tensor is one block, whose maximum `find_greatest` has found
    int derives;         // the global scale comes from that maximum too
} Job;

typedef struct {
    GPU_GLOBAL const uchar *source;
    GPU_GLOBAL const uchar *random_bits;
    GPU_GLOBAL uchar *target;
    GPU_GLOBAL uchar *side;  // the scales or, where RESTORES is set, the marks of clipping
} Arrays;

// Tame numbers lie between 2^-60 and 2^60. No product, quotient or remainder of two is subnormal.
#define LEAST_TAME (67u << 23)
#define MOST_TAME (187u << 23)

// Keeps track of the least magnitude but zero, which wraps round to the top.
DT_FN uint with_least(uint least, uint bits) { return dt_min(least, 2 * bits - 1); }

// May these values be scaled with the float unit alone?
DT_FN int is_tame(uint least, uint largest, uint factor, dt_blocks b) {
    if (DT_FLOAT_UNIT == 0 && !dt_block_is_ordinary(factor, b)) return 0;
    if (largest == 0 && factor != 0 && dt_block_keeps_zeros(b)) return 1;
    if (factor < LEAST_TAME || factor > MOST_TAME) return 0;
    return dt_block_is_ordinary(factor, b) || (least >= 2 * LEAST_TAME && largest <= MOST_TAME);
}

// dt_block_apply for tame values. A quotient is the product with the rounded reciprocal, corrected
// twice by its remainder: once to come within a place, which by Markstein's theorem makes the
// second result the nearest float.
DT_FN uint scaled_tamely(uint bits, float factor, float reciprocal, dt_blocks b) {
    const float value = dt_float(bits);
    if (!dt_block_divides(b)) return dt_bits(value * factor);
    float quotient = value * reciprocal;
    quotient = fma(fma(-quotient, factor, value), reciprocal, quotient);
    quotient = fma(fma(-quotient, factor, value), reciprocal, quotient);
    return dt_bits(quotient) | (dt_block_drops_minus(b) ? 0 : bits & DT_SIGN);
}

#if RESTORES

typedef Restored Results;

DT_FN void clear_results(GPU_PRIVATE Results *out, Job job) {
    clear_restored(out, job.clips, job.walk);
}

DT_FN void put_result(GPU_PRIVATE Results *out, Job job, dt_blocks b, uint lane, uint scaled,
                      uint unit, int tame, uint random) {
    const uint element = rounded_safely(scaled, b.element, random);
    out->values.words[lane] =
        tame ? dt_bits(dt_float(element) * dt_float(unit)) : dt_block_value(element, unit);
    mark_clip(out, job.clips, lane, scaled, b.element.format);
}

DT_FN void store_results(GPU_PRIVATE Results *out, Arrays arrays, Job job, Place place) {
    store_restored(out, arrays.target, job.target, arrays.side, job.clips, job.walk, place);
}

#else

typedef Run Results;

DT_FN void clear_results(GPU_PRIVATE Results *out, Job job) { clear_run(out, job.target, job.walk); }

// A scaled value is never NaN, so it can do without dt_encode's test for one.
DT_FN void put_result(GPU_PRIVATE Results *out, Job job, dt_blocks b, uint lane, uint scaled,
                      uint unit, int tame, uint random) {
    const int shortcut = dt_shortcut_for(b.element);
    put_lane(out, job.target, lane, shortcut ? dt_shortcut(scaled, shortcut, b.element)
                                             : encoded(scaled, b.element, random).code);
}

DT_FN void store_results(GPU_PRIVATE Results *out, Arrays arrays, Job job, Place place) {
    store_run(out, arrays.target, job.target, job.walk, place);
}

#endif

// Any run, in any block. Its lanes have one scale, unless it is to be looked up in a table.
DT_FN void scale_run(Arrays arrays, Job job, dt_blocks b, Place place, uint scale, int looks_up,
                     GPU_GLOBAL const uint *table) {
    const Walk walk = job.walk;
    Run in;
    Results out;
    uint factor = 0, unit = 0;
    load_run(&in, arrays.source, job.source, walk, place);
    clear_results(&out, job);
    UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
        if (!has_lane(walk, place, lane)) continue;
        if (lane == 0 || (looks_up && may_start_block(job.blocking, walk, lane))) {
            if (looks_up) scale = table[block_at(job.blocking, place, lane)];
            factor = dt_block_factor(scale, b), unit = dt_block_unit(scale, b);
        }
        const uint random = random_at(job.rounding, arrays.random_bits, index_of(walk, place, lane));
        const ulong code = get_lane(&in, job.source, lane);
#if !RESTORES && !ONE_PASS
        if (job.is_wide) {
            const dt_number x = dt_unpack(code, job.source.format);
            put_lane(&out, job.target, lane, dt_block_wide_encode(x, factor, b, random));
            continue;
        }
#endif
        const uint scaled = dt_block_apply(dt_decode(code, job.source.format), factor, b);
        put_result(&out, job, b, lane, scaled, unit, 0, random);
    }
    store_results(&out, arrays, job, place);
}
