#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,bmi2,f16c,avx512f,avx512bw,avx512cd,avx512dq,avx512vl")))
#define WORKERS avx512_workers
#define SHUFFLES "shuffles_avx512.h"
#include "workers.h"
#endif
