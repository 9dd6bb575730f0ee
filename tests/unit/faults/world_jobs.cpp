#include <algorithm>

#include "faults/world.h"

// A world's rules about jobs and their governors. The crowd has those about memory.
namespace cotenant::testing {

void World::step_jobs(const JobEvent& event) {
  if (const auto* ended = std::get_if<job_event::Ended>(&event)) job_devices_.erase(ended->job);
  const JobActions actions = node_.step(event, now_);
  crowd_->obey(actions, now_);
  const bool has_cores = setup_.devices[0].kind == DeviceKind::kCpu;
  for (const JobAction& action : actions) {
    if (const auto* admit = std::get_if<job_action::Admit>(&action)) {
      if (has_cores) job_devices_[admit->job] = {admit->orders.device};
      if (!admit->gpus.empty()) job_devices_[admit->job] = admit->gpus;
      ++counts_["jobs admitted"];
    } else if (const auto* set = std::get_if<job_action::SetOrders>(&action)) {
      if (has_cores) job_devices_[set->job] = {set->orders.device};
      const bool has_own_turn = set->orders.units.count > 0 && set->orders.governed_by.empty();
      if (has_own_turn) job_devices_.erase(set->job);
    } else if (std::holds_alternative<job_action::Evict>(action)) {
      ++counts_["evictions"];
    }
  }
}

Decision World::tell_governor(const job_action::TellGovernor& news) {
  Governor& governor = scheduler_.governor(news.device);
  if (!governor.has_jobs()) devices[news.device].last_awake = now_;
  cotenant::tell_governor(governor, news, now_);
  if (!governor.decision().paused) devices[news.device].last_awake = now_;
  return governor.decide(now_);
}

// A job on several GPUs has its forced turn on all of them at once.
void World::check_jobs() const {
  if (job_devices_.empty()) return;
  std::vector<bool> paused(devices.size());
  for (int device = 0; device < std::ssize(devices); ++device) {
    paused[device] = scheduler_.governor(device).decision().paused;
  }
  if (std::ranges::count(paused, true) == 0) return;
  for (const auto& [job, own] : job_devices_) {
    require(own.size() > 1 || !paused[own.front()] || !crowd_->is_awake(job, paused),
            "no job is awake against its governor");
  }
}

void World::govern(int index) {
  Device& device = devices[index];
  Governor& governor = scheduler_.governor(index);
  governor.hold_for_profiling(device.profiling);
  governor.on_forwarded_work(device.forwarding);
  const Decision before = governor.decision();
  const Decision& decision = governor.decide(now_);
  device.wake = decision.wake;
  require(decision.wake > now_, "a governor's next wake-up is in the future");
  require(decision.share >= 1 && decision.share <= setup_.devices[0].units,
          "the jobs' share is some of the device");
  require(governor.has_jobs() || !decision.paused, "a device without jobs is not paused");
  if (!governor.has_jobs()) return;

  if (!before.paused) device.last_awake = now_;
  require(now_ - device.last_awake <= setup_.governor.max_pause,
          "no pause is longer than max_pause");
  if (decision.reason == Reason::kForcedTurn) {
    if (before.reason != decision.reason) ++counts_["forced turns"];
    return;
  }
  require(decision.paused || !device.profiling, "jobs sleep while a model is profiled");
  if (setup_.governor.policy != TrainingPolicy::kSlo || device.profiling || device.forwarding)
    return;
  bool is_busy = false;
  for (const int number : scheduler_.slices_of(index)) {
    const Scheduler::SliceState& slice = scheduler_.slice(number);
    if (!slice.dispatcher.busy()) continue;
    is_busy = true;
    if (decision.paused || slice.dispatcher.last_safe_moment() > now_) continue;
    require(decision.vacated.any(), "jobs yield when a deadline is at risk");
    const SliceSize size = slice.layout.size;
    for (const StreamTable::Running& batch : slice.dispatcher.streams().running()) {
      require(decision.vacated[slice.layout.first_unit + batch.stream * size.units / size.streams],
              "jobs leave every busy core of a slice whose deadline is at risk");
    }
  }
  const bool has_retired_work = std::ranges::any_of(running_, [&](const auto& each) {
    const Running& run = each.second;
    return run.device == index && !run.is_set_aside && !scheduler_.has_slice(run.batch.slice);
  });
  require(decision.paused || !has_retired_work, "jobs sleep while an earlier plan's batch runs");
  require(is_busy || has_retired_work || !decision.paused, "jobs run while inference is idle");
  if (decision.paused && !before.paused) ++counts_["pauses"];
}

}  // namespace cotenant::testing
