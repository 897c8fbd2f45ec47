/* Runs a job's tasks on threads that live for one call, so that nothing has to survive a fork. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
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

/* Each thread starts on a stretch of its own, so that no two fault in the same huge page, and then
 * helps with the others, which makes up for a thread that starts late or not at all. */
typedef struct {
    _Alignas(64) atomic_size_t next;
    size_t end;
} stretch;

typedef struct {
    worker work;
    const job *job;
    size_t batch, count;
    stretch *stretches;
} schedule;

typedef struct {
    const schedule *schedule;
    size_t first, threads, result;
} team;

/* Hands half of the team to a new thread, so that starting n threads takes log(n) steps. */
static void *run_team(void *argument) {
    team *t = argument;
    const schedule *s = t->schedule;
    if (t->threads > 1) {
        team other = {s, t->first + (t->threads + 1) / 2, t->threads / 2, NO_FAULT};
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
    for (size_t i = 0; i < s->count; i++) {
        stretch *part = &s->stretches[(t->first + i) % s->count];
        for (size_t first; (first = atomic_fetch_add(&part->next, s->batch)) < part->end;) {
            size_t last = least(first + s->batch, part->end);
            t->result = least(t->result, run_tasks(s->work, s->job, first, last));
        }
    }
    return NULL;
}

static size_t run_job(worker work, const job *j, size_t tasks, size_t threads) {
    if (tasks == 0) return NO_FAULT;
    threads = least(threads, tasks);
    stretch *stretches = threads > 1 ? aligned_alloc(_Alignof(stretch), threads * sizeof(stretch)) : NULL;
    if (!stretches) return run_tasks(work, j, 0, tasks);
    for (size_t i = 0; i < threads; i++) {
        atomic_init(&stretches[i].next, tasks * i / threads);
        stretches[i].end = tasks * (i + 1) / threads;
    }
    schedule s = {work, j, pieces(tasks, 8 * threads), threads, stretches};
    team t = {&s, 0, threads, NO_FAULT};
    run_team(&t);
    free(stretches);
    return t.result;
}
