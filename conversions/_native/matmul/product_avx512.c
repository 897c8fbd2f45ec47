#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,bmi2,fma,avx512f,avx512bw,avx512cd,avx512dq,avx512vl")))
#define PRODUCT avx512_product
#define DT_LANES 64
#include "product_tiles.h"
#endif
