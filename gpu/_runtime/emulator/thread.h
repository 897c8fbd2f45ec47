// What the scheduler tells a kernel about the thread it is running.
#pragma once

namespace metal_emulator {

// Named after the attributes that ask for them, so a launcher can paste the name.
struct thread_state {
    unsigned threads_per_grid[3];
    unsigned threads_per_threadgroup[3];
    unsigned threadgroups_per_grid[3];
    unsigned threadgroup_position_in_grid[3];
    unsigned thread_position_in_threadgroup[3];
    unsigned thread_position_in_grid[3];
    unsigned thread_index_in_threadgroup[1];
    void (*wait_at_barrier)();
    void (*fail)(const char *reason);
};

}  // namespace metal_emulator
