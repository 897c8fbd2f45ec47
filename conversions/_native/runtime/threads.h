/* Runs a job's tasks on the calling thread and on helpers that outlive the call. See threads.c. */

/* How a long job stays open to Ctrl-C. Every so often it stops, with no helper at work, and asks
 * whether to go on. */
typedef struct {
    size_t batch; /* tasks that are brief enough to run without a look at the clock */
    int (*goes_on)(void *context);
    void *context;
} pauses;

size_t run_with_pauses(worker work, const job *j, size_t tasks, size_t threads, const pauses *p);

static inline size_t run_job(worker work, const job *j, size_t tasks, size_t threads) {
    return run_with_pauses(work, j, tasks, threads, NULL);
}
