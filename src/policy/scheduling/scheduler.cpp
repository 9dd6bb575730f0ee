#include "policy/scheduling/scheduler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "policy/arrangement.h"
#include "util/error.h"

namespace cotenant {
namespace {

// A batch that jobs ran beside for less than this part of its time counts as having run alone.
constexpr double kAlone = 0.1;

constexpr double kCalleesMemory = 256;  // Batches.

constexpr Duration kLeastPatience = std::chrono::milliseconds(10);

}  // namespace

Scheduler::Scheduler(std::vector<DeviceSpec> devices, const GovernorSettings& settings, Time now)
    : specs_(std::move(devices)), batch_wait_(settings.batch_wait) {
  for (const DeviceSpec& spec : specs_) {
    GovernorSettings own = settings;
    if (spec.kind == DeviceKind::kCuda) own.share_is_placed = false;
    own.can_vacate = spec.kind == DeviceKind::kCpu && own.share_is_placed;
    for (int i = 0; i < spec.count; ++i) devices_.push_back({&spec, {own, spec.units, now}});
  }
}

LaneLayout& Scheduler::lane_of(const Route& route) const {
  return slices_[route.slice]->layout.lanes[route.lane];
}

double Scheduler::drift(int model) const {
  const std::vector<Route>& routes = models_[model]->routes;
  double drift = 0;
  for (const Route& route : routes) drift += route.weight * route.estimator->drift();
  return routes.empty() ? 1 : drift;
}

LiveCosts Scheduler::live_costs(std::optional<Time> since) const {
  LiveCosts costs;
  std::set<std::string_view> names;
  for (const int index : std::views::reverse(model_order_)) {
    const ModelState& model = *models_[index];
    if (!names.insert(model.spec.name).second || model.routes.empty()) continue;
    LiveCost live{.drift = 0,
                  .requests = since ? model.history.since(*since) : model.recent.kinds()};
    for (const Route& route : model.routes) {
      const SliceState& slice = *slices_[route.slice];
      const Curve& curve = *slice.layout.lanes[route.lane].curve;
      const double least = was_timed_in_company(*devices_[slice.device].spec, curve) ? 1 : 0;
      live.drift += route.weight * std::max(least, route.estimator->drift());
      live.spread += route.weight * route.estimator->spread();
    }
    // An instance does nothing else while it waits. A callee on the same slice has had streams
    // planned for it, with an instance of the caller on each. For any other the caller needs more.
    if (model.has_called_elsewhere && model.own_ms > 0) {
      live.drift *= 1 + model.callees_ms / model.own_ms;
    }
    costs[model.spec.profile].merge(live);
  }
  return costs;
}

Time Scheduler::deadline(int model, Time arrived) const {
  const std::optional<double>& slo_ms = spec(model).slo_ms;
  return slo_ms ? arrived + from_ms(*slo_ms) : kNever;
}

// Smooth weighted round robin by the plan's rates. A request that would be late there goes to
// another of the model's slices, if one could serve it in time after all of its own work.
const Scheduler::Route* Scheduler::route(const Request& request, Time now) {
  std::vector<Route>& routes = models_[request.model]->routes;
  check(!routes.empty(), "a model that gets requests is in the plan");
  if (routes.size() == 1) return routes.front().is_open ? &routes.front() : nullptr;
  Route* turn = nullptr;
  double total = 0;
  for (Route& route : routes) {
    if (!route.is_open) continue;
    route.credit += route.weight;
    total += route.weight;
    if (turn == nullptr || route.credit > turn->credit) turn = &route;
  }
  if (turn == nullptr) return nullptr;
  turn->credit -= total;

  const auto finish = [&](const Route& route) {
    if (!route.is_open) return Time::max();
    return slices_[route.slice]->dispatcher.finish_estimate(route.lane, request, now);
  };
  if (finish(*turn) <= request.deadline) return turn;
  const Route& soonest = *std::ranges::min_element(routes, {}, finish);
  return finish(soonest) <= request.deadline ? &soonest : turn;
}

int Scheduler::enqueue(const Request& request, Time now) {
  const Route* chosen = route(request, now);
  if (chosen == nullptr) {
    park(request);
    return kParked;
  }
  enqueue_on(*chosen, request, now);
  return chosen->slice;
}

void Scheduler::enqueue_on(const Route& route, const Request& request, Time now) {
  SliceState& slice = *slices_[route.slice];
  const Governor& governor = devices_[slice.device].governor;
  if (const auto [callers_slice, caller] = find_running(request.caller); caller != nullptr) {
    caller->calls_own_slice = callers_slice == route.slice;
  }
  // A full queue would refuse the requests that it waits for, and a caller holds up its own.
  const Dispatcher::Patience patience{
      .may_wait = !is_full(request.model) && !request.is_retry() && request.caller == 0,
      .for_jobs = batch_wait_ != Duration::zero() && governor.has_jobs() &&
                  governor.reaches(slice.layout.first_unit, slice.layout.size.units),
      .longest = batch_wait_};
  slice.dispatcher.add(route.lane, request, patience, now);
  tell_governor(route.slice, now);
}

std::optional<int> Scheduler::submit(const Request& request, Time now) {
  ModelState& model = *models_[request.model];
  model.recent.add(request, now);
  model.history.add(request, now);
  if (is_full(request.model)) {
    // A queue that is full for want of a worker says nothing about jobs.
    if (model.health == Health::kServing) {
      report_outcome(model.routes.front().slice, request, kNever, now);
    }
    return std::nullopt;
  }
  ++model.waiting;
  model.runs_code = request.runs_code;
  if (request.caller == 0) return enqueue(request, now);
  Request call = request;
  inherit_deadline(call, now);
  return enqueue(call, now);
}

Time Scheduler::gathering_ends(int device) const {
  Time first = kNever;
  for (const int number : slices_of(device)) {
    first = std::min(first, slices_[number]->dispatcher.gathers_until());
  }
  return first;
}

Time Scheduler::staging_begins(int device, Time now) const {
  Time first = kNever;
  for (const int number : slices_of(device)) {
    const auto staging = slices_[number]->dispatcher.next_staging(now);
    if (staging && staging->begins > now) first = std::min(first, staging->begins);
  }
  return first;
}

bool Scheduler::end_gathering(int slice, Time now) {
  Dispatcher& dispatcher = slices_[slice]->dispatcher;
  if (now < dispatcher.gathers_until()) return false;
  dispatcher.end_gathering(now);
  tell_governor(slice, now);
  return true;
}

bool Scheduler::take(int slice, Time now, Batch& batch, int stream) {
  if (!has_slice(slice) || slices_[slice]->is_blocked) return false;
  SliceState& state = *slices_[slice];
  const size_t dropped_before = dropped_.size();
  batch.id = batches_taken_ + 1;
  const bool started = state.dispatcher.take(stream, now, batch, dropped_);
  if (started) {
    ++batches_taken_;
    ModelState& model = *models_[batch.model];
    const LaneLayout& lane = lane_of(*std::ranges::find(model.routes, slice, &Route::slice));
    if (!batch.cut_from) model.waiting -= static_cast<int>(batch.requests.size());
    batch.slice = slice;
    batch.worker = lane.worker;
    batch.session = lane.session;
    const Duration patience = now < model.distrusted_until ? kLeastPatience : kOverdueAfter;
    state.running.push_back({batch.id, batch.stream, batch.model, now,
                             now + std::max(patience, scaled(batch.expected, kOverdueFactor)),
                             batch.requests.front().is_retry()});
    if (model.runs_code) {
      RunningBatch& running = state.running.back();
      running.worker = lane.worker;
      running.left = batch.expected;
      for (const Request& request : batch.requests) {
        running.deadline = std::min(running.deadline, request.deadline);
        if (request.caller != 0) running.callers.push_back(request.caller);
      }
      running.instance = {slice, batch.stream};
      set_held(running, true);
    }
  }
  note_drops(slice, dropped_before, now);
  if (!started) return false;
  Governor& governor = devices_[state.device].governor;
  batch.jobs_awake_before = governor.time_awake(now);
  tell_governor(slice, now);
  // Batches shrink to fit the load, so a batched slice is seldom idle however light that is. Its
  // busy period therefore also ends whenever it has caught up.
  if (governor.has_jobs() && state.dispatcher.keeps_up(batch, now)) {
    governor.on_caught_up(state.position, batch.stream, now);
  }
  return true;
}

void Scheduler::finish(const Batch& batch, Time now, bool succeeded) {
  SliceState& slice = *slices_[batch.slice];
  const auto found = std::ranges::find(slice.running, batch.id, &RunningBatch::id);
  check(found != slice.running.end(), "a batch that finishes was running");
  const RunningBatch ended = std::move(*found);
  check(!ended.is_suspended(), "a batch is resumed before it finishes");
  slice.running.erase(found);
  release_instance(slice.device, ended);
  const Duration preempted =
      ended.is_set_aside ? Duration::zero() : slice.dispatcher.finish(batch.id, now);
  const Duration took = now - batch.started - preempted - ended.off_core;
  const int device = slice.device;
  devices_[device].busy_time += scaled(took, slice.stream_part);

  if (slice.is_retired) {
    review_retired(device);  // This may free the slice.
  } else {
    if (succeeded && ended.model >= 0 && !ended.is_set_aside) {
      learn_from(batch, took, ended.off_core > Duration::zero(), now);
    }
    tell_governor(batch.slice, now);
  }
  if (ended.is_set_aside) reroute_sharers(device, ended, now);
  if (ended.model < 0) return;
  ModelState& model = *models_[ended.model];
  ++model.usage->batches;
  model.usage->rows += batch.rows;
  model.usage->time += took;
  if (model.runs_code && succeeded) {
    model.own_ms += to_ms(took) - model.own_ms / kCalleesMemory;
    model.callees_ms += to_ms(ended.callees_time) - model.callees_ms / kCalleesMemory;
  }
  if (!succeeded && took > std::max(kLongFailure, scaled(batch.expected, kOverdueFactor))) {
    model.distrusted_until = now + kDistrust;
  }
  if (model.has_retries || ended.is_set_aside) reroute(ended.model, now);
}

// The governor knows what ran beside a suspended batch only for the last part of it.
void Scheduler::learn_from(const Batch& batch, Duration took, bool was_suspended, Time now) {
  const SliceState& slice = *slices_[batch.slice];
  Governor& governor = devices_[slice.device].governor;
  const Duration beside_jobs =
      governor.reaches(slice.layout.first_unit, slice.layout.size.units)
          ? std::min(took, governor.time_awake(now) - batch.jobs_awake_before)
          : Duration::zero();
  const std::vector<Route>& routes = models_[batch.model]->routes;
  const auto route = std::ranges::find(routes, batch.slice, &Route::slice);
  if (route != routes.end() && to_ms(beside_jobs) <= kAlone * to_ms(took)) {
    route->estimator->learn(batch.rows, mean_size(batch), took);
  }
  if (!was_suspended) {
    governor.on_batch(
        {batch.model, took, batch.expected, slice.position, batch.stream, batch.level}, now);
  }
  for (const Request& request : batch.requests) {
    if (!request.is_piece) report_outcome(batch.slice, request, now, now);
  }
}

void Scheduler::expire(Time now) {
  for (int number = 0; number < std::ssize(slices_); ++number) {
    if (!slices_[number]) continue;
    const size_t dropped_before = dropped_.size();
    slices_[number]->dispatcher.expire(now, dropped_);
    note_drops(number, dropped_before, now);
    set_overdue_aside(number, now);
  }
  for (const int model : model_order_) {
    if (!models_[model]->parked) continue;
    const size_t dropped_before = dropped_.size();
    models_[model]->parked->sweep(now, false, dropped_);
    note_drops(std::nullopt, dropped_before, now);
  }
  break_deadlocks(now);
}

// Without a slice the requests were parked, and their loss is no fault of jobs.
void Scheduler::note_drops(std::optional<int> slice, size_t first, Time now) {
  if (first == dropped_.size()) return;
  for (const Dropped& dropped : std::span(dropped_).subspan(first)) {
    const Request& request = dropped.request;
    --models_[request.model]->waiting;
    if (slice) report_outcome(*slice, request, kNever, now);
    if (request.is_retry()) reroute(request.model, now);
  }
  if (slice) tell_governor(*slice, now);
}

void Scheduler::report_outcome(int slice, const Request& request, Time answered, Time now) {
  governor(slices_[slice]->device).on_outcome(slices_[slice]->position, request, answered, now);
}

void Scheduler::tell_governor(int slice, Time now) {
  const SliceState& state = *slices_[slice];
  Governor& governor = devices_[state.device].governor;
  const Dispatcher& dispatcher = state.dispatcher;
  load_.levels.assign(dispatcher.streams().size(), 0);
  for (const StreamTable::Running& batch : dispatcher.streams().running()) {
    load_.levels[batch.stream] |= 1U << batch.level;
  }
  load_.ready = dispatcher.ready();
  // Walking the queues is the costly part, and without jobs nothing depends on it.
  load_.safe_until =
      dispatcher.busy() && governor.has_jobs() ? dispatcher.last_safe_moment() : kNever;
  governor.on_slice(state.position, load_, now);
}

}  // namespace cotenant
