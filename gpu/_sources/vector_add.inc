// The float32 sum of two arrays of any types.
#include "runs.inc"

typedef struct {
    Walk walk;
    Form a, b, sum;
} Job;

// IEEE 754's sum, also on a device that flushes subnormals. Beside an operand of 2^-64 or more a
// subnormal one is rounded away in any case, and smaller operands are scaled up exactly.
DT_FN uint added(uint a, uint b) {
    const uint up = DT_ONE + (64u << 23), down = DT_ONE - (64u << 23);
    const uint larger = dt_max(a & ~DT_SIGN, b & ~DT_SIGN);
    const int is_tiny = larger != 0 && larger < down;
    if (is_tiny) a = dt_multiply(a, up), b = dt_multiply(b, up);
    const uint sum = dt_bits(dt_float(a) + dt_float(b));
    if (is_tiny) return dt_multiply(sum, down);
    return (sum & ~DT_SIGN) > DT_INF ? DT_NAN : sum;
}

GPU_KERNEL void vector_add(GPU_GLOBAL ulong *numbers, GPU_GLOBAL const uchar *a,
                           GPU_GLOBAL const uchar *b, GPU_GLOBAL uchar *sum GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    if (GPU_GLOBAL_ID(0) >= walk.runs) return;
    const Place place = place_of(walk, GPU_GLOBAL_ID(0));

    Run left, right, out;
    load_run(&left, a, job.a, walk, place);
    load_run(&right, b, job.b, walk, place);
    UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
        const ulong x = get_lane(&left, job.a, lane), y = get_lane(&right, job.b, lane);
        if (is_too_wide(x, job.a) || is_too_wide(y, job.b)) refuse(numbers);
        out.words[lane] = added(dt_decode(x, job.a.format), dt_decode(y, job.b.format));
    }
    store_run(&out, sum, job.sum, walk, place);
}
