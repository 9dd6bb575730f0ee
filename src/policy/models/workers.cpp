#include "policy/models/workers.h"

#include <algorithm>
#include <utility>

namespace cotenant {
namespace {

using namespace std::chrono_literals;

// A worker that lasted this long starts a new count of deaths.
constexpr Duration kSettled = 10s;
constexpr Duration kFirstRestartDelay = 100ms;
// Any client can kill a fragile model's worker, and its other clients wait this long at most.
constexpr Duration kLongestRestartDelay = 2s;
constexpr Duration kLongestStartDelay = 15s;

}  // namespace

WorkerRole Workers::role_for(const LoadedVersion& version, const SessionPlace& place) const {
  const bool is_alone = version.runs_code || isolated_until_.contains({version.id, place.device});
  WorkerRole role{place.device, version.engine, is_alone ? version.id : 0};
  if (place.size.own_worker) {
    role.first_unit = place.first_unit;
    role.size = place.size;
  }
  return role;
}

WorkerId Workers::worker_for(const WorkerRole& role) const {
  const auto found = workers_.find(role);
  return found != workers_.end() && found->second.is_up ? found->second.id : 0;
}

bool Workers::is_up(WorkerId id) const { return up_.contains(id); }

void Workers::reconcile(const std::set<WorkerRole>& wanted, const std::set<WorkerId>& in_use,
                        Time now, ModelActions& actions) {
  for (const WorkerRole& role : wanted) {
    Worker& worker = workers_[role];
    if (worker.id != 0 || now < worker.backoff.retry_at) continue;
    worker.id = ++last_id_;
    actions.emplace_back(model_action::StartWorker{worker.id, role.device, role.engine, role.size});
  }
  std::erase_if(workers_, [&](const auto& each) {
    const auto& [role, worker] = each;
    const bool is_starting = worker.id != 0 && !worker.is_up;
    if (wanted.contains(role) || in_use.contains(worker.id) || is_starting) return false;
    if (worker.id != 0) actions.emplace_back(model_action::EndWorker{worker.id});
    up_.erase(worker.id);
    return true;
  });
}

void Workers::started(WorkerId id, Time now) {
  for (auto& [role, worker] : workers_) {
    if (worker.id != id) continue;
    worker.is_up = true;
    worker.started = now;
    up_.insert(id);
  }
}

std::optional<WorkerRole> Workers::lost(const model_event::WorkerLost& loss, Time now,
                                        ModelActions& actions) {
  const auto found =
      std::ranges::find(workers_, loss.worker, [](const auto& each) { return each.second.id; });
  if (found == workers_.end()) return std::nullopt;
  auto& [role, worker] = *found;
  const bool was_up = std::exchange(worker.is_up, false);
  actions.emplace_back(model_action::EndWorker{std::exchange(worker.id, 0)});
  up_.erase(loss.worker);
  ++losses_[{role.device, role.engine}];
  worker.last_loss = loss.reason;
  for (const VersionId suspect : loss.suspects) {
    Time& until = isolated_until_[{suspect, role.device}];
    until = std::max(until, loss.is_certain || role.owner != 0 ? kNever : now + kProbation);
  }
  if (was_up && now - worker.started >= kSettled) worker.backoff = {};
  const bool is_first = was_up && worker.backoff.failures == 0;
  worker.backoff.fail(kFirstRestartDelay / 2, was_up ? kLongestRestartDelay : kLongestStartDelay,
                      now);
  if (is_first) worker.backoff.retry_at = now;
  return was_up ? std::nullopt : std::optional(role);
}

void Workers::advance(Time now) {
  std::erase_if(isolated_until_, [&](const auto& each) { return each.second <= now; });
}

void Workers::forget(VersionId version) {
  std::erase_if(isolated_until_, [&](const auto& each) { return each.first.first == version; });
}

Time Workers::next_wake() const {
  Time wake = kNever;
  for (const auto& [place, until] : isolated_until_) wake = std::min(wake, until);
  for (const auto& [role, worker] : workers_) {
    if (worker.id == 0) wake = std::min(wake, worker.backoff.retry_at);
  }
  return wake;
}

}  // namespace cotenant
