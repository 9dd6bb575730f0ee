#include "worker/host/reclaimer.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "util/clock.h"
#include "util/files.h"
#include "util/scheduling.h"
#include "util/text.h"

namespace cotenant {
namespace {

constexpr Duration kLookAtMemoryEvery = std::chrono::seconds(1);

// A busy worker would only fault the pages in again, unless one request took far more than most.
constexpr uint64_t kGrowthWhenIdle = 1 << 20;
constexpr uint64_t kGrowthWhenBusy = 128 << 20;

uint64_t own_resident_memory() {
  const std::string status = try_read_file("/proc/self/status").value_or("");
  return static_cast<uint64_t>(number_after(status, "VmRSS:").value_or(0)) << 10;
}

void close_in_parallel(std::vector<std::shared_ptr<void>>& sessions) {
  std::vector<std::future<void>> closing;
  closing.reserve(sessions.size());
  // If no thread can be had, the task is deferred.
  for (auto& session : sessions) closing.push_back(std::async([&session] { session.reset(); }));
  for (const std::future<void>& each : closing) each.wait();
}

}  // namespace

Reclaimer::Reclaimer(bool in_parallel) : in_parallel_(in_parallel), thread_([this] { run(); }) {}

Reclaimer::~Reclaimer() {
  MutexLock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_one();
  lock.unlock();
  thread_.join();
}

void Reclaimer::release(std::shared_ptr<void> closed) {
  const MutexLock lock(mutex_);
  closed_.push_back(std::move(closed));
  changed_.notify_one();
}

void Reclaimer::release_all(std::vector<std::shared_ptr<void>> closed) {
  const MutexLock lock(mutex_);
  std::ranges::move(closed, std::back_inserter(closed_));
  changed_.notify_one();
}

std::future<void> Reclaimer::flush() {
  const MutexLock lock(mutex_);
  changed_.notify_one();
  return flushes_.emplace_back().get_future();
}

void Reclaimer::run() {
  name_thread("reclaimer");
  uint64_t least_resident = 0;  // Since the last trim.
  MutexLock lock(mutex_);
  while (!is_stopping_) {
    if (closed_.empty() && flushes_.empty()) {
      changed_.wait_until(mutex_, to_time_point(clock_now() + kLookAtMemoryEvery));
    }
    std::vector<std::shared_ptr<void>> closed = std::exchange(closed_, {});
    std::vector<std::promise<void>> flushes = std::exchange(flushes_, {});
    lock.unlock();
    const bool is_asked = !closed.empty() || !flushes.empty();
    if (in_parallel_) close_in_parallel(closed);
    closed.clear();
    const uint64_t resident = own_resident_memory();
    least_resident = std::min(least_resident, resident);
    const uint64_t allowed = is_busy_.exchange(false) ? kGrowthWhenBusy : kGrowthWhenIdle;
    if (is_asked || resident > least_resident + allowed) {
      ::malloc_trim(0);
      least_resident = own_resident_memory();
    }
    for (std::promise<void>& flush : flushes) flush.set_value();
    lock.lock();
  }
}

}  // namespace cotenant
