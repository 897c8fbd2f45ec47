#define PRODUCT portable_product
#include "product_tiles.h"
