#pragma once

#include <functional>
#include <thread>

// Work that must not take time from inference.
namespace cotenant {

// Puts the calling thread, for good, behind inference.
void lower_thread_priority();

// Runs `work` at a low priority, waits for it, and passes on what it throws.
void in_background(const std::function<void()>& work);

// Threads inherit a low priority, and without privilege cannot leave it. This starts one that has
// the process's own, whatever its caller's is.
std::thread start_at_normal_priority(std::function<void()> work);

// A thread that lowers its priority by other means than in_background() calls this first.
void prepare_normal_priority();

}  // namespace cotenant
