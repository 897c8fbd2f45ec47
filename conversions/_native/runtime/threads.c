/* The pool of helper threads.
 *
 * Starting a thread takes longer than converting 2^18 values, so helpers stay, and watch for more
 * work a little while before they sleep. They never touch Python, and so need no care at its exit.
 * One caller has the pool at a time; any other works alone until it is free. A caller waits only
 * for helpers that have begun, so one that is late or could not be started costs only its share. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <fenv.h>
#endif

#include "tasks.h"
#include "threads.h"

#define MAX_THREADS 1024
#define STACK_BYTES (1 << 20) /* musl's default is too small for the tiles */
#define SPIN_NS 20000         /* a thread that waits keeps its processor for so long, */
#define WATCH_NS 1000000      /* then offers it to others, and after this it sleeps */
#define PAUSE_NS 50000000     /* between looks for Ctrl-C */

static uint64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (uint64_t)t.tv_sec * 1000000000 + (uint64_t)t.tv_nsec;
}

/* One turn of a loop that has waited since then. Gives whether to sleep instead. */
static int has_waited_long(uint64_t since) {
    uint64_t waited = now() - since;
    if (waited > SPIN_NS) sched_yield();
#ifdef __x86_64__
    _mm_pause();
#endif
    return waited > WATCH_NS;
}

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

/* ---- Sharing out a job ---- */

/* Each thread starts on a stretch of its own, so that no two fault in the same huge page, and then
 * helps with the others. */
typedef struct {
    _Alignas(64) atomic_size_t next;
    size_t end;
} stretch;

typedef struct {
    worker work;
    const job *job;
    size_t batch, threads;
    stretch *stretches;
    uint64_t pause_at; /* or 0 for never */
} schedule;

/* Runs tasks, from the stretch of this number on. Gives 0 if it left some for after a pause. */
static int take_part(const schedule *s, size_t number, size_t *result) {
    for (size_t i = 0; i < s->threads; i++) {
        stretch *part = &s->stretches[(number + i) % s->threads];
        while (atomic_load_explicit(&part->next, memory_order_relaxed) < part->end) {
            if (s->pause_at && now() > s->pause_at) return 0;
            size_t first = atomic_fetch_add(&part->next, s->batch), last = least(first + s->batch, part->end);
            if (first < last) *result = least(*result, run_tasks(s->work, s->job, first, last));
        }
    }
    return 1;
}

/* ---- Helpers ---- */

/* The pool's holder offers work or withdraws it, and the helper accepts it and becomes idle again. */
enum { IDLE, OFFERED, WORKING, DISMISSED };

typedef struct {
    _Alignas(128) atomic_int state;
    atomic_int is_asleep;
    const schedule *schedule;
    size_t result;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
} helper;

static helper helpers[MAX_THREADS]; /* number 0 stands for the caller */
static size_t started = 1;
static atomic_flag is_held = ATOMIC_FLAG_INIT;

static void wake(helper *h) {
    if (!atomic_load(&h->is_asleep) || !atomic_exchange(&h->is_asleep, 0)) return;
    pthread_mutex_lock(&h->lock); /* which is free only once the helper really waits */
    pthread_mutex_unlock(&h->lock);
    pthread_cond_signal(&h->alarm);
}

static void sleep_while_idle(helper *h) {
    pthread_mutex_lock(&h->lock);
    atomic_store(&h->is_asleep, 1);
    if (atomic_load(&h->state) == IDLE) pthread_cond_wait(&h->alarm, &h->lock);
    atomic_store(&h->is_asleep, 0);
    pthread_mutex_unlock(&h->lock);
}

/* Each thread wakes two more, so that waking n takes log(n) steps. */
static void wake_followers(size_t number, size_t threads) {
    for (size_t i = 2 * number + 1; i < least(2 * number + 3, threads); i++) wake(&helpers[i]);
}

static void *help(void *argument) {
    helper *h = argument;
    size_t number = (size_t)(h - helpers);
    for (uint64_t since = now();;) {
        int state = atomic_load(&h->state);
        if (state == DISMISSED) return NULL;
        if (state == OFFERED && atomic_compare_exchange_strong(&h->state, &state, WORKING)) {
            wake_followers(number, h->schedule->threads);
            take_part(h->schedule, number, &h->result);
            atomic_store(&h->state, IDLE);
            since = now();
        } else if (has_waited_long(since)) {
            sleep_while_idle(h);
            since = now();
        }
    }
}

/* A child of fork has no helpers, and Python warns of a fork beside other threads, so idle ones end
 * first. Busy ones belong to another thread's call, which does not exist in the child. */
static void before_fork(void) {
    if (atomic_flag_test_and_set(&is_held)) return;
    for (size_t i = 1; i < started; i++) atomic_store(&helpers[i].state, DISMISSED), wake(&helpers[i]);
    for (; started > 1; started--) pthread_join(helpers[started - 1].thread, NULL);
    atomic_flag_clear(&is_held);
}

static void in_child(void) {
    for (; started > 1; started--) atomic_store(&helpers[started - 1].is_asleep, 0);
    atomic_flag_clear(&is_held);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, NULL, in_child); }

/* Helpers start with signals blocked, which leaves those to the program's own threads. */
static void start_helpers(size_t threads) {
    sigset_t all, before;
    pthread_attr_t attributes;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (; started < threads; started++) {
        helper *h = &helpers[started];
        atomic_store(&h->state, IDLE);
        pthread_mutex_init(&h->lock, NULL);
        pthread_cond_init(&h->alarm, NULL);
        if (pthread_create(&h->thread, &attributes, help, h)) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void withdraw_or_await(helper *h) {
    int state = OFFERED;
    if (atomic_load(&h->state) == IDLE || atomic_compare_exchange_strong(&h->state, &state, IDLE)) return;
    for (uint64_t since = now(); atomic_load(&h->state) != IDLE;)
        if (has_waited_long(since)) nanosleep(&(struct timespec){0, WATCH_NS / 10}, NULL);
}

/* `take_part` for the caller, with the pool's help if that is free. */
static int lead(const schedule *s, size_t *result) {
    if (s->threads == 1 || atomic_flag_test_and_set(&is_held)) return take_part(s, 0, result);
    if (started < s->threads) start_helpers(s->threads);
    size_t threads = least(s->threads, started);
    for (size_t i = 1; i < threads; i++) {
        helpers[i].schedule = s, helpers[i].result = NO_FAULT;
        atomic_store_explicit(&helpers[i].state, OFFERED, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst); /* a helper sees its offer, or is seen asleep */
    wake_followers(0, threads);
    int is_done = take_part(s, 0, result);
    for (size_t i = 1; i < threads; i++) {
        withdraw_or_await(&helpers[i]);
        *result = least(*result, helpers[i].result);
    }
    atomic_flag_clear(&is_held);
    return is_done;
}

size_t run_with_pauses(worker work, const job *j, size_t tasks, size_t threads, const pauses *p) {
    if (tasks == 0) return NO_FAULT;
    threads = least(least(threads, tasks), MAX_THREADS);
    if (threads == 1 && !p) return run_tasks(work, j, 0, tasks);
    stretch only, *several = threads > 1 ? aligned_alloc(_Alignof(stretch), threads * sizeof only) : NULL;
    size_t batch = least(pieces(tasks, 8 * threads), p ? p->batch : tasks);
    schedule s = {work, j, batch, several ? threads : 1, several ? several : &only, 0};
    for (size_t i = 0; i < s.threads; i++) {
        atomic_init(&s.stretches[i].next, tasks * i / s.threads);
        s.stretches[i].end = tasks * (i + 1) / s.threads;
    }
    size_t result = NO_FAULT;
    do s.pause_at = p ? now() + PAUSE_NS : 0;
    while (!lead(&s, &result) && p->goes_on(p->context));
    free(several);
    return result;
}
