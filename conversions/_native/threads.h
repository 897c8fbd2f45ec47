/* Runs a job's tasks on threads that live for one call, so that nothing has to survive a fork. */
#include <pthread.h>
#include <stdatomic.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <fenv.h>
#endif

#define STACK_BYTES (1 << 20) /* musl's default is too small for the tiles */

/* The caller may have set flush-to-zero or another rounding mode; tasks run without either. */
static size_t run_tasks(worker work, const job *j, size_t first, size_t last) {
#ifdef __x86_64__
    unsigned state = _mm_getcsr();
    _mm_setcsr(0x1f80);
    size_t result = work(j, first, last);
    _mm_setcsr(state);
#else
    fenv_t state;
    fegetenv(&state);
    fesetenv(FE_DFL_ENV);
    size_t result = work(j, first, last);
    fesetenv(&state);
#endif
    return result;
}

typedef struct {
    worker work;
    const job *job;
    size_t tasks, batch;
    atomic_size_t next;
} queue;

typedef struct {
    queue *queue;
    size_t threads, result;
} team;

/* Hands half of the team to a new thread, so that starting n threads takes log(n) steps. */
static void *run_team(void *argument) {
    team *t = argument;
    queue *q = t->queue;
    if (t->threads > 1) {
        team other = {q, t->threads / 2, NO_FAULT};
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        int started = pthread_create(&thread, &attributes, run_team, &other) == 0;
        pthread_attr_destroy(&attributes);
        t->threads -= other.threads;
        run_team(t);
        if (started) pthread_join(thread, NULL);
        t->result = least(t->result, other.result);
        return NULL;
    }
    for (size_t first; (first = atomic_fetch_add(&q->next, q->batch)) < q->tasks;)
        t->result = least(t->result, run_tasks(q->work, q->job, first, least(first + q->batch, q->tasks)));
    return NULL;
}

static size_t run_job(worker work, const job *j, size_t tasks, size_t threads) {
    if (tasks == 0) return NO_FAULT;
    if (threads <= 1) return run_tasks(work, j, 0, tasks);
    /* Long batches keep two threads from faulting in the same huge page; several each let the
     * others make up for one that starts late. */
    queue q = {work, j, tasks, pieces(tasks, 4 * threads), 0};
    team t = {&q, least(threads, tasks), NO_FAULT};
    run_team(&t);
    return t.result;
}
