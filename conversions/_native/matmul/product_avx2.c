#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,bmi2,fma")))
#define PRODUCT avx2_product
#include "product_tiles.h"
#endif
