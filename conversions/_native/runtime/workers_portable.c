#define TARGET
#define WORKERS portable_workers
#include "workers.h"

_Thread_local workspace own;
