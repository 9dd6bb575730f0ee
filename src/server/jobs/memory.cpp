#include "server/jobs/memory.h"

#include <algorithm>

#include "policy/eviction.h"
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

std::optional<Victim> MemoryPolicy::victim(Jobs& jobs, double fall_rate) const {
  std::vector<Job*> admitted;
  std::vector<MemoryHolder> holders;
  for (Job& job : jobs) {
    if (!job.admitted()) continue;
    admitted.push_back(&job);
    holders.push_back({job.memory, job.memory_limit, job.grace, job.evicted});
  }
  MemoryPool pool{.reserve = reserve_, .budget = budget_, .fall_rate = fall_rate};
  // With no descriptor to spare, the host's memory cannot be read.
  if (host_.total > 0) pool.free = host_.available;
  const std::optional<EvictionChoice> choice = choose_eviction(pool, holders);
  if (!choice) return std::nullopt;

  Victim victim{.job = admitted[choice->holder], .grace = choice->grace};
  switch (choice->cause) {
    case EvictionChoice::Cause::kOverLimit:
      victim.reason =
          fmt::format("it uses {} of memory, over its --memory of {}",
                      format_bytes(victim.job->memory), format_bytes(victim.job->memory_limit));
      break;
    case EvictionChoice::Cause::kOverBudget:
      victim.reason = fmt::format("jobs use {} of memory, over the {} that training.memory allows",
                                  format_bytes(totals_of(jobs).used), format_bytes(*budget_));
      break;
    case EvictionChoice::Cause::kShortage:
      victim.reason = fmt::format("only {} of memory is free, and inference keeps {}",
                                  format_bytes(host_.available), format_bytes(reserve_));
  }
  return victim;
}

}  // namespace cotenant
