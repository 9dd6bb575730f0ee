#include <algorithm>
#include <set>
#include <utility>

#include "policy/scheduling/scheduler.h"
#include "util/error.h"

// How the scheduler gets round lost workers and batches that do not end.
namespace cotenant {

void Scheduler::requeue(const Batch& batch, std::span<const Request> unanswered, size_t suspects,
                        Time now) {
  const int device = slices_[batch.slice]->device;
  for (size_t i = 0; i < unanswered.size(); ++i) {
    Request request = unanswered[i];
    const bool suspected = i < suspects;
    if (suspected && request.is_retry()) {
      dropped_.push_back({request, Dropped::Cause::kCrashedTwice});
      continue;
    }
    if (suspected) request.retry_on = device;
    ++models_[batch.model]->waiting;
    park(request);
    models_[batch.model]->has_retries = true;  // So that finish() routes them.
  }
  finish(batch, now, false);
}

void Scheduler::lose_worker(WorkerId worker, Time now) {
  for (const int model : model_order_) {
    bool is_affected = false;
    for (const Route& route : models_[model]->routes) {
      LaneLayout& lane = lane_of(route);
      if (lane.worker != worker) continue;
      lane.worker = lane.session = 0;
      is_affected = true;
    }
    if (is_affected) reroute(model, now);
  }
}

void Scheduler::yield_stream(const Batch& batch, Time now) {
  SliceState& slice = *slices_[batch.slice];
  if (slice.layout.lanes.size() < 2) return;
  RunningBatch& running = *std::ranges::find(slice.running, batch.id, &RunningBatch::id);
  free_stream(batch.slice, running, now);
  reroute_sharers(slice.device, running, now);
  reroute(batch.model, now);
}

void Scheduler::set_overdue_aside(int number, Time now) {
  for (RunningBatch& batch : slices_[number]->running) {
    if (batch.is_overdue || batch.is_suspended() || now < batch.overdue_at) continue;
    const StreamTable::Running* on_stream = slices_[number]->dispatcher.streams().find(batch.id);
    if (on_stream != nullptr && now < batch.overdue_at + on_stream->preempted) continue;
    batch.is_overdue = true;
    free_stream(number, batch, now);
    reroute_sharers(slices_[number]->device, batch, now);
    if (batch.model >= 0) reroute(batch.model, now);
  }
}

void Scheduler::free_stream(int number, RunningBatch& batch, Time now) {
  if (!std::exchange(batch.is_set_aside, true)) leave_stream(number, batch, now);
}

// Returns for how long the batch was pre-empted.
Duration Scheduler::leave_stream(int number, const RunningBatch& batch, Time now) {
  SliceState& slice = *slices_[number];
  const Duration preempted = slice.dispatcher.finish(batch.id, now);
  set_aside_.push_back({batch.id, number, batch.stream});
  if (slice.is_retired) {
    review_retired(slice.device);
  } else {
    tell_governor(number, now);
    woken_.push_back(number);
  }
  return preempted;
}

void Scheduler::reroute(int model, Time now) { place(model, withdraw(model), now); }

// A model's part in a pipeline has its own queue, but the same instances.
bool Scheduler::shares_instances(int model, const RunningBatch& batch) const {
  const auto has_its_worker = [&](const Route& route) {
    return batch.worker != 0 && batch.worker == lane_of(route).worker;
  };
  return batch.model == model || std::ranges::any_of(models_[model]->routes, has_its_worker);
}

void Scheduler::reroute_sharers(int device, const RunningBatch& batch, Time now) {
  if (batch.worker == 0) return;
  for (const int number : slices_of(device)) {
    for (const LaneLayout& lane : slices_[number]->layout.lanes) {
      if (lane.worker == batch.worker && lane.model != batch.model) reroute(lane.model, now);
    }
  }
}

// Takes all of the model's waiting requests out of their queues, the oldest first.
std::vector<Request> Scheduler::withdraw(int model) {
  ModelState& state = *models_[model];
  std::vector<Request> requests;
  for (const Route& route : state.routes) {
    slices_[route.slice]->dispatcher.move_all_to(route.lane, requests);
  }
  if (state.parked) state.parked->move_all_to(requests);
  state.parked.reset();
  std::ranges::stable_sort(requests, {}, &Request::arrived);
  return requests;
}

void Scheduler::park(const Request& request) {
  ModelState& model = *models_[request.model];
  check(!model.routes.empty(), "a model with requests is in the plan");
  if (!model.parked) {
    const Route& route = model.routes.front();
    model.parked.emplace(model.spec, lane_of(route).batch, lane_of(route).batch,
                         slices_[route.slice]->layout.size.streams, *route.estimator);
  }
  model.parked->add(request);
}

// A model may have as many batches set aside on a slice as that has streams.
bool Scheduler::can_run(int model, const Route& route) const {
  const SliceState& slice = *slices_[route.slice];
  const auto is_aside = [&](const RunningBatch& batch) {
    return batch.is_set_aside && (batch.model == model || batch.worker == lane_of(route).worker);
  };
  return lane_of(route).session != 0 &&
         std::ranges::count_if(slice.running, is_aside) < slice.layout.size.streams;
}

void Scheduler::review_health(int model) {
  ModelState& state = *models_[model];
  Health health = state.routes.empty() ? Health::kServing : Health::kAwaitsWorker;
  for (const Route& route : state.routes) {
    if (can_run(model, route)) health = Health::kServing;
    if (health != Health::kServing && lane_of(route).session != 0) {
      health = state.overdue_since == kNever ? Health::kServing : Health::kStuck;
    }
  }
  unhealthy_models_ += (health != Health::kServing ? 1 : 0) -
                       (std::exchange(state.health, health) != Health::kServing ? 1 : 0);
}

// A device with a request to retry runs nothing else of that model, so that a second crash there
// can have only one cause.
void Scheduler::place(int model, std::vector<Request> requests, Time now) {
  ModelState& state = *models_[model];
  const auto device_of = [&](const Route& route) { return slices_[route.slice]->device; };
  std::set<int> occupied;
  std::set<int> retrying;
  state.overdue_since = kNever;
  for (const auto& slice : slices_) {
    if (!slice) continue;
    for (const RunningBatch& batch : slice->running) {
      if (batch.is_overdue && shares_instances(model, batch)) {
        state.overdue_since = std::min(state.overdue_since, batch.started);
      }
      if (batch.model != model || batch.is_set_aside) continue;
      occupied.insert(slice->device);
      if (batch.is_retry) retrying.insert(slice->device);
    }
  }
  for (Request& request : requests) {
    if (!request.is_retry()) continue;
    check(!state.routes.empty(), "a model with requests is in the plan");
    if (std::ranges::count(state.routes, request.retry_on, device_of) == 0) {
      request.retry_on = device_of(state.routes.front());
    }
    retrying.insert(request.retry_on);
  }
  state.has_retries = !retrying.empty();
  for (Route& route : state.routes) {
    route.is_open = can_run(model, route) && !retrying.contains(device_of(route));
  }
  review_health(model);

  for (const Request& request : requests) {
    if (!request.is_retry()) {
      enqueue(request, now);
      continue;
    }
    const auto route = std::ranges::find_if(state.routes, [&](const Route& each) {
      return device_of(each) == request.retry_on && can_run(model, each);
    });
    if (route != state.routes.end() && occupied.insert(request.retry_on).second) {
      enqueue_on(*route, request, now);
    } else {
      park(request);
    }
  }
  for (const Route& route : state.routes) {
    tell_governor(route.slice, now);
    if (slices_[route.slice]->dispatcher.waiting() > 0) woken_.push_back(route.slice);
  }
}

}  // namespace cotenant
