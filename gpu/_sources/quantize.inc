// `quantize`, and fake quantization to a block format.
//
// Where a team of threads can hold a block in its registers, `quantize_blocks` does it in one pass.
// Any others take three: `find_largest`, `choose_scales` and `quantize_elements`. The first word of
// `scratch` is for the whole tensor's maximum, and the rest for each block's.
#include "scaling.inc"

#define MAX_HELD 64  // values in a thread
#define PARAMETERS                                                                      \
    NUMBERS numbers, GPU_GLOBAL const uchar *source, GPU_GLOBAL const uchar *random_bits, \
        GPU_GLOBAL uchar *target, GPU_GLOBAL uchar *side, GPU_GLOBAL uint *scratch

// The greatest value in each team of neighbouring threads. Every thread of the group must call it.
DT_FN uint team_max(uint value, uint team, uint worker, GPU_LOCAL uint *shared) {
#if GPU_CUDA
    UNROLL for (uint i = 1; i < team && i < 16; i *= 2)
        value = dt_max(value, __shfl_xor_sync(~0u, value, i));
    if (team <= 16) return value;
#else
    shared[GROUP_SIZE + worker] = value;
    GPU_BARRIER();
    UNROLL for (uint i = 1; i < team && i < 16; i++)
        value = dt_max(value, shared[GROUP_SIZE + (worker ^ i)]);
#endif
    shared[worker] = value;
    GPU_BARRIER();
    UNROLL for (uint i = 16; i < team; i += 16) value = dt_max(value, shared[worker ^ i]);
    return value;
}

DT_FN void prepare(GPU_PRIVATE dt_blocks *b, Job job, GPU_GLOBAL const uint *scratch) {
    fill_blocks(b, job.blocking, job.rounding.mode);
    if (job.derives) b->global_scale = dt_block_global_scale(scratch[0], *b);
}

// The greatest rank in a block decides its scale. It is a magnitude, or for wide values, which no
// 32-bit atomic could compare, the scale itself.
DT_FN uint scale_of(uint rank, Job job, dt_blocks b, GPU_GLOBAL const uint *scratch) {
    if (job.derives && scratch[0] >= DT_INF) rank = DT_NAN;
    return job.is_wide ? rank : dt_block_scale(rank, b);
}

DT_FN int is_refused(uint scale, Job job, dt_blocks b) {
    return (job.is_shared && scale == (uint)b.scale.format.nan_code) || dt_block_overflows(scale, b);
}

// It goes backward, so that the next pass starts on what is still in the cache.
GPU_KERNEL void find_greatest(PARAMETERS GPU_THREAD_IDS) {
    GPU_LOCAL uint maxima[2 * GROUP_SIZE];
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    const uint worker = GPU_LOCAL_ID(0), last_group = GPU_GLOBAL_SIZE(0) / GROUP_SIZE - 1;
    const uint first = (last_group - GPU_GROUP_ID(0)) * SEARCHED * GROUP_SIZE + worker;
    uint largest = 0;
    UNROLL for (uint i = 0; i < SEARCHED; i++) {
        const Place place = place_of(walk, dt_min(first + i * GROUP_SIZE, walk.runs - 1));
        Run run;
        load_run(&run, source, job.source, walk, place);
        UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
            const uint value = dt_decode(get_lane(&run, job.source, lane), job.source.format);
            if (has_lane(walk, place, lane)) largest = dt_max(largest, value & ~DT_SIGN);
        }
    }
    largest = team_max(largest, GROUP_SIZE, worker, maxima);
    if (worker == 0 && last_group == 0) scratch[0] = largest;  // which spares the zeroing
    else if (worker == 0) GPU_ATOMIC_MAX(scratch, largest);
}

#if ONE_PASS

// A block's first run, and how many of its rows and columns lie inside the tensor.
typedef struct {
    Place corner;
    uint rows;
    ulong columns;
} Patch;

DT_FN Patch patch_of(Job job, uint block) {
    const Blocking x = job.blocking;
    Patch patch = {place_of(job.walk, block), 1, job.walk.lanes};
    if (job.is_whole) return patch;
    const uint row = job.walk.one_row ? 0 : block / (uint)x.blocks_across;
    patch.corner.row = row, patch.corner.column = (block - row * (uint)x.blocks_across) * x.block_width;
    patch.columns = job.walk.columns - patch.corner.column;
    if (job.is_even || patch.columns > x.block_width) patch.columns = x.block_width;
    if (x.block_height != 1) {
        const uint band = row / (uint)x.between, outer = band / (uint)x.blocks_down;
        const ulong line = (band - outer * (uint)x.blocks_down) * x.block_height;
        patch.corner.row = (outer * x.height + line) * x.between + row % (uint)x.between;
        patch.rows = (uint)(job.is_even || x.height - line > x.block_height ? x.block_height : x.height - line);
    }
    return patch;
}

// Finds a block's k-th run. If it has no such run, the first stands in, which keeps its maximum.
DT_FN int find_run(GPU_PRIVATE Place *place, Job job, Patch patch, uint k) {
    const int is_flat = job.is_whole || job.blocking.block_height == 1;
    const uint across = is_flat ? 1 : (uint)job.blocking.block_width / job.walk.lanes;
    const uint row = is_flat ? 0 : k / across, column = (k - row * across) * job.walk.lanes;
    const int exists = row < patch.rows && column < patch.columns;
    place->row = patch.corner.row + (exists ? row : 0) * job.blocking.between;
    place->column = patch.corner.column + (exists ? column : 0);
    return exists;
}

GPU_KERNEL void quantize_blocks(PARAMETERS GPU_THREAD_IDS) {
    GPU_LOCAL uint maxima[2 * GROUP_SIZE];
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    const Arrays arrays = {source, random_bits, target, side};
    const uint block = GPU_GLOBAL_ID(0) / job.team, member = GPU_LOCAL_ID(0) % job.team;
    // Spare threads repeat the last block, because all must reach the barriers.
    const Patch patch = patch_of(job, dt_min(block, job.blocks - 1));
    dt_blocks b;
    prepare(&b, job, scratch);

    Place place;
    uint values[MAX_HELD], largest = 0, least = ~0u;
    UNROLL for (uint i = 0; i < job.repeats; i++) {
        Run run;
        find_run(&place, job, patch, i * job.team + member);
        load_run(&run, source, job.source, walk, place);
        UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
            const ulong code = get_lane(&run, job.source, lane);
            if (is_too_wide(code, job.source)) refuse(numbers);
            const uint value = has_lane(walk, place, lane) ? dt_decode(code, job.source.format) : 0;
            values[i * walk.lanes + lane] = value;
            largest = dt_max(largest, value & ~DT_SIGN), least = with_least(least, value);
        }
    }
    largest = team_max(largest, job.team, GPU_LOCAL_ID(0), maxima);
    if (block >= job.blocks) return;
    const uint scale = scale_of(job.is_whole ? scratch[0] : largest, job, b, scratch);
    if (is_refused(scale, job, b)) refuse(numbers);
    if (!RESTORES && member == 0 && (block == 0 || !job.is_whole))
        store_item(side, job.blocking.scale_width, block, scale);

    const uint factor = dt_block_factor(scale, b), unit = dt_block_unit(scale, b);
    if (!is_tame(least, largest, factor, b)) {
        _Pragma("unroll 1") for (uint i = 0; i < job.repeats; i++)
            if (find_run(&place, job, patch, i * job.team + member))
                scale_run(arrays, job, b, place, scale, 0, scratch);
        return;
    }
    const float reciprocal = dt_block_divides(b) ? dt_float(dt_divide(DT_ONE, factor)) : 0;
    UNROLL for (uint i = 0; i < job.repeats; i++) {
        if (!find_run(&place, job, patch, i * job.team + member)) continue;
        Results out;
        clear_results(&out, job);
        UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
            if (!has_lane(walk, place, lane)) continue;
            const uint scaled = scaled_tamely(values[i * walk.lanes + lane], dt_float(factor), reciprocal, b);
            const uint random = random_at(job.rounding, random_bits, index_of(walk, place, lane));
            put_result(&out, job, b, lane, scaled, unit, 1, random);
        }
        store_results(&out, arrays, job, place);
    }
}

#else

DT_FN uint rank_of(ulong code, Job job, dt_blocks b) {
    if (job.is_wide) return dt_block_wide_scale(dt_unpack(code, job.source.format), b);
    return dt_decode(code, job.source.format) & ~DT_SIGN;
}

// A thread keeps its greatest rank to itself until it leaves the block, which spares atomics.
GPU_KERNEL void find_largest(PARAMETERS GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    GPU_GLOBAL uint *ranks = scratch + 1;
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

// Replaces each block's rank with its scale.
GPU_KERNEL void choose_scales(PARAMETERS GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const uint block = GPU_GLOBAL_ID(0);
    if (block >= job.blocks) return;
    dt_blocks b;
    prepare(&b, job, scratch);
    const uint scale = scale_of(scratch[1 + block], job, b, scratch);
    if (is_refused(scale, job, b)) refuse(numbers);
    if (!RESTORES) store_item(side, job.blocking.scale_width, block, scale);
    scratch[1 + block] = scale;
}

GPU_KERNEL void quantize_elements(PARAMETERS GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    if (GPU_GLOBAL_ID(0) >= job.walk.runs) return;
    const Arrays arrays = {source, random_bits, target, side};
    dt_blocks b;
    prepare(&b, job, scratch);
    scale_run(arrays, job, b, place_of(job.walk, GPU_GLOBAL_ID(0)), 0, 1, scratch + 1);
}

#endif
