// How the matrix units' headers are laid out on a device: see dt_sums.h.
#define DT_LOCAL GPU_LOCAL
#define DT_EACH_LANE _Pragma("unroll") for (int j = 0; j < DT_LANES; j++)
#define DT_HOT_LANES DT_EACH_LANE

// A build for any unit has every stage, and would take a minute to compile with them all inlined.
#if SPECIALIZED
#define DT_STAGE DT_FN
#else
#define DT_STAGE GPU_FUNCTION __attribute__((noinline))
#endif
