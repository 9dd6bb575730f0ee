#include "server/jobs/steering.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "policy/governor/governor.h"

namespace cotenant {
namespace {

constexpr Duration kTurn = std::chrono::milliseconds(500);
// Until one has been measured.
constexpr Duration kRestartCost = std::chrono::seconds(15);
// A job that sleeps more than this is starved.
constexpr double kStarvedSleep = 0.95;
// No job is owed more than this many unit-seconds, or it could shut the others out for as long.
constexpr double kMostOwed = 2;

}  // namespace

Steering::Steering(const Config& config, GovernorAccess& governors, Gates& gates)
    : training_(config.training),
      devices_(config.devices),
      governors_(governors),
      gates_(gates),
      states_(devices_.size()) {}

// In order of arrival, each job without GPUs takes the cores where it would get most.
void Steering::place(Jobs& jobs) const {
  if (std::ranges::all_of(devices_, &DeviceConfig::is_resolved_gpu)) return;
  std::vector<double> worth;
  worth.reserve(devices_.size());
  for (int device = 0; device < std::ssize(devices_); ++device) {
    const bool serves = devices_.size() > 1 && governors_.serves_on(device);
    const int cores = devices_[device].is_resolved_gpu() ? 0 : devices_[device].spec.units;
    worth.push_back(cores * (serves ? kWorthWhileServing : 1));
  }
  std::vector<double> offer = worth;
  std::vector<int> counts(devices_.size());
  for (Job& job : jobs) {
    if (!job.admitted() || job.gpu) continue;
    const auto best = static_cast<int>(std::ranges::max_element(offer) - offer.begin());
    job.devices = {best};
    if (!job.held) offer[best] = worth[best] / (++counts[best] + 1);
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

// The outer tier steers the jobs that can be restarted, and starts from the share that they hold.
Sharing Steering::sharing_of(int device, const std::vector<Job*>& jobs) {
  const GovernorSettings& settings = training_.governor;
  Sharing sharing{.pause_delay = std::max(training_.in_flight, settings.pause_delay)};
  std::vector<Job*> capped;
  for (Job* job : jobs) {
    sharing.only_when_idle |= job->gpu->must_keep_out_of_the_way();
    sharing.pause_delay = std::max(sharing.pause_delay, job->gpu->pause);
    if (job->gpu->percent > 0) capped.push_back(job);
  }
  const auto can_restart = [](const Job* job) { return job->can_restart(); };
  if (std::ranges::any_of(capped, can_restart)) {
    sharing.share_can_change = !sharing.only_when_idle;
    std::erase_if(capped, std::not_fn(can_restart));
  }
  int percent = 0;
  for (const Job* job : capped) {
    const GpuUse& gpu = *job->gpu;
    percent = std::max(percent, gpu.percent);
    const Duration measured = gpu.restart_took > Duration::zero() ? gpu.restart_took : kRestartCost;
    sharing.restart_cost =
        std::max(sharing.restart_cost, training_.restart_cost.value_or(measured));
  }
  const bool changed = std::exchange(states_[device].sharing_among, capped) != capped;
  if (changed || !sharing.share_can_change) {
    const double first = settings.policy == TrainingPolicy::kGpuColo ? settings.share : 1;
    sharing.share =
        share_in_units(percent > 0 ? percent / 100.0 : first, devices_[device].spec.units);
  }
  return sharing;
}

int Steering::percent_for(const Job& job) const {
  double share =
      training_.governor.policy == TrainingPolicy::kStatic ? training_.governor.share : 1;
  for (const int device : job.devices) {
    if (training_.governor.policy == TrainingPolicy::kStatic) break;
    share = std::min(share, 1.0 * states_[device].decision.share / devices_[device].spec.units);
  }
  return std::max(1, static_cast<int>(std::lround(100 * share)));
}

void Steering::steer(Jobs& jobs, Time now) {
  place(jobs);
  for (int device = 0; device < std::ssize(devices_); ++device) {
    std::vector<Job*> active;
    double runnable = 0;
    for (Job& job : jobs) {
      if (!job.runs_on(device) || job.held) continue;
      active.push_back(&job);
      runnable += job.claim.runnable;
    }
    const bool on_gpu = devices_[device].is_resolved_gpu();
    if (on_gpu) governors_.report_sharing(device, sharing_of(device, active));
    // How much of a GPU a job keeps busy cannot be seen, so it is taken to want all of it.
    states_[device].decision = governors_.report_jobs(
        device, static_cast<int>(active.size()), on_gpu ? devices_[device].spec.units : runnable);
    if (!on_gpu) divide(device, active, now);
  }
  for (Job& job : jobs) {
    if (job.held || (job.admitted() && job.sleep < kStarvedSleep)) job.last_fed = now;
    if (job.admitted()) write_page(job, now);
  }
}

void Steering::write_page(Job& job, Time now) {
  const GovernorSettings& settings = training_.governor;
  const bool on_cores = !job.gpu && !job.devices.empty();
  if (on_cores && job.units.count > 0 && !job.held) {
    const int device = job.devices.front();
    const auto first =
        devices_[device].cores.end() - states_[device].decision.share + job.units.first;
    job.page->set_cores({first, first + job.units.count});
  }
  // A bound on its work in flight costs a job some speed, and is of use only if it may be paused.
  const auto may_pause = [&](int device) { return governors_.serves_on(device); };
  const bool is_bounded = job.gpu && settings.policy != TrainingPolicy::kUncontrolled &&
                          std::ranges::any_of(job.devices, may_pause);
  job.page->set_in_flight(is_bounded ? training_.in_flight : Duration::zero());
  job.page->renew_lease();

  // Each governor grants its own forced turns, and those of several GPUs need never coincide.
  if (job.held || job.last_turn == Time::zero() ||
      job.awake_s - job.awake_at_last_turn_s >= to_seconds(settings.forced_turn)) {
    job.last_turn = now;
    job.awake_at_last_turn_s = job.awake_s;
  }
  const Duration overdue = now - job.last_turn - settings.max_pause;
  const bool has_own_turn = job.devices.size() > 1 && overdue > Duration::zero();
  if (overdue > settings.forced_turn) job.last_turn = now;
  gates_.attach(job.page.get(), has_own_turn ? std::vector<int>() : job.devices,
                {on_cores && job.units.count == 0 && !job.held, job.held});
}

JobStatus Steering::status_of(const Job& job, Time now) const {
  const auto is_paused = [&](int device) { return states_[device].decision.paused; };
  const bool is_governed = job.admitted() && !job.devices.empty();
  return job_status(
      job, devices_,
      is_governed ? &states_[std::ranges::max(job.devices, {}, is_paused)].decision : nullptr,
      job.last_fed + kTurn < now ? now - job.last_fed : Duration::zero());
}

}  // namespace cotenant
