#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,bmi2,f16c")))
#define WORKERS avx2_workers
#define SHUFFLES "shuffles_avx2.h"
#include "workers.h"
#endif
