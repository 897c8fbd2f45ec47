/* Work that is cut into numbered tasks, for threads.h to share out. */
#include <stddef.h>
#include <stdint.h>

#define DT_FLOAT_UNIT 2 /* threads.c resets the floating-point state around every task */
#define NO_FAULT SIZE_MAX

typedef struct job job; /* jobs.h and product.h each have their own */

/* Runs tasks [first, last). The least result of all, which starts as NO_FAULT, is the job's. */
typedef size_t (*worker)(const job *, size_t first, size_t last);

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t pieces(size_t total, size_t size) { return (total + size - 1) / size; }
