#include "server/heap.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "device/host.h"
#include "util/clock.h"
#include "util/scheduling.h"

namespace cotenant {
namespace {

constexpr Duration kLookEvery = std::chrono::seconds(1);
constexpr double kQuiet = 0.1;  // Of one core.
constexpr double kGrown = 1.01;
constexpr int kFewestArenas = 16;
// The library stops adjusting its thresholds once one is set. These are the most that it goes to.
constexpr int kMappedFrom = 32 << 20;
constexpr int kKeptAtEnd = 2 * kMappedFrom;
constexpr size_t kLargeBlock = 128 << 10;

// malloc_trim() leaves the free end of every arena but the first. An arena gives that up only as a
// large block of it is freed, and only a new thread can be made to allocate in another arena.
void free_a_block_on_new_threads(int count) {
  if (count == 0) return;
  try {
    std::thread([count] {
      void* volatile block = std::malloc(kLargeBlock);
      std::free(block);
      free_a_block_on_new_threads(count - 1);
    }).join();
  } catch (const std::system_error&) {
    return;  // With no more threads to be had, the other arenas wait for the next time.
  }
}

bool operator_has_tuned_it() {
  const char* tunables = std::getenv("GLIBC_TUNABLES");
  return std::getenv("MALLOC_ARENA_MAX") != nullptr ||
         std::getenv("MALLOC_MMAP_THRESHOLD_") != nullptr ||
         std::getenv("MALLOC_TRIM_THRESHOLD_") != nullptr ||
         (tunables != nullptr &&
          std::string_view(tunables).find("glibc.malloc") != std::string_view::npos);
}

}  // namespace

Heap::Heap() {
  if (operator_has_tuned_it()) return;
  arenas_ = std::max(kFewestArenas, static_cast<int>(allowed_cores().size()));
  ::mallopt(M_ARENA_MAX, arenas_);
}

void Heap::trim() {
  if (arenas_ > 0) {
    ::mallopt(M_MMAP_THRESHOLD, kMappedFrom);
    ::mallopt(M_TRIM_THRESHOLD, 0);
    // New threads take the unused arenas, and then share all of them in turn.
    free_a_block_on_new_threads(2 * arenas_);
    ::mallopt(M_TRIM_THRESHOLD, kKeptAtEnd);
  }
  ::malloc_trim(0);
  resident_after_trim_ = resident_memory();
}

Duration Heap::trim_when_quiet() {
  const Time now = clock_now();
  if (now - looked_at_ < kLookEvery) return looked_at_ + kLookEvery - now;
  const Duration before = std::exchange(cpu_at_look_, cpu_time(CLOCK_PROCESS_CPUTIME_ID));
  const bool quiet = cpu_at_look_ - before < scaled(now - std::exchange(looked_at_, now), kQuiet);
  const uint64_t resident = resident_memory();
  resident_after_trim_ = std::min(resident_after_trim_, resident);
  if (quiet && static_cast<double>(resident) > kGrown * static_cast<double>(resident_after_trim_)) {
    trim();
  }
  return kLookEvery;
}

}  // namespace cotenant
