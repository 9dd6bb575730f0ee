#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "util/mutex.h"

namespace cotenant {

// Closes sessions on a thread of its own, and gives the C library's free memory back to the system
// after that and after requests that took unusually much. Thread-safe.
class Reclaimer {
 public:
  // With `in_parallel`, sessions that are released together close together.
  explicit Reclaimer(bool in_parallel);
  ~Reclaimer();

  void release(std::shared_ptr<void> closed);
  void release_all(std::vector<std::shared_ptr<void>> closed);

  // Ready once all that was released before has gone, and its memory with it.
  std::future<void> flush();

  // Tells it that the process is not idle.
  void note_request() { is_busy_.store(true, std::memory_order_relaxed); }

 private:
  void run();

  bool in_parallel_;
  std::atomic<bool> is_busy_ = false;
  Mutex mutex_;
  Condition changed_;
  std::vector<std::shared_ptr<void>> closed_ GUARDED_BY(mutex_);
  std::vector<std::promise<void>> flushes_ GUARDED_BY(mutex_);
  bool is_stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace cotenant
