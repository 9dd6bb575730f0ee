#include "util/background.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <future>

#include "util/mutex.h"
#include "util/scheduling.h"

namespace cotenant {
namespace {

// Low enough to leave a batch nine tenths of its core, and not so low that a server whose cores are
// all busy can never load a model.
constexpr int kBehindInference = 10;
constexpr int kLowestPriority = 19;

int process_priority() { return ::getpriority(PRIO_PROCESS, ::getpid()); }

// A thread that keeps the priority it started with, and starts others.
class ThreadSpawner {
 public:
  // It is never destroyed, since its thread never ends.
  static ThreadSpawner& get() {
    static auto* spawner = new ThreadSpawner;
    return *spawner;
  }

  std::thread start(std::function<void()> work) {
    std::packaged_task<std::thread()> order([&] { return std::thread(std::move(work)); });
    std::future<std::thread> started = order.get_future();
    {
      const MutexLock lock(mutex_);
      orders_.push_back(std::move(order));
    }
    ordered_.notify_one();
    return started.get();
  }

 private:
  ThreadSpawner() {
    std::thread([this] { run(); }).detach();
  }

  void run() {
    name_thread("spawner");
    const MutexLock lock(mutex_);
    for (;; orders_.pop_front()) {
      while (orders_.empty()) ordered_.wait(mutex_);
      orders_.front()();
    }
  }

  Mutex mutex_;
  Condition ordered_;
  std::deque<std::packaged_task<std::thread()>> orders_ GUARDED_BY(mutex_);
};

}  // namespace

void lower_thread_priority() {
  ::setpriority(PRIO_PROCESS, 0, std::min(process_priority() + kBehindInference, kLowestPriority));
}

void prepare_normal_priority() { ThreadSpawner::get(); }

void in_background(const std::function<void()>& work) {
  prepare_normal_priority();
  std::async(std::launch::async, [&] {
    lower_thread_priority();
    work();
  }).get();
}

std::thread start_at_normal_priority(std::function<void()> work) {
  if (::getpriority(PRIO_PROCESS, 0) <= process_priority()) return std::thread(std::move(work));
  return ThreadSpawner::get().start(std::move(work));
}

}  // namespace cotenant
