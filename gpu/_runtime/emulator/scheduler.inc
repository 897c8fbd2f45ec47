// Runs a grid on the calling thread, one group after another.
//
// For a kernel with barriers each thread of the group is a fiber, and a barrier passes control
// to the next fiber. Fibers start with makecontext and then switch with _longjmp, which makes no
// system call. The fortified _longjmp refuses to change stacks, and macOS hides ucontext.
#undef _FORTIFY_SOURCE
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

#include "thread.h"

using metal_emulator::thread_state;

namespace {

using launcher = void (*)(void *const *arguments, const thread_state *thread);

constexpr unsigned max_group_size = 1024;
constexpr size_t stack_bytes = 256 * 1024;
constexpr int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
constexpr unsigned signal_count = sizeof fatal_signals / sizeof *fatal_signals;

struct fiber {
    jmp_buf resume_point;
    char *stack;
    bool finished;
};

launcher kernel;
void *const *kernel_arguments;
thread_state threads[max_group_size];
fiber fibers[max_group_size];
unsigned running;
jmp_buf scheduler;
sigjmp_buf abandon;
const char *volatile failure;

void fail(const char *reason) {
    failure = reason;
    siglongjmp(abandon, 1);
}

void on_signal(int signal) {
    fail(signal == SIGFPE ? "an integer was divided by zero"
                          : "it crashed, most likely on an index out of bounds or misaligned");
}

void yield() {
    if (!_setjmp(fibers[running].resume_point)) _longjmp(scheduler, 1);
}

void run_fiber() {
    for (;;) {
        yield();
        kernel(kernel_arguments, &threads[running]);
        fibers[running].finished = true;
    }
}

void resume() {
    if (!_setjmp(scheduler)) _longjmp(fibers[running].resume_point, 1);
}

void start_fiber() {
    fiber &self = fibers[running];
    if (!self.stack) self.stack = static_cast<char *>(malloc(stack_bytes));
    if (!self.stack) fail("there is no memory for its threads' stacks");
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = self.stack;
    // Stagger the stacks, or their tops would all compete for the same cache lines.
    context.uc_stack.ss_size = stack_bytes - running % 64 * 320;
    context.uc_link = nullptr;
    makecontext(&context, run_fiber, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Each pass takes every unfinished thread to its next barrier.
void run_in_step(unsigned size) {
    for (unsigned index = 0; index < size; index++) fibers[index].finished = false;
    for (unsigned unfinished = size; unfinished;) {
        for (running = 0; running < size; running++) {
            if (fibers[running].finished) continue;
            resume();
            unfinished -= fibers[running].finished;
        }
    }
}

void describe_thread(unsigned index, const unsigned *grid, const unsigned *group) {
    thread_state &thread = threads[index];
    thread.thread_index_in_threadgroup[0] = index;
    thread.wait_at_barrier = yield;
    thread.fail = fail;
    for (unsigned axis = 0; axis < 3; axis++) {
        thread.threads_per_grid[axis] = grid[axis];
        thread.threads_per_threadgroup[axis] = group[axis];
        thread.threadgroups_per_grid[axis] = grid[axis] / group[axis];
        thread.thread_position_in_threadgroup[axis] = index % group[axis];
        index /= group[axis];
    }
}

void run_group(const unsigned (&position)[3], unsigned size, bool has_barriers) {
    for (unsigned index = 0; index < size; index++) {
        thread_state &thread = threads[index];
        for (unsigned axis = 0; axis < 3; axis++) {
            thread.threadgroup_position_in_grid[axis] = position[axis];
            thread.thread_position_in_grid[axis] =
                position[axis] * thread.threads_per_threadgroup[axis] +
                thread.thread_position_in_threadgroup[axis];
        }
        if (!has_barriers) kernel(kernel_arguments, &thread);
    }
    if (has_barriers) run_in_step(size);
}

void run_groups(const unsigned *grid, const unsigned *group, bool has_barriers) {
    const unsigned size = group[0] * group[1] * group[2];
    for (running = 0; running < size; running++) {
        describe_thread(running, grid, group);
        if (has_barriers) start_fiber();
    }
    const unsigned *groups = threads[0].threadgroups_per_grid;
    for (unsigned z = 0; z < groups[2]; z++)
        for (unsigned y = 0; y < groups[1]; y++)
            for (unsigned x = 0; x < groups[0]; x++) run_group({x, y, z}, size, has_barriers);
}

}  // namespace

// Returns null, or why the kernel was stopped. Only one call may be in progress.
extern "C" __attribute__((visibility("default"))) const char *
run_grid(launcher entry, void *const *arguments, const unsigned *grid, const unsigned *group,
         bool has_barriers) {
    kernel = entry;
    kernel_arguments = arguments;
    failure = nullptr;

    struct sigaction action = {}, previous[signal_count];
    action.sa_handler = on_signal;
    action.sa_flags = SA_ONSTACK;
    for (unsigned index = 0; index < signal_count; index++)
        sigaction(fatal_signals[index], &action, &previous[index]);
    if (!sigsetjmp(abandon, 1)) run_groups(grid, group, has_barriers);
    for (unsigned index = 0; index < signal_count; index++)
        sigaction(fatal_signals[index], &previous[index], nullptr);
    return failure;
}
