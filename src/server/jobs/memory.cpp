#include "server/jobs/memory.h"

#include <algorithm>

#include "util/text.h"

namespace cotenant {
namespace {

constexpr uint64_t kLeastReserve = uint64_t{128} << 20;

struct Totals {
  uint64_t used = 0;
  uint64_t promised = 0;  // What jobs use or may yet use, whichever is more.
};

Totals totals_of(const Jobs& jobs) {
  Totals totals;
  for (const Job& job : jobs) {
    if (!job.admitted()) continue;
    totals.used += job.memory;
    totals.promised += std::max(job.memory, job.memory_limit);
  }
  return totals;
}

}  // namespace

MemoryPolicy::MemoryPolicy(const TrainingConfig& config, HostMemory host)
    : host_(host),
      budget_(config.memory),
      reserve_(config.memory_reserve.value_or(std::max(kLeastReserve, host.total / 25))) {}

std::optional<std::string> MemoryPolicy::obstacle(uint64_t wanted, const Jobs& jobs) const {
  const Totals totals = totals_of(jobs);
  // These do not give what is free, which would make them news at every look.
  if (budget_ && wanted > less(*budget_, totals.promised)) {
    return fmt::format("its {} of memory does not fit{} in the {} that training.memory allows",
                       format_bytes(wanted), wanted > *budget_ ? "" : " beside the other jobs",
                       format_bytes(*budget_));
  }
  if (wanted + reserve_ > less(host_.available, totals.promised - totals.used)) {
    return fmt::format("its {} of memory is not free, of {} in all with {} kept for inference",
                       format_bytes(wanted), format_bytes(host_.total), format_bytes(reserve_));
  }
  return std::nullopt;
}

bool MemoryPolicy::could_ever_fit(uint64_t wanted, const Jobs& jobs) const {
  return wanted <= budget_.value_or(wanted) &&
         wanted + reserve_ <= host_.available + totals_of(jobs).used;
}

uint64_t MemoryPolicy::capacity(const Jobs& jobs) const {
  const uint64_t free = less(host_.available + totals_of(jobs).used, reserve_);
  return std::min(free, budget_.value_or(free));
}

std::optional<Victim> MemoryPolicy::victim(Jobs& jobs) const {
  Job* largest = nullptr;
  for (Job& job : jobs) {
    if (!job.admitted()) continue;
    if (!job.evicted && job.memory_limit > 0 && job.memory > job.memory_limit) {
      return Victim{&job,
                    fmt::format("it uses {} of memory, over its --memory of {}",
                                format_bytes(job.memory), format_bytes(job.memory_limit)),
                    std::min(job.grace, kGraceWhenShort)};
    }
    // A job that is already going is the first choice, so that one shortage costs one job.
    const auto rank = [](const Job& j) { return std::pair(j.evicted, j.memory); };
    if (largest == nullptr || rank(job) > rank(*largest)) largest = &job;
  }
  if (largest == nullptr) return std::nullopt;
  const Duration grace = std::min(largest->grace, kGraceWhenShort);
  // With no descriptor to spare, the host's memory cannot be read. That is no shortage of it.
  if (host_.total > 0 && host_.available < reserve_) {
    return Victim{largest,
                  fmt::format("only {} of memory is free, and inference keeps {}",
                              format_bytes(host_.available), format_bytes(reserve_)),
                  host_.available < reserve_ / 2 ? Duration::zero() : grace};
  }
  if (const uint64_t used = totals_of(jobs).used; used > budget_.value_or(used)) {
    return Victim{largest,
                  fmt::format("jobs use {} of memory, over the {} that training.memory allows",
                              format_bytes(used), format_bytes(*budget_)),
                  grace};
  }
  return std::nullopt;
}

}  // namespace cotenant
