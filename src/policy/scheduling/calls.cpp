// How the scheduler serves models that are code. Such a model has an instance for each stream,
// which a batch holds from its start to its end. The batch gives up its stream while it waits for
// calls to other models, so a call can be held up for ever only by instances. Those waits form a
// graph, in which deadlocks are found and broken.

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "policy/scheduling/scheduler.h"
#include "util/error.h"

namespace cotenant {

// A suspended batch cannot go on until one of `holders` has ended.
struct Scheduler::Wait {
  uint64_t caller;
  std::vector<uint64_t> holders;
  std::optional<Request> call;   // Nothing if the call is running.
  const Route* route = nullptr;  // Null if it is running or parked.
};

std::pair<int, Scheduler::RunningBatch*> Scheduler::find_running(uint64_t batch) const {
  for (int number = 0; batch != 0 && number < std::ssize(slices_); ++number) {
    if (!slices_[number]) continue;
    std::vector<RunningBatch>& running = slices_[number]->running;
    const auto found = std::ranges::find(running, batch, &RunningBatch::id);
    if (found != running.end()) return {number, &*found};
  }
  return {0, nullptr};
}

// The call is due when its caller has just time for the rest of its own work.
void Scheduler::inherit_deadline(Request& call, Time now) const {
  const auto [number, caller] = find_running(call.caller);
  if (caller == nullptr || caller->deadline == kNever) return;
  const StreamTable::Running* on_stream = slices_[number]->dispatcher.streams().find(caller->id);
  const Duration left = on_stream != nullptr ? on_stream->expected_end() - now : caller->left;
  const Time due = caller->deadline - std::max(left, Duration::zero());
  if (due > now && due < call.deadline) call.own_deadline = std::exchange(call.deadline, due);
}

void Scheduler::set_held(const RunningBatch& batch, bool is_held) {
  if (!batch.instance) return;
  SliceState& slice = *slices_[batch.instance->slice];
  for (int lane = 0; lane < std::ssize(slice.layout.lanes); ++lane) {
    if (slice.layout.lanes[lane].worker != batch.worker) continue;
    slice.dispatcher.set_held(lane, batch.instance->stream, is_held);
  }
}

// A worker hands its instances on from one plan to the next, among streams of one size. So a batch
// whose model has left its slice stands in the way of one of the model's new streams.
void Scheduler::assign_instances(int device) {
  const bool is_cpu = devices_[device].spec->kind == DeviceKind::kCpu;
  const auto stream_size = [&](int number) {
    const SliceSize size = slices_[number]->layout.size;
    return is_cpu ? std::max(1, size.units / size.streams) : size.units;
  };
  std::set<std::pair<WorkerId, Instance>> taken;
  const auto claim = [&](RunningBatch& batch, Instance instance) {
    const std::vector<LaneLayout>& lanes = slices_[instance.slice]->layout.lanes;
    if (std::ranges::count(lanes, batch.worker, &LaneLayout::worker) > 0 &&
        taken.emplace(batch.worker, instance).second) {
      batch.instance = instance;
    }
  };
  std::vector<std::pair<int, RunningBatch*>> batches;
  for (int number = 0; number < std::ssize(slices_); ++number) {
    if (!slices_[number] || slices_[number]->device != device) continue;
    slices_[number]->dispatcher.release_all();
    for (RunningBatch& batch : slices_[number]->running) {
      if (batch.worker == 0) continue;
      batch.instance.reset();
      claim(batch, {number, batch.stream});
      batches.emplace_back(number, &batch);
    }
  }
  devices_[device].has_displaced_batches = false;
  for (const auto& [own, batch] : batches) {
    if (!batch->instance) devices_[device].has_displaced_batches = true;
    for (const int number : slices_of(device)) {
      if (stream_size(number) != stream_size(own)) continue;
      for (int stream = 0; !batch->instance && stream < slices_[number]->layout.size.streams;
           ++stream) {
        claim(*batch, {number, stream});
      }
    }
    set_held(*batch, true);
  }
}

// For a batch that has ended.
void Scheduler::release_instance(int device, const RunningBatch& batch) {
  if (batch.worker == 0) return;
  if (!devices_[device].has_displaced_batches) return set_held(batch, false);
  assign_instances(device);
  std::ranges::copy(slices_of(device), std::back_inserter(woken_));
}

void Scheduler::suspend(const Batch& batch, Time now) {
  RunningBatch& running = *find_running(batch.id).second;
  check(running.worker != 0 && !running.is_suspended(), "a running batch of code is suspended");
  running.suspended_at = now;
  if (!running.is_set_aside) {
    const Time expected_end =
        slices_[batch.slice]->dispatcher.streams().find(batch.id)->expected_end();
    running.left = std::max(expected_end - now, Duration::zero());
    const Duration preempted = leave_stream(batch.slice, running, now);
    running.off_core += preempted;
    running.overdue_at += preempted;
  }
  break_deadlocks(now);
}

void Scheduler::resume(const Batch& batch, Duration callees_time, Time now) {
  RunningBatch& running = *find_running(batch.id).second;
  check(running.is_suspended(), "a batch that is resumed was suspended");
  const Duration waited = now - std::exchange(running.suspended_at, kNever);
  running.off_core += waited;
  running.overdue_at += waited;
  running.callees_time += callees_time;
  const bool called_own_slice = std::exchange(running.calls_own_slice, false);
  if (running.model >= 0 && callees_time > Duration::zero() && !called_own_slice) {
    models_[running.model]->has_called_elsewhere = true;
  }
  if (running.is_set_aside) return;

  SliceState& slice = *slices_[batch.slice];
  const std::vector<LaneLayout>& lanes = slice.layout.lanes;
  const auto lane = std::ranges::find(lanes, running.model, &LaneLayout::model);
  slice.dispatcher.resume(
      {.batch = batch.id,
       .lane = lane == lanes.end() ? -1 : static_cast<int>(lane - lanes.begin()),
       .stream = batch.stream,
       .level = batch.level,
       .expected = running.left,
       .started = now,
       .deadline = running.deadline,
       .is_bulk = batch.requests.front().is_bulk,
       .is_resumed = true});
  if (slice.is_retired) return review_retired(slice.device);
  tell_governor(batch.slice, now);
  woken_.push_back(batch.slice);  // Its stream may have been called for other work.
}

// The batches that hold the route's instances, if all of those are held by suspended ones.
std::vector<uint64_t> Scheduler::suspended_holders(const Route& route) const {
  const SliceState& own = *slices_[route.slice];
  const auto holder_on = [&](int stream) -> uint64_t {
    for (const auto& slice : slices_) {
      if (!slice || slice->device != own.device) continue;
      for (const RunningBatch& batch : slice->running) {
        if (batch.is_suspended() && batch.worker == lane_of(route).worker &&
            batch.instance == Instance{route.slice, stream}) {
          return batch.id;
        }
      }
    }
    return 0;
  };
  std::vector<uint64_t> holders;
  for (int stream = 0; stream < own.layout.size.streams; ++stream) {
    const uint64_t holder = holder_on(stream);
    if (holder == 0) return {};
    holders.push_back(holder);
  }
  return holders;
}

// Only those whose holders are all suspended. A parked call may be behind a retry, which needs the
// model to itself, so it waits for each of that model's batches.
std::vector<Scheduler::Wait> Scheduler::waits() const {
  std::vector<const RunningBatch*> suspended;
  for (const auto& slice : slices_) {
    if (!slice) continue;
    for (const RunningBatch& batch : slice->running) {
      if (batch.is_suspended()) suspended.push_back(&batch);
    }
  }
  std::vector<Wait> waits;
  if (suspended.empty()) return waits;
  for (const RunningBatch* batch : suspended) {
    for (const uint64_t caller : batch->callers) waits.push_back({caller, {batch->id}});
  }
  for (const int index : model_order_) {
    const ModelState& model = *models_[index];
    if (!model.runs_code || model.waiting == 0) continue;
    for (const Route& route : model.routes) {
      const std::vector<uint64_t> holders = suspended_holders(route);
      if (holders.empty()) continue;
      for (const Request& call : slices_[route.slice]->dispatcher.calls(route.lane)) {
        waits.push_back({call.caller, holders, call, &route});
      }
    }
    if (!model.parked) continue;
    for (const RunningBatch* batch : suspended) {
      if (!shares_instances(index, *batch)) continue;
      for (const Request& call : model.parked->calls()) {
        waits.push_back({call.caller, {batch->id}, call});
      }
    }
  }
  std::erase_if(waits, [&](const Wait& wait) {
    return std::ranges::count(suspended, wait.caller, &RunningBatch::id) == 0;
  });
  return waits;
}

void Scheduler::withdraw_call(const Wait& wait, Time now) {
  if (wait.route == nullptr) return models_[wait.call->model]->parked->remove(wait.call->id);
  slices_[wait.route->slice]->dispatcher.remove(wait.route->lane, wait.call->id);
  tell_governor(wait.route->slice, now);
}

// A wait is endless if each of its holders has an endless wait. Such a call moves to another slice
// if it can run there. Otherwise the newest call of a cycle is dropped, so that callers which are
// merely behind the cycle lose nothing.
void Scheduler::break_deadlocks(Time now) {
  while (true) {
    std::vector<Wait> endless = waits();
    std::set<uint64_t> stuck;
    const auto are_stuck = [&](const std::vector<uint64_t>& holders) {
      return !holders.empty() &&
             std::ranges::all_of(holders, [&](uint64_t batch) { return stuck.contains(batch); });
    };
    do {
      stuck.clear();
      for (const Wait& wait : endless) stuck.insert(wait.caller);
    } while (std::erase_if(endless, [&](const Wait& wait) { return !are_stuck(wait.holders); }) >
             0);
    if (endless.empty()) return;

    const auto moves = [&](const Wait& wait) {
      if (wait.route == nullptr || wait.call->is_retry()) return false;
      for (const Route& route : models_[wait.call->model]->routes) {
        if (!route.is_open || are_stuck(suspended_holders(route))) continue;
        withdraw_call(wait, now);
        enqueue_on(route, *wait.call, now);
        woken_.push_back(route.slice);
        return true;
      }
      return false;
    };
    if (std::ranges::any_of(endless, moves)) continue;

    const auto id_of = [](const Wait* wait) { return wait->call ? wait->call->id : 0; };
    std::ranges::sort(endless, std::greater(), [&](const Wait& wait) { return id_of(&wait); });
    std::vector<const Wait*> path;
    const Wait* next = &endless.front();
    while (std::ranges::count(path, next) == 0) {
      path.push_back(next);
      next = &*std::ranges::find(endless, std::ranges::max(next->holders), &Wait::caller);
    }
    // A running call began after its caller did, so those alone form no cycle.
    const Wait& newest =
        **std::ranges::max_element(std::ranges::find(path, next), path.end(), {}, id_of);
    withdraw_call(newest, now);
    dropped_.push_back({*newest.call, Dropped::Cause::kDeadlock});
    note_drops(std::nullopt, dropped_.size() - 1, now);
  }
}

}  // namespace cotenant
