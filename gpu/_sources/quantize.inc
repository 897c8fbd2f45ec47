// `quantize`. Short blocks along the rows take one pass, `quantize_runs`. Any others take three:
// `find_largest`, `choose_scales` and `quantize_elements`.
#include "blocks.inc"

typedef struct {
    Walk walk;
    Form source, target;
    Blocking blocking;
    Rounding rounding;
    ulong blocks;
    uint team;       // threads for each block in quantize_runs, a power of two
    uint repeats;    // runs for each thread of find_largest
    int is_wide;     // a power-of-two scale meets values that float32 does not hold
    int is_shared;   // all blocks share a scale, which a NaN or Inf would spoil
} Job;

// The greatest rank in a block decides its scale. It is a magnitude, or for wide values, which no
// 32-bit atomic could compare, the scale itself.
DT_FN uint rank_of(ulong code, Job job, dt_blocks b) {
    if (job.is_wide) return dt_block_wide_scale(dt_unpack(code, job.source.format), b);
    return dt_decode(code, job.source.format) & ~DT_SIGN;
}

DT_FN uint scale_of(uint rank, Job job, dt_blocks b, GPU_GLOBAL ulong *numbers) {
    const uint scale = job.is_wide ? rank : dt_block_scale(rank, b);
    if (job.is_shared && scale == (uint)b.scale.format.nan_code) refuse(numbers);
    return scale;
}

// A scaled value is never NaN, so it can do without dt_encode's test for one.
DT_FN ulong encode_scaled(uint value, dt_blocks b, uint random) {
    const int shortcut = dt_shortcut_for(b.element);
    if (shortcut) return dt_shortcut(value, shortcut, b.element);
    return dt_encode(value, b.element, random).code;
}

#if ONE_PASS

// Neighbouring threads share a block, since longer runs would crowd the first-level cache.
GPU_KERNEL void quantize_runs(GPU_GLOBAL ulong *numbers, GPU_GLOBAL const uchar *source,
                              GPU_GLOBAL const uchar *random_bits, GPU_GLOBAL uchar *target,
                              GPU_GLOBAL uchar *scales GPU_THREAD_IDS) {
    GPU_LOCAL uint maxima[GROUP_SIZE];
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    const uint id = GPU_GLOBAL_ID(0), worker = GPU_LOCAL_ID(0);
    // Spare threads repeat the last run, because all must reach the barrier.
    const Place place = place_of(walk, dt_min(id, walk.runs - 1));
    dt_blocks b;
    fill_blocks(&b, job.blocking, job.rounding.mode);

    Run run;
    uint values[MAX_LANES], largest = 0;
    load_run(&run, source, job.source, walk, place);
    UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
        const ulong code = get_lane(&run, job.source, lane);
        if (is_too_wide(code, job.source)) refuse(numbers);
        values[lane] = has_lane(walk, place, lane) ? dt_decode(code, job.source.format) : 0;
        largest = dt_max(largest, values[lane] & ~DT_SIGN);
    }
    maxima[worker] = largest;
    GPU_BARRIER();
    if (id >= walk.runs) return;
    UNROLL for (uint i = 1; i < job.team; i++) largest = dt_max(largest, maxima[worker ^ i]);
    const uint scale = scale_of(largest, job, b, numbers), factor = dt_block_factor(scale, b);
    if (id % job.team == 0) store_scale(scales, job.blocking, id / job.team, scale);

    if (dt_block_is_ordinary(factor, b)) {
        UNROLL for (uint lane = 0; lane < walk.lanes; lane++)
            values[lane] = dt_bits(dt_float(values[lane]) * dt_float(factor));
    } else if (largest != 0 || !dt_block_keeps_zeros(b)) {
        UNROLL for (uint lane = 0; lane < walk.lanes; lane++)
            values[lane] = dt_block_apply(values[lane], factor, b);
    }
    clear_run(&run, job.target, walk);
    UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
        if (!has_lane(walk, place, lane)) continue;
        const uint random = random_at(job.rounding, random_bits, index_of(walk, place, lane));
        put_lane(&run, job.target, lane, encode_scaled(values[lane], b, random));
    }
    store_run(&run, target, job.target, walk, place);
}

#else

// A thread keeps its greatest rank to itself until it leaves the block, which spares atomics.
GPU_KERNEL void find_largest(GPU_GLOBAL ulong *numbers, GPU_GLOBAL const uchar *source,
                             GPU_GLOBAL uint *ranks GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    dt_blocks b;
    fill_blocks(&b, job.blocking, job.rounding.mode);
    const ulong span = (ulong)GPU_GROUP_SIZE(0) * job.repeats, first = GPU_GROUP_ID(0) * span;
    ulong block = 0;
    uint rank = 0;
    for (ulong at = first + GPU_LOCAL_ID(0); at < first + span && at < walk.runs;
         at += GPU_GROUP_SIZE(0)) {
        const Place place = place_of(walk, (uint)at);
        Run run;
        load_run(&run, source, job.source, walk, place);
        UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
            if (!has_lane(walk, place, lane)) continue;
            if (may_start_block(job.blocking, walk, lane)) {
                const ulong next = block_at(job.blocking, place, lane);
                if (next != block && rank != 0) GPU_ATOMIC_MAX(ranks + block, rank), rank = 0;
                block = next;
            }
            const ulong code = get_lane(&run, job.source, lane);
            if (is_too_wide(code, job.source)) refuse(numbers);
            rank = dt_max(rank, rank_of(code, job, b));
        }
    }
    if (rank != 0) GPU_ATOMIC_MAX(ranks + block, rank);
}

// Stores each block's scale, and replaces its rank with its factor.
GPU_KERNEL void choose_scales(GPU_GLOBAL ulong *numbers, GPU_GLOBAL uint *ranks,
                              GPU_GLOBAL uchar *scales GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const uint block = GPU_GLOBAL_ID(0);
    if (block >= job.blocks) return;
    dt_blocks b;
    fill_blocks(&b, job.blocking, job.rounding.mode);
    const uint scale = scale_of(ranks[block], job, b, numbers);
    store_scale(scales, job.blocking, block, scale);
    ranks[block] = dt_block_factor(scale, b);
}

DT_FN ulong element_of(ulong code, uint factor, Job job, dt_blocks b, uint random) {
    if (job.is_wide)
        return dt_block_wide_encode(dt_unpack(code, job.source.format), factor, b, random);
    const uint value = dt_decode(code, job.source.format);
    if (!dt_block_is_ordinary(factor, b)) return dt_block_encode(value, factor, b, random);
    return encode_scaled(dt_bits(dt_float(value) * dt_float(factor)), b, random);
}

GPU_KERNEL void quantize_elements(GPU_GLOBAL ulong *numbers, GPU_GLOBAL const uchar *source,
                                  GPU_GLOBAL const uchar *random_bits, GPU_GLOBAL uchar *target,
                                  GPU_GLOBAL const uint *factors GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    if (GPU_GLOBAL_ID(0) >= walk.runs) return;
    const Place place = place_of(walk, GPU_GLOBAL_ID(0));
    dt_blocks b;
    fill_blocks(&b, job.blocking, job.rounding.mode);

    Run in, out;
    uint factor = 0;
    load_run(&in, source, job.source, walk, place);
    clear_run(&out, job.target, walk);
    UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
        if (!has_lane(walk, place, lane)) continue;
        if (may_start_block(job.blocking, walk, lane))
            factor = factors[block_at(job.blocking, place, lane)];
        const uint random = random_at(job.rounding, random_bits, index_of(walk, place, lane));
        const ulong code = get_lane(&in, job.source, lane);
        put_lane(&out, job.target, lane, element_of(code, factor, job, b, random));
    }
    store_run(&out, target, job.target, walk, place);
}

#endif
