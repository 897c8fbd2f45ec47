// `encode` and `decode`: from the codes of any type to those of any other.
#include "runs.inc"

typedef struct {
    Walk walk;
    Form source, target;
    Rounding rounding;
    dt_options options;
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
    if (job.fits_float) result = encoded(dt_input_bits(code, from, job.options), rule, random);
    else result = dt_round(dt_unpack_input(code, from, job.options), rule, random);
    return dt_flush_result(result, to, job.options);
}

// Says whether the host would refuse any of the lanes.
DT_FN int convert_run(GPU_PRIVATE const Run *in, GPU_GLOBAL const uchar *random_bits,
                      GPU_GLOBAL uchar *target, Job job, Place place) {
    const dt_rule rule = dt_rule_for(job.target.format, job.rounding.mode, job.options);
    Run out;
    int refused = 0;
    clear_run(&out, job.target, job.walk);
    UNROLL for (uint lane = 0; lane < job.walk.lanes; lane++) {
        if (!has_lane(job.walk, place, lane)) continue;
        // The parts of a complex value share an index, and their seeds differ in the top bit.
        Rounding rounding = job.rounding;
        rounding.seed ^= (ulong)(lane & job.is_complex) << 63;
        const ulong index = index_of(job.walk, place, lane) >> job.is_complex;
        const uint random = random_at(rounding, random_bits, index);
        const ulong code = get_lane(in, job.source, lane);
        const dt_result result = converted(code, job, rule, random);
        refused |= result.refused | is_too_wide(code, job.source);
        put_lane(&out, job.target, lane, result.code);
    }
    store_run(&out, target, job.target, job.walk, place);
    return refused;
}

// A thread takes two runs, a group apart, and loads both first: a decoder reads so little that
// it would otherwise wait on memory.
GPU_KERNEL void convert(GPU_GLOBAL ulong *numbers, GPU_GLOBAL const uchar *source,
                        GPU_GLOBAL const uchar *random_bits,
                        GPU_GLOBAL uchar *target GPU_THREAD_IDS) {
    Job job;
    READ_JOB;
    const Walk walk = job.walk;
    const uint apart = GPU_GROUP_SIZE(0), first = 2 * apart * GPU_GROUP_ID(0) + GPU_LOCAL_ID(0);
    Run ins[2];
    UNROLL for (uint i = 0; i < 2; i++) {
        const Place place = place_of(walk, dt_min(first + i * apart, walk.runs - 1));
        load_run(ins + i, source, job.source, walk, place);
    }
    int refused = 0;
    UNROLL for (uint i = 0; i < 2; i++) {
        if (first + i * apart >= walk.runs) break;
        const Place place = place_of(walk, first + i * apart);
        refused |= convert_run(ins + i, random_bits, target, job, place);
    }
    if (refused) refuse(numbers);
}
