// `decode` of a block-scaled tensor.
#include "blocks.inc"

typedef struct {
    Walk walk;
    Form source, target;
    Blocking blocking;
} Job;

GPU_KERNEL void dequantize(GPU_GLOBAL ulong *numbers, GPU_GLOBAL const uchar *source,
                           GPU_GLOBAL const uchar *scales,
                           GPU_GLOBAL uchar *target GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    if (GPU_GLOBAL_ID(0) >= walk.runs) return;
    const Place place = place_of(walk, GPU_GLOBAL_ID(0));
    dt_blocks b;
    fill_blocks(&b, job.blocking, DT_NEAREST_EVEN);

    Run in, out;
    uint unit = 0;
    load_run(&in, source, job.source, walk, place);
    UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
        if (has_lane(walk, place, lane) && may_start_block(job.blocking, walk, lane))
            unit = load_unit(scales, job.blocking, b, place, lane, numbers);
        out.words[lane] = dt_block_decode((uint)get_lane(&in, job.source, lane), unit, b);
    }
    store_run(&out, target, job.target, walk, place);
}
