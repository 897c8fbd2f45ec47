/* Recipes whose scales Python chooses: `extremes` measures the blocks, and `run_steps` is the twin
 * of conversions/_blocks/steps.py, which says what each term means. */

/* Flips a negative float's magnitude, so that its bits compare as an int. It is its own inverse. */
DT_FN int ordered(dt_u32 bits) { return (int)(bits ^ (dt_u32)((int)bits >> 31) >> 1); }

/* Brings a block's greatest and least value and its first peak up to date with n more values. */
DT_FN void widen_range(const dt_u32 *in, size_t n, dt_u32 *high, dt_u32 *low, dt_u32 *peak) {
    int most = ordered(*high), fewest = ordered(*low);
    EACH(int x = ordered(in[i]); most = x > most ? x : most; fewest = x < fewest ? x : fewest)
    *high = (dt_u32)ordered((dt_u32)most), *low = (dt_u32)ordered((dt_u32)fewest);
    dt_u32 above = *high & ~DT_SIGN, below = *low & ~DT_SIGN;
    if (dt_max(above, below) <= (*peak & ~DT_SIGN)) return;
    if (above != below) *peak = above > below ? *high : *low;
    else EACH(if ((in[i] & ~DT_SIGN) == above) { *peak = in[i]; return; })
}

STAGE void widen_ranges(const dt_u32 *restrict in, size_t n, size_t offset, size_t size, int starts,
                        dt_u32 *restrict high, dt_u32 *restrict low, dt_u32 *restrict peak) {
    EACH_BLOCK(if (starts && block * size >= offset) high[block] = low[block] = peak[block] = in[at];
               widen_range(in + at, length, high + block, low + block, peak + block))
}

DT_FN dt_u32 *block_floats(const job *j, int which, region r) {
    return (dt_u32 *)address(j->per_block[which], r.band, r.first_block);
}

static TARGET size_t extremes(const job *j, size_t first, size_t last) {
    workspace *w = &own;
    for (size_t task = first; task < last; task++) {
        region r = locate(j, task);
        EACH_ROW(r) EACH_TILE(r) {
            lanes in = load_floats(j, row, r.column + at, n, w);
            widen_ranges(as_floats(in, n, &w->floats), n, at, j->block_columns, row == r.first_row,
                         block_floats(j, 0, r), block_floats(j, 1, r), block_floats(j, 2, r));
        }
    }
    return NO_FAULT;
}

DT_FN float within(float x, float limit) { return x < -limit ? -limit : x > limit ? limit : x; }

/* Rounds to a narrower float's precision, by adding a float whose last place is its quantum. */
DT_FN float narrowed(float x, dt_format f, dt_u32 limit) {
    dt_u32 size = dt_min(dt_bits(x) & ~DT_SIGN, limit);
    dt_u32 field = dt_max(size >> 23, (dt_u32)(128 - f.bias));
    float magic = dt_float((field + 23 - (dt_u32)f.mantissa_bits) << 23);
    return dt_float(dt_bits(dt_float(size) + magic - magic) | (dt_bits(x) & DT_SIGN));
}

STAGE void take_steps(const dt_u32 *restrict in, const dt_u32 *restrict origins,
                      const dt_u32 *restrict factors, const dt_u32 *restrict biases, size_t n,
                      const job *j, dt_u32 *restrict out) {
    dt_format f = j->blocks.scale.format;
    dt_u32 limit = dt_min(j->blocks.scale_high, 227u << 23); /* 2^100 is past every element */
    int divides = j->steps.divides, narrows = j->steps.narrows && f.bits < 32;
    EITHER(divides, EITHER(narrows, EACH(
        float x = within(dt_float(in[i]) - dt_float(origins[i]), dt_float(DT_INF - 1));
        x = divides ? x / dt_float(factors[i]) : x * dt_float(factors[i]);
        x = (narrows ? narrowed(x, f, limit) : x) + dt_float(biases[i]);
        out[i] = dt_bits(narrows ? narrowed(x, f, limit) : x))))
}

/* Rounds floats to whole numbers, shifts them, and gives the codes of an integer element. */
STAGE void to_integers(const dt_u32 *restrict in, size_t n, const job *j, uint8_t *restrict out) {
    dt_format f = j->blocks.element.format;
    int finish = j->steps.finish, shift = j->steps.shift, mask = (int)dt_mask(f.bits);
    int high = (int)f.max_code, low = -(int)dt_sign_bit(f);
    EACH(float x = within(dt_float(in[i]), 1024);
         float nearest = x + 0x1.8p23f - 0x1.8p23f;
         float rest = x - nearest;
         int q = (int)nearest + shift - ((finish == FLOOR) & (rest < 0));
         q += (finish == AWAY) * (((rest == 0.5f) & (x > 0)) - ((rest == -0.5f) & (x < 0)));
         out[i] = (uint8_t)((q < low ? low : q > high ? high : q) & mask))
}

STAGE void to_entries(const dt_u32 *restrict in, size_t n, const job *j, dt_u32 *restrict keys,
                      dt_u32 *restrict out) {
    const int *bounds = (const int *)address(j->levels, 0, 0);
    const dt_u32 *codes = (const dt_u32 *)address(j->levels, 1, 0);
    EACH(keys[i] = in[i] >> 31 ? DT_SIGN - in[i] : in[i]; out[i] = codes[0])
    for (size_t entry = 1; entry < (size_t)1 << j->target.width; entry++) {
        int bound = bounds[entry];
        dt_u32 code = codes[entry];
        EACH(out[i] = (int)keys[i] >= bound ? code : out[i])
    }
}

static TARGET size_t run_steps(const job *j, size_t first, size_t last) {
    workspace *w = &own;
    dt_u32 *each[3] = {w->maxima.words, w->scales.words, w->factors.words};
    dt_u32 *scaled = w->results[0].words, *codes = w->results[1].words;
    for (size_t task = first; task < last; task++) {
        region r = locate(j, task);
        EACH_TILE(r) {
            for (int k = 0; k < 3; k++) spread(block_floats(j, k, r), n, at, j->block_columns, each[k]);
            EACH_ROW(r) {
                lanes in = load_floats(j, row, r.column + at, n, w), made = {codes, 32};
                take_steps(as_floats(in, n, &w->floats), each[0], each[1], each[2], n, j, scaled);
                if (j->levels.data) {
                    to_entries(scaled, n, j, w->spread.words, codes);
                } else if (dt_is_integer(j->blocks.element.format) && j->target.width <= 8) {
                    to_integers(scaled, n, j, w->packing.bytes);
                    made = (lanes){&w->packing, 8};
                } else {
                    narrow(scaled, 32, padded(n), &j->blocks.element, NULL, codes);
                }
                store(made, n, j->target.width, address(j->target, row, r.column + at), &w->packing);
            }
        }
    }
    return NO_FAULT;
}
