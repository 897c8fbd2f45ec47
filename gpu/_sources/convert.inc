// `encode` and `decode`: from the codes of any type to those of any other.
#include "runs.inc"

typedef struct {
    Walk walk;
    Form source, target;
    Rounding rounding;
    int saturate, on_nan;
    int copies, decodes;  // decodes: the target is float32 or float64, and NaN keeps its payload
    int fits_float;       // float32 holds every value of the source
    int is_complex;       // lanes are real and imaginary parts in turn
} Job;

DT_FN dt_result converted(ulong code, Job job, dt_rule rule, uint random) {
    const dt_format from = job.source.format, to = job.target.format;
    dt_result result = {code, 0};
    if (job.copies) return result;
    if (job.decodes) {
        result.code = to.bits == 32 ? dt_decode(code, from) : dt_decode_to(code, from, to);
        return result;
    }
    if (job.fits_float) return dt_encode(dt_decode(code, from), rule, random);
    return dt_round(dt_unpack(code, from), rule, random);
}

GPU_KERNEL void convert(GPU_GLOBAL ulong *numbers, GPU_GLOBAL const uchar *source,
                        GPU_GLOBAL const uchar *random_bits,
                        GPU_GLOBAL uchar *target GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    if (GPU_GLOBAL_ID(0) >= walk.runs) return;
    const Place place = place_of(walk, GPU_GLOBAL_ID(0));
    const dt_rule rule =
        dt_make_rule(job.target.format, job.rounding.mode, job.saturate, job.on_nan);

    Run in, out;
    int refused = 0;
    load_run(&in, source, job.source, walk, place);
    clear_run(&out, job.target, walk);
    UNROLL for (uint lane = 0; lane < walk.lanes; lane++) {
        if (!has_lane(walk, place, lane)) continue;
        // The parts of a complex value share an index, and their seeds differ in the top bit.
        Rounding rounding = job.rounding;
        rounding.seed ^= (ulong)(lane & job.is_complex) << 63;
        const ulong index = index_of(walk, place, lane) >> job.is_complex;
        const uint random = random_at(rounding, random_bits, index);
        const ulong code = get_lane(&in, job.source, lane);
        const dt_result result = converted(code, job, rule, random);
        refused |= result.refused | is_too_wide(code, job.source);
        put_lane(&out, job.target, lane, result.code);
    }
    store_run(&out, target, job.target, walk, place);
    if (refused) refuse(numbers);
}
