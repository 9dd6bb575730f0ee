#include "server/jobs/steering.h"

#include <algorithm>

namespace cotenant {
namespace {

constexpr Duration kTurn = std::chrono::milliseconds(500);
// What a device that also serves is worth to training, beside one that does not.
constexpr double kWorthWhileServing = 0.5;
// No job is owed more than this many unit-seconds, or it could shut the others out for as long.
constexpr double kMostOwed = 2;

}  // namespace

Steering::Steering(const std::vector<DeviceConfig>& devices, GovernorAccess& governors,
                   Gates& gates)
    : devices_(devices), governors_(governors), gates_(gates), states_(devices.size()) {}

// In order of arrival, each job takes the device where it would get most.
void Steering::place(Jobs& jobs) const {
  if (devices_.size() == 1) return;
  std::vector<double> worth;
  worth.reserve(devices_.size());
  for (int device = 0; device < std::ssize(devices_); ++device) {
    worth.push_back(devices_[device].spec.units *
                    (governors_.serves_on(device) ? kWorthWhileServing : 1));
  }
  std::vector<double> offer = worth;
  std::vector<int> counts(devices_.size());
  for (Job& job : jobs) {
    if (!job.admitted()) continue;
    job.device = static_cast<int>(std::ranges::max_element(offer) - offer.begin());
    if (!job.held) offer[job.device] = worth[job.device] / (++counts[job.device] + 1);
  }
}

void Steering::divide(int device, const std::vector<Job*>& jobs, Time now) {
  DeviceState& state = states_[device];
  const int share = state.decision.share;
  if (jobs == state.divided_among && share == state.divided_share &&
      now < state.divided_at + kTurn) {
    return;
  }
  double most = 0;
  for (Job* job : jobs) {
    job->claim.served += job->units.count * to_seconds(std::min(now - state.divided_at, 2 * kTurn));
    most = std::max(most, job->claim.served);
  }
  std::vector<JobClaim> claims;
  claims.reserve(jobs.size());
  for (Job* job : jobs) {
    job->claim.served =
        std::max(job->claim.served, most - kMostOwed * static_cast<double>(jobs.size()));
    claims.push_back(job->claim);
  }
  const std::vector<UnitRange> ranges = divide_units(share, claims);
  for (size_t i = 0; i < jobs.size(); ++i) jobs[i]->units = ranges[i];
  state = {state.decision, jobs, share, now};
}

void Steering::steer(Jobs& jobs, Time now) {
  place(jobs);
  for (int device = 0; device < std::ssize(devices_); ++device) {
    std::vector<Job*> active;
    double runnable = 0;
    for (Job& job : jobs) {
      if (!job.admitted() || job.device != device || job.held) continue;
      active.push_back(&job);
      runnable += job.claim.runnable;
    }
    states_[device].decision =
        governors_.report_jobs(device, static_cast<int>(active.size()), runnable);
    divide(device, active, now);
  }
  for (Job& job : jobs) {
    if (!job.admitted()) continue;
    if (job.units.count > 0 && !job.held) {
      const auto first =
          devices_[job.device].cores.end() - states_[job.device].decision.share + job.units.first;
      job.page->set_cores({first, first + job.units.count});
    }
    job.page->renew_lease();
    gates_.attach(job.page.get(), job.device, {job.units.count == 0 && !job.held, job.held});
  }
}

JobStatus Steering::status_of(const Job& job) const {
  JobStatus status{.name = job.name,
                   .state = "running",
                   .reason = std::string(describe(states_[job.device].decision.reason)),
                   .command = job.command,
                   .pid = job.peer.pid,
                   .user = static_cast<int>(job.peer.user),
                   .device = job.device,
                   .share = 1.0 * job.units.count / devices_[job.device].spec.units,
                   .sleep = job.sleep,
                   .cpu_s = job.cpu_s,
                   .memory = job.memory};
  if (!job.admitted()) {
    status.state = "waiting";
    status.reason = job.waiting_for;
  } else if (job.evicted) {
    status.state = "evicting";
    status.reason = "it has been told to stop";
  } else if (job.held) {
    status.state = "paused";
    status.reason = "paused by `cotenant jobs pause`";
    status.share = 0;
  } else if (job.units.count == 0) {
    status.reason = "it is another job's turn";
  }
  return status;
}

}  // namespace cotenant
