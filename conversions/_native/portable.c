#define TARGET
#define WORKERS portable_workers
#include "workers.h"
