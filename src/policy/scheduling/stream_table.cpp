#include "policy/scheduling/stream_table.h"

#include <algorithm>
#include <utility>

#include "util/error.h"

namespace cotenant {

const StreamTable::Running& StreamTable::on_top(int stream) const {
  return *std::ranges::find_if(running_, [&](const Running& each) {
    return each.stream == stream && each.level == top_level_[stream];
  });
}

const StreamTable::Running* StreamTable::easiest_to_preempt() const {
  const auto ease = [](const Running& batch) {
    return std::pair(batch.level, batch.deadline - batch.expected_end());
  };
  const Running* easiest = nullptr;
  for (const Running& each : running_) {
    if (each.level == 0 || each.level != top_level_[each.stream]) continue;
    if (easiest == nullptr || ease(each) > ease(*easiest)) easiest = &each;
  }
  return easiest;
}

void StreamTable::start(const Running& batch) {
  int& top_level = top_level_[batch.stream];
  check(batch.level < top_level || batch.lead > Duration::zero() || batch.is_resumed,
        "a batch pre-empts only a lower level");
  if (std::exchange(top_level, std::min(top_level, batch.level)) == kIdle) --idle_;
  running_.push_back(batch);
}

StreamTable::Running StreamTable::finish(uint64_t batch, Time now) {
  const auto found = std::ranges::find(running_, batch, &Running::batch);
  check(found != running_.end(), "a batch that finishes was running");
  Running ended = *found;
  running_.erase(found);
  const Duration on_core = now - ended.started - ended.preempted;
  int& top_level = top_level_[ended.stream];
  top_level = kIdle;
  Time covered_since = now;
  for (Running& other : running_) {
    if (other.stream != ended.stream) continue;
    top_level = std::min(top_level, other.level);
    const bool was_interrupted = ended.is_resumed && other.started <= ended.started;
    if (other.level > ended.level || (other.level == ended.level && was_interrupted)) {
      other.preempted = std::min(other.preempted + on_core, now - other.started);
    } else if (other.level == ended.level) {
      if (other.batch > batch || other.is_resumed)
        other.preempted = std::max(now - other.started - other.lead, Duration(0));
    } else {
      covered_since = std::min(covered_since, other.started);
    }
  }
  ended.preempted = std::min(ended.preempted + (now - covered_since), now - ended.started);
  if (top_level == kIdle) ++idle_;
  return ended;
}

const StreamTable::Running* StreamTable::find(uint64_t batch) const {
  const auto found = std::ranges::find(running_, batch, &Running::batch);
  return found == running_.end() ? nullptr : &*found;
}

}  // namespace cotenant
